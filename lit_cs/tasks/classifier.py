"""Classification by a neural network."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch import Tensor

from lit_cs.batch import DataDescription
from lit_cs.losses import CrossEntropy, Loss
from lit_cs.losses.base import as_loss
from lit_cs.model import TrainedModel
from lit_cs.tasks.classes import ClassTask
from lit_cs.tasks.network import NetworkTask


class Classifier(ClassTask, NetworkTask):
    """A neural classifier.

    Args:
        loss: A Loss, or a function of scores and class numbers that gives each row's loss. By default CrossEntropy.
    """

    def __init__(self, *, loss: Loss | Callable[[Tensor, Tensor], Any] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.loss = CrossEntropy() if loss is None else as_loss(loss)

    @property
    def scores_are_log_odds(self) -> bool:
        plain = type(self.loss) is CrossEntropy and not self.loss.label_smoothing
        return plain and self.trains_on_loss and not self.model.description.wants_calibration

    def build_model(self, data: DataDescription) -> TrainedModel:
        self.loss.setup(data)
        if self.loss.balances:
            data = replace(data, class_weights=[prior and 1 / prior for prior in data.class_priors], temper=1.0)
        return super().build_model(data)
