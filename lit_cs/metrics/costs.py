"""Metrics of money."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lit_cs._util.per_device import moved, widened
from lit_cs.errors import require
from lit_cs.metrics.base import WeightedMetric, class_pairs, row_weights


class ExpectedCost(WeightedMetric):
    """The mean cost of the answers.

    Args:
        costs: A matrix, by true class and then predicted class. Without it, each mistake costs 1.
        num_classes: Needed where there is no matrix.
    """

    higher_is_better = False
    sums: Tensor

    def __init__(
        self, *, costs: Sequence[Sequence[float]] | Tensor | None = None, num_classes: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        require(costs is not None or num_classes, f"{type(self).__name__} needs costs or num_classes")
        self.costs = None if costs is None else torch.as_tensor(costs, dtype=torch.float64)
        self.num_classes = num_classes or 0
        if self.costs is not None:
            self.num_classes = num_classes or len(self.costs)
            require(self.costs.shape == (self.num_classes,) * 2, f"costs must be square, got {tuple(self.costs.shape)}")
        # The weight, the cost of the answers, and that of always giving each answer.
        self.add_state("sums", torch.zeros(2 + self.num_classes, dtype=torch.float64), "sum")

    def update(self, preds: Tensor, target: Tensor, weight: Tensor | None = None, costs: Tensor | None = None) -> None:
        """With `costs`, what each answer would cost in each row, as (rows, classes), takes the matrix's place."""
        weight = row_weights(preds, target, weight)
        target, preds = class_pairs(preds, target, self.num_classes)
        costs = widened(self._of_each_answer(target) if costs is None else costs)
        self.sums += weight @ torch.column_stack([torch.ones_like(weight), costs.gather(1, preds[:, None]), costs])

    def _of_each_answer(self, target: Tensor) -> Tensor:
        if self.costs is None:
            return target[:, None] != torch.arange(self.num_classes, device=target.device)
        return moved(self.costs, target.device)[target]

    def compute(self) -> Tensor:
        return self.sums[1] / self.sums[0]


class Savings(ExpectedCost):
    """The share of cost that the answers save, against the cheapest single answer for all rows."""

    higher_is_better = True

    def compute(self) -> Tensor:
        single = self.sums[2:].min()
        return (single - self.sums[1]) / single.abs()
