"""Weighted regression scores, in the target's own units."""

import numpy as np

BALANCED_BINS = 10
_COMMON_BINS = 20


def error_scores(
    y: np.ndarray, predicted: np.ndarray, weight: np.ndarray, common: list[list[float]]
) -> dict[str, float]:
    """The scores of one target, whose `common` ranges come from the training rows."""
    y, error, weight = y[weight > 0], np.abs(predicted - y)[weight > 0], weight[weight > 0]
    scores = {
        "mae": np.average(error, weights=weight),
        "rmse": np.sqrt(np.average(error**2, weights=weight)),
        "balanced_mae": np.nanmean(binned_means(y, error, weight)[1]),
    }
    is_common = np.any([(low <= y) & (y <= high) for low, high in common], axis=0)
    for name, rows in (("mae_common", is_common), ("mae_rare", ~is_common)):
        if rows.any():
            scores[name] = np.average(error[rows], weights=weight[rows])
    return {name: float(value) for name, value in scores.items()}


def binned_means(
    y: np.ndarray, values: np.ndarray, weight: np.ndarray, bins: int = BALANCED_BINS
) -> tuple[np.ndarray, np.ndarray]:
    """The edges of equal-width bins of `y`, and the weighted mean of `values` in each: NaN where it is empty."""
    edges = np.linspace(y.min(), y.max(), bins + 1)
    numbers = np.digitize(y, edges[1:-1])
    totals = np.bincount(numbers, weight, bins)
    return edges, np.bincount(numbers, weight * values, bins) / np.where(totals > 0, totals, np.nan)


def common_ranges(y: np.ndarray) -> list[list[float]]:
    """Of 20 equal bins over the middle 99% of `y`, those with at least half the mean count of the occupied ones."""
    low, high = np.quantile(y, [0.005, 0.995], method="nearest")
    if low == high:
        return [[float(low), float(high)]]
    counts, edges = np.histogram(y, _COMMON_BINS, (low, high))
    return [edges[number : number + 2].tolist() for number in np.flatnonzero(counts >= counts[counts > 0].mean() / 2)]
