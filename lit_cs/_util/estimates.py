"""Means of held-out rows, with their standard errors."""

from typing import NamedTuple

import torch
from torch import Tensor

_REFERENCE_ROWS = 2048
_OF_A_UNIFORM = 1 / 12


class Estimate(NamedTuple):
    value: float
    error: float
    """The standard error."""


def stratified_mean(
    values: Tensor, weight: Tensor, strata: Tensor, group: Tensor, least_variance: float = 0.0
) -> Estimate:
    """The mean of the strata's weighted means. Rows of one group are not independent.

    A few rows may agree by luck, so each stratum's spread counts one more row, of at least `least_variance`.
    """
    counting = weight > 0
    values = values[counting].double()
    strata = strata[counting].unique(return_inverse=True)[1]
    group = group[counting].unique(return_inverse=True)[1]
    share = weight[counting].double()
    share = share / strata.bincount(share)[strata]
    means = strata.bincount(share * values)
    deviations = values - means[strata]
    squared_shares = strata.bincount(share.square())
    typical = max(least_variance, float(share @ deviations.square()) / len(means))
    variance = group.bincount(share * deviations).square().sum() + typical * squared_shares.square().sum()
    return Estimate(float(means.mean()), float(variance.sqrt()) / len(means))


def mean_auroc(scores: Tensor, has: Tensor, weight: Tensor, units: Tensor) -> Estimate | None:
    """Over the classes of (rows, classes) tensors. Its error is that of each class's own rows, which are the fewer."""
    rows, numbers, shares = outranked_shares(scores, has, weight)
    if not len(rows):
        return None
    return stratified_mean(1 - shares, weight[rows, numbers], numbers, units[rows], least_variance=_OF_A_UNIFORM)


def outranked_shares(scores: Tensor, has: Tensor, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each cell of (rows, classes) that `has` its class: its row, its class, and the share of the rows without that
    class that score higher. Its mean is 1 - AUROC, and it is uniform where the scores say nothing."""
    found = []
    for number, (own_scores, own, own_weight) in enumerate(zip(scores.T, has.T, weight.T, strict=True)):
        rows = (own & (own_weight > 0)).nonzero()[:, 0]
        others = (~own & (own_weight > 0)).nonzero()[:, 0]
        if not (len(rows) and len(others)):
            continue
        others = others[:: 1 + len(others) // _REFERENCE_ROWS]
        ascending, order = own_scores[others].sort()
        below = torch.cat([own_weight.new_zeros(1), own_weight[others][order].cumsum(0)])
        ties = [below[torch.searchsorted(ascending, own_scores[rows], right=right)] for right in (False, True)]
        share = 1 - (ties[0] + ties[1]) / (2 * below[-1])
        found.append((rows, torch.full_like(rows, number), share.clamp(min=0.5 / len(others))))
    if not found:
        return torch.zeros(0, dtype=torch.long), torch.zeros(0, dtype=torch.long), weight.new_zeros(0)
    rows, numbers, shares = map(torch.cat, zip(*found, strict=True))
    return rows, numbers, shares
