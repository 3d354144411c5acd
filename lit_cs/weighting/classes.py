"""Weights that depend on a row's class."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lit_cs._util.class_names import by_class_number
from lit_cs.errors import require
from lit_cs.weighting.base import Weighting


class _PerClass(Weighting):
    by_class = True

    @abstractmethod
    def _class_weights(self, counts: Tensor) -> Tensor: ...

    def fit(self, x: Tensor, y: Tensor) -> None:
        require(
            y.dim() == 1 and not y.is_floating_point() and y.min() >= 0,
            f"{type(self).__name__} needs classes, numbered from 0; for a numeric target use InverseKDE",
        )
        counts = y.long().bincount(self.stands_for, minlength=len(self.class_names or ())).double()
        # A class that training never saw weighs 0; the extra entry serves those past the last.
        self._table = torch.cat([self._class_weights(counts).masked_fill(counts == 0, 0.0), counts.new_zeros(1)])

    def raw_weights(self, x: Tensor, y: Tensor) -> Tensor:
        return self._table[y.long().clamp(max=len(self._table) - 1)]


class InverseClassFrequency(_PerClass):
    """N / n(class), so that all classes weigh the same in total.

    >>> InverseClassFrequency().fit_weights(torch.zeros(5, 1), torch.tensor([0, 0, 0, 0, 1])).tolist()
    [0.625, 0.625, 0.625, 0.625, 2.5]
    """

    def _class_weights(self, counts: Tensor) -> Tensor:
        return counts.sum() / counts


class EffectiveNumber(_PerClass):
    """(1 - beta) / (1 - beta^n) for a class of n rows.

    Args:
        beta: From 0, for equal weights, towards 1, for inverse class frequency.
    """

    def __init__(self, *, beta: float = 0.999, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require(0 <= beta < 1, f"beta must be at least 0 and under 1, got {beta}")
        self.beta = beta

    def _class_weights(self, counts: Tensor) -> Tensor:
        return (1 - self.beta) / (1 - self.beta**counts)


class ClassWeights(_PerClass):
    """A weight of your choice for each class.

    Args:
        weights: By class name, such as `{fraud: 20}`. A class that is left out weighs 1.
    """

    def __init__(self, *, weights: dict[Any, float], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        for name, weight in weights.items():
            require(
                0 <= weight < math.inf, f"the weight of class {name!r} must be finite and not negative, got {weight}"
            )
        self.weights = weights

    def _class_weights(self, counts: Tensor) -> Tensor:
        names = self.class_names or [str(number) for number in range(len(counts))]
        table = torch.ones_like(counts)
        for number, weight in by_class_number(self.weights, names, "weighting.weights").items():
            table[number] = weight
        return table


def weights_of_counts(weighting: Weighting, names: Sequence[str], counts: Tensor) -> Tensor:
    """Each class's weight, from its count alone. The weighting sees one row that stands for all of a class."""
    present = counts.nonzero()[:, 0]
    weighting.class_names = names
    weighting.stands_for = counts[present].double()
    weights = weighting.fit_weights(torch.empty(len(present), 0), present)
    return torch.zeros(len(counts), dtype=torch.float64).index_put_((present,), weights.double())
