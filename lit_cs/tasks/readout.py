"""What a model's raw outputs mean."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import pandas as pd
from torch import Tensor

from lit_cs.batch import Batch


class Evaluation(NamedTuple):
    """A scored split. `rows.x` holds the raw outputs, and `rows.weight` the weight column."""

    rows: Batch
    scores: dict[str, float]
    baseline: dict[str, float]


class Readout(ABC):
    """Turns raw outputs into a loss, predictions and scores, for one kind of target."""

    baseline_name: str

    @abstractmethod
    def row_loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Each row's training loss. For an ensemble's (row, member, output), that is its members' mean loss."""

    @abstractmethod
    def predictions(self, outputs: Tensor) -> dict[str, Tensor]:
        """What an exported model returns."""

    @abstractmethod
    def table(self, outputs: Tensor) -> pd.DataFrame:
        """The columns of a predictions file."""

    @abstractmethod
    def evaluate(self, rows: Batch) -> Evaluation:
        """Score float64 outputs, and the model that ignores its input beside them."""

    def tune(self, rows: Batch) -> None:  # noqa: B027 - most readouts learn nothing
        """Learn from the validation rows."""

    def state(self) -> dict[str, Any]:
        """What `tune` learned, as plain values."""
        return {}

    def restore(self, state: dict[str, Any]) -> None:  # noqa: B027
        """Take back what `state` gave."""


def weighted_mean(values: Tensor, weight: Tensor) -> float:
    return float(values.double() @ weight.double() / weight.double().sum())
