"""Segmentation: a class for each pixel."""

from typing import Any, cast

from torch import Tensor

from lit_cs.batch import Batch
from lit_cs.errors import require
from lit_cs.segmentation.networks import UNet
from lit_cs.segmentation.target import Pixels
from lit_cs.tasks.classes import ClassTask
from lit_cs.tasks.network import NetworkTask


class Segmenter(ClassTask, NetworkTask):
    """Predicts a class for each pixel.

    Its network, by default UNet, gives (rows, classes, height, width) logits or, for two classes, class 1's alone.

    Without costs or a required recall, each class gets the threshold that gives the best Dice score on held-out images.
    """

    target_kind = Pixels
    default_network = UNet

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require(
            not self.decisions.logit_adjustment,
            "the Segmenter tunes its thresholds, and takes no logit_adjustment",
        )

    def predict_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> Tensor:  # type: ignore[override]
        """(rows, height, width) class numbers, of this process's images."""
        return cast(Pixels, self.model.target).masks(lambda tile: self(self.model.moved(tile)), batch.x)
