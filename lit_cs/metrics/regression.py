"""Metrics of one numeric target, in its own units."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_cs._util.per_device import widened, widest_float
from lit_cs.metrics.base import OfAllRows, WeightedMean, row_weights

BALANCED_BINS = 10
_COMMON_BINS = 20


class MAE(WeightedMean):
    """The mean absolute error."""

    def values(self, preds: Tensor, target: Tensor) -> Tensor:
        return (preds.flatten() - target.flatten()).abs()


class RMSE(MAE):
    """The root of the mean squared error."""

    def values(self, preds: Tensor, target: Tensor) -> Tensor:
        return super().values(preds, target).square()

    def compute(self) -> Tensor:
        return super().compute().sqrt()


class RangeMAE(MAE):
    """The mean absolute error of the rows whose target lies in given ranges, or NaN if there are none.

    Args:
        ranges: [low, high] pairs.
        outside: Score the other rows instead.
    """

    def __init__(self, *, ranges: Sequence[Sequence[float]], outside: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.ranges = ranges
        self.outside = outside

    def update(self, preds: Tensor, target: Tensor, weight: Tensor | None = None) -> None:
        y = target.reshape(-1, 1)
        low, high = torch.tensor(self.ranges, dtype=widest_float(y.device), device=y.device).T
        chosen = ((low <= y) & (y <= high)).any(1) != self.outside
        self._add(row_weights(preds, target, weight) * chosen, self.values(widened(preds), target))


class BalancedMAE(OfAllRows):
    """The mean of the absolute errors' means in ten equally wide bins of the target, without the empty bins."""

    higher_is_better = False

    def of_rows(self, preds: Tensor, target: Tensor, weight: Tensor) -> float:
        error = (preds[:, 0] - target).abs()
        return float(np.nanmean(binned_means(target.numpy(), error.numpy(), weight.numpy())[1]))


def binned_means(
    y: np.ndarray, values: np.ndarray, weight: np.ndarray, bins: int = BALANCED_BINS
) -> tuple[np.ndarray, np.ndarray]:
    """The edges of equal-width bins of `y`, and the weighted mean of `values` in each: NaN where it is empty."""
    edges = np.linspace(y.min(), y.max(), bins + 1)
    numbers = np.digitize(y, edges[1:-1])
    totals = np.bincount(numbers, weight, bins)
    return edges, np.bincount(numbers, weight * values, bins) / np.where(totals > 0, totals, np.nan)


def common_ranges(y: np.ndarray, rows: np.ndarray | None = None) -> list[list[float]]:
    """Of 20 equal bins over the middle 99% of `y`, those with at least half the mean count of the occupied ones.

    In a sample, each value stands for so many `rows`.
    """
    how: Any = (
        {"method": "nearest"} if rows is None or (rows == 1).all() else {"method": "inverted_cdf", "weights": rows}
    )
    low, high = np.quantile(y, [0.005, 0.995], **how)
    if low == high:
        return [[float(low), float(high)]]
    counts, edges = np.histogram(y, _COMMON_BINS, (low, high), weights=rows)
    return [edges[number : number + 2].tolist() for number in np.flatnonzero(counts >= counts[counts > 0].mean() / 2)]
