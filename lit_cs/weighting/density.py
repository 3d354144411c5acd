"""Weights for imbalanced regression."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from lit_cs.errors import require
from lit_cs.weighting.base import Weighting
from lit_cs.weighting.kde import MAX_GRID_DIMENSIONS, kernel_sums

MAX_EXACT_TARGETS = 100_000
_MOST_REPEATED_ROWS = 10_000_000
_NORMAL_IQR = 1.349
_SIX_BANDWIDTHS_AWAY = math.exp(-18)


class InverseKDE(Weighting):
    """1 / P(t) to a power, where P is a Gaussian kernel density estimate of the training targets.

    Args:
        bandwidth: A rule, or the kernel's standard deviation in the target's units (a list for several targets).
            The rules measure spread by the smaller of the standard deviation and IQR / 1.349.
        power: 1 is the pure inverse density. Under 1, a new target also never outweighs a lone training row.
        cap: The most that a row may weigh, the training rows' mean being 1.
        mostly_zero: Go on with a target that is mostly 0, such as rainfall, for the sake of its peaks.

    >>> y = torch.tensor([0.0, 0.0, 0.0, 0.0, 100.0])
    >>> InverseKDE(bandwidth=1.0, power=1.0).fit_weights(torch.zeros(5, 1), y).tolist()
    [0.625, 0.625, 0.625, 0.625, 2.5]
    """

    favours_rare_values = True

    def __init__(
        self,
        *,
        bandwidth: Literal["scott", "silverman"] | float | list[float] = "scott",
        power: float = 0.75,
        cap: float | None = None,
        mostly_zero: bool = False,
    ) -> None:
        super().__init__(power=power, cap=cap)
        valid = bandwidth in ("scott", "silverman") if isinstance(bandwidth, str) else np.all(np.array(bandwidth) > 0)
        require(valid, f"bandwidth must be 'scott', 'silverman' or positive, got {bandwidth!r}")
        self.bandwidth = bandwidth
        self.mostly_zero = mostly_zero

    def check_suits(self, y: Tensor, names: Sequence[str]) -> None:
        if self.mostly_zero or not self.power or y.dim() != 2:
            return
        for name, values in zip(names, y.T, strict=True):
            zeros = float((values == 0).double().mean())
            require(
                zeros <= 0.5 or values.min() < 0 or len(values.unique()) <= 2,
                f"the target {name!r} is 0 in {zeros:.0%} of the rows and never negative. Weights for rare values "
                "would make its predicted total many times the real one. For the mean, as of claims or sales, use "
                "configs/table_totals.yaml (NetTotalsRegressor). If only its peaks matter, as with rainfall, give "
                "--data.weighting.mostly_zero true",
            )

    def fit(self, x: Tensor, y: Tensor) -> None:
        require(not self.class_names, "InverseKDE needs a numeric target; for classes use InverseClassFrequency")
        targets = _targets(y)
        dimensions = targets.shape[1]
        typical = self._typical(targets)
        low, self._centre, high = np.quantile(typical, [0.25, 0.5, 0.75], axis=0)
        self._bandwidths = self._chosen_bandwidths(typical, (high - low) / _NORMAL_IQR)
        points = (targets - self._centre) / self._bandwidths
        distinct, which = np.unique(points, return_inverse=True, axis=0 if dimensions > 1 else None)
        self._counts = np.bincount(which.ravel(), self.stands_for)
        self._points = distinct.reshape(-1, dimensions)
        require(
            dimensions <= MAX_GRID_DIMENSIONS or len(self._points) <= MAX_EXACT_TARGETS,
            f"InverseKDE takes at most {MAX_EXACT_TARGETS:,} distinct rows of 3 or more targets; "
            "use Uniform or a weight column",
        )

    def _typical(self, targets: np.ndarray) -> np.ndarray:
        counts = self.stands_for
        if counts is not None and counts.equal(counts.round()) and counts.sum() <= _MOST_REPEATED_ROWS:
            return targets.repeat(counts.long().numpy(), 0)
        return targets[self._typical_rows(len(targets))]

    def _chosen_bandwidths(self, targets: np.ndarray, robust_std: np.ndarray) -> np.ndarray:
        rows, dimensions = targets.shape
        if not isinstance(self.bandwidth, str):
            given = np.array(self.bandwidth, dtype=float, ndmin=1)
            require(len(given) in (1, dimensions), f"{len(given)} bandwidths were given for {dimensions} targets")
            return given
        spread = np.minimum(targets.std(0, ddof=int(rows > 1)), robust_std)
        for axis in np.flatnonzero(spread == 0):
            # Most targets are tied: measure the others' typical distance, which one outlier cannot move.
            distances = np.abs(targets[:, axis] - self._centre[axis])
            spread[axis] = np.median(distances[distances > 0]) if distances.any() else 1.0
        size = rows if self.bandwidth == "scott" else rows * (dimensions + 2) / 4
        return spread * size ** (-1 / (dimensions + 4))

    def raw_weights(self, x: Tensor, y: Tensor) -> Tensor:
        sums = kernel_sums(self._points, self._counts, (_targets(y) - self._centre) / self._bandwidths)
        # A training row adds 1 to its own sum, so only new targets meet this floor.
        floor = 1.0 if self.power < 1 else _SIX_BANDWIDTHS_AWAY
        return torch.from_numpy(1 / np.maximum(sums, floor)).to(y.device)


def _targets(y: Tensor) -> np.ndarray:
    require(y.dim() in (1, 2) and y.isfinite().all(), "targets must be finite, of shape (N,) or (N, m)")
    return (y[:, None] if y.dim() == 1 else y).detach().cpu().double().numpy()
