"""The two kinds of state that the metrics merge across devices: weighted sums, and the rows themselves."""

from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from lit_cs._util.per_device import MovesAnywhere, widened, widest_float
from lit_cs._util.stats import check_weights
from lit_cs.errors import require


def row_weights(preds: Tensor, target: Tensor, weight: Tensor | None) -> Tensor:
    require(len(preds) == len(target), f"got {len(preds)} predictions but {len(target)} targets")
    if weight is None:
        return torch.ones(len(target), dtype=widest_float(target.device), device=target.device)
    check_weights(weight, len(target))
    return widened(weight)


def class_pairs(preds: Tensor, target: Tensor, classes: int) -> Tensor:
    """The true and the predicted class numbers. Of (rows, classes) scores, the highest is the answer."""
    pairs = torch.stack([target, preds.argmax(1) if preds.dim() == 2 else preds])
    valid = (pairs >= 0) & (pairs < classes) & (pairs == pairs.long())
    require(valid.all(), f"this metric takes class numbers from 0 to {classes - 1}")
    return pairs.long()


class WeightedMetric(MovesAnywhere, Metric):
    """Its state is in float64, or in float32 on a device that lacks it."""

    full_state_update = False


class WeightedMean(WeightedMetric):
    """The weighted mean of a value for each row."""

    higher_is_better = False
    total: Tensor
    weight: Tensor

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        for name in ("total", "weight"):
            self.add_state(name, torch.zeros((), dtype=torch.float64), "sum")

    @abstractmethod
    def values(self, preds: Tensor, target: Tensor) -> Tensor: ...

    def update(self, preds: Tensor, target: Tensor, weight: Tensor | None = None) -> None:
        self._add(row_weights(preds, target, weight), self.values(widened(preds), target))

    def _add(self, weight: Tensor, values: Tensor) -> None:
        self.total += values @ weight
        self.weight += weight.sum()

    def compute(self) -> Tensor:
        return self.total / self.weight


class OfAllRows(WeightedMetric):
    """A metric that needs all rows at once, as to sort them."""

    kept: list[Tensor]

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.add_state("kept", [], "cat")

    @abstractmethod
    def of_rows(self, preds: Tensor, target: Tensor, weight: Tensor) -> float:
        """The value for (rows, outputs) `preds`, from the rows that have a weight, on the CPU."""

    def update(self, preds: Tensor, target: Tensor, weight: Tensor | None = None) -> None:
        weight = row_weights(preds, target, weight)
        self.kept.append(torch.column_stack([widened(preds), widened(target).view_as(weight), weight]))

    def compute(self) -> Tensor:
        rows = dim_zero_cat(self.kept).cpu().double()
        rows = rows[rows[:, -1] > 0]
        value = self.of_rows(rows[:, :-2], rows[:, -2], rows[:, -1]) if len(rows) else torch.nan
        return torch.tensor(value, dtype=widest_float(self.device), device=self.device)
