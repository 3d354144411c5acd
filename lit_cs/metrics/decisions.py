"""Metrics of decisions. A class that is absent from the rows is left out of every average."""

from typing import Any

import torch
from torch import Tensor

from lit_cs.metrics.base import WeightedMetric, class_pairs, row_weights


class ConfusionMatrix(WeightedMetric):
    """The weight of each (true, predicted) pair.

    `preds` holds class numbers, or (rows, classes) scores whose highest is the answer.
    """

    matrix: Tensor

    def __init__(self, *, num_classes: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_classes = num_classes
        self.add_state("matrix", torch.zeros(num_classes, num_classes, dtype=torch.float64), "sum")

    def update(self, preds: Tensor, target: Tensor, weight: Tensor | None = None) -> None:
        weight = row_weights(preds, target, weight)
        size = self.num_classes
        target, preds = class_pairs(preds, target, size)
        self.matrix += (target * size + preds).bincount(weight, size**2).view(size, size)

    def compute(self) -> Tensor:
        return self.matrix


class _ByClass(WeightedMetric):
    """Three sums for each class, and no matrix. `preds` is as for ConfusionMatrix."""

    true: Tensor
    answered: Tensor
    right: Tensor

    def __init__(self, *, num_classes: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_classes = num_classes
        for name in ("true", "answered", "right"):
            self.add_state(name, torch.zeros(num_classes, dtype=torch.float64), "sum")

    def update(self, preds: Tensor, target: Tensor, weight: Tensor | None = None) -> None:
        weight = row_weights(preds, target, weight)
        target, preds = class_pairs(preds, target, self.num_classes)
        self.true += target.bincount(weight, self.num_classes)
        self.answered += preds.bincount(weight, self.num_classes)
        self.right += target.bincount(weight * (preds == target), self.num_classes)

    def _recall(self) -> Tensor:
        return self.right / self.true

    def _of_present(self, values: Tensor) -> Tensor:
        return values.masked_fill(self.true == 0, torch.nan)


class Recall(_ByClass):
    """Each class's recall, and NaN for an absent one."""

    higher_is_better = True

    def compute(self) -> Tensor:
        return self._recall()


class Precision(_ByClass):
    """Each class's precision: 0 if it is never answered, and NaN if it is absent."""

    higher_is_better = True

    def compute(self) -> Tensor:
        return self._of_present((self.right / self.answered).nan_to_num(0.0))


class BalancedAccuracy(Recall):
    """The mean of the recalls.

    >>> preds, target, weight = torch.tensor([[0, 1, 0], [0, 1, 1], [1, 3, 1]])
    >>> BalancedAccuracy(num_classes=2)(preds, target, weight).item()
    0.875
    """

    def compute(self) -> Tensor:
        return self._recall().nanmean()


class GeometricMean(Recall):
    """The geometric mean of the recalls."""

    def compute(self) -> Tensor:
        return self._recall().log().nanmean().exp()


class MacroF1(_ByClass):
    """The mean of the classes' F1 scores."""

    higher_is_better = True

    def compute(self) -> Tensor:
        return self._of_present(2 * self.right / (self.true + self.answered)).nanmean()


class ErrorRate(_ByClass):
    """The share of wrong answers."""

    higher_is_better = False

    def compute(self) -> Tensor:
        return 1 - self.right.sum() / self.true.sum()
