"""A pretrained backbone that stays as it is, under a small head."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lit_cs._util.per_device import channels_last
from lit_cs.images.backbone import Backbone, pin_backbone
from lit_cs.nn.copies import Layout
from lit_cs.nn.standardizer import Standardizer
from lit_cs.parts import public_class, require_part


class FrozenBackbone(nn.Module):
    """Takes images, or their `features`: a task has the DataModule compute those once, and trains the head on them.

    Args:
        input_shape: The channels, height and width of one image.
        num_outputs: The number of classes or targets.
        name: As for Backbone.
        pretrained: Load the network's published weights.
        weights_file: Load this saved state_dict instead.
        config: As for Backbone.
        hidden_sizes: The hidden layers of each of the head's members.
        noise: The spread of the noise that training adds to the standardized features.
    """

    takes_one_tensor = True
    has_fixed_features = True
    complete_config = staticmethod(pin_backbone)

    def __init__(
        self,
        input_shape: Sequence[int],
        num_outputs: int,
        *,
        name: str = "timm/resnet18.a1_in1k",
        pretrained: bool = True,
        weights_file: str | None = None,
        config: dict[str, Any] | None = None,
        hidden_sizes: Sequence[int] = (128,),
        noise: float = 1.0,
    ) -> None:
        super().__init__()
        source = {"name": name, "pretrained": pretrained, "weights_file": weights_file, "config": config}
        self.backbone = Backbone(input_shape, 0, trained_stages=0, **source)  # type: ignore[arg-type]
        self.width = self.backbone.width
        self.folds = getattr(input_shape, "folds", 0)
        self._loaded = False
        self.standardizer = Standardizer().fit(torch.zeros(2, self.width))
        layout = Layout.of([self.width], 0, self.folds)
        require_part("tables", "the head of FrozenBackbone")
        self.head = public_class("lit_cs.nn.TableEnsemble")(
            layout, num_outputs, hidden_sizes=hidden_sizes, embedding_size=0, noise=noise
        )

    def load_pretrained(self) -> None:
        if not self._loaded:
            self.backbone.load_pretrained()
        self._loaded = True

    def features(self, images: Tensor) -> Tensor:
        training = self.backbone.training
        try:
            return self.backbone.eval()(channels_last(images))
        finally:
            self.backbone.train(training)

    def start_from(self, x: Tensor, targets: Tensor, weight: Tensor) -> None:
        """Fit the weighted z-score of the features."""
        self.standardizer.fit(self.features(x) if x.dim() == 4 else x, weight.view(len(x), -1).sum(1))

    def head_parameters(self) -> list[nn.Parameter]:
        return self.head.head_parameters()

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.standardizer(self.features(x) if x.dim() == 4 else x))
