"""What held-out errors say of a predicted number: its mean, and its quantiles.

Each function is for one target. Fits give plain values, which a checkpoint keeps, and what uses those can be exported.
"""

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_cs._util.stats import effective_sample_size

Fitted = dict[str, Any]

_MEAN_KNOTS = [0.1, 0.3, 0.5, 0.7, 0.9]
_SPREAD_KNOTS = [0.02, 0.25, 0.5, 0.75, 0.98]
_SLOPE_STD = 0.4
_LOG_SPREAD_STD = 0.5
"""How much the log of the spread is expected to change from one knot to the next."""
_STEPS = 12
_WILDEST = 8.0
"""In spreads. A larger error moves their fit no further."""
_LARGEST_LOG = 10.0
_LOG_ODDS = np.linspace(-9, 9, 145)
"""Of the levels at which quantiles are kept."""
_TINY = 1e-12


def fitted_mean(centre: Tensor, y: Tensor, weight: Tensor) -> Fitted:
    """A rising broken line from the centre to y, by least squares, so that the held-out rows add up."""
    from scipy.optimize import nnls  # here, since predicting needs no SciPy

    knots = _knots(centre, weight, _MEAN_KNOTS)
    share = weight / weight.sum()
    ramps = _ramps(centre, knots)
    design = ramps - share @ ramps
    errors = y - centre
    noise = float(share @ (errors - share @ errors).square())
    prior = noise / float(effective_sample_size(share)) / _SLOPE_STD**2 + _TINY  # it pulls each slope towards 1
    curvature = design.T @ (share[:, None] * design) + prior * torch.eye(design.shape[1])
    root = torch.linalg.cholesky(curvature)
    slopes = torch.from_numpy(nnls(root.T, torch.linalg.solve(root, design.T @ (share * y) + prior))[0])
    return {"knots": knots, "slopes": slopes.tolist(), "bias": float(share @ (y - ramps @ slopes))}


def mean_of(fitted: Fitted, centre: Tensor) -> Tensor:
    return _ramps(centre, fitted["knots"]) @ centre.new_tensor(fitted["slopes"]) + fitted["bias"]


def fitted_errors(centre: Tensor, side: Tensor, errors: Tensor, weight: Tensor) -> Fitted:
    """The errors' size, by gamma regression on the centre and the side score; and their quantiles in that unit."""
    knots = _knots(centre, weight, _SPREAD_KNOTS)
    design = _design(centre, side, knots)
    weight = weight * effective_sample_size(weight) / weight.sum()
    sizes = errors.abs() + _TINY
    prior = torch.tensor([_TINY, 1.0, *[_LOG_SPREAD_STD**-2] * (len(knots) - 1)], dtype=torch.float64)
    curvature = design.T @ (weight[:, None] * design) + prior.diag()
    coefficients = torch.zeros_like(prior)
    coefficients[0] = (weight @ sizes / weight.sum()).log()
    for _ in range(_STEPS):
        excess = (sizes / (design @ coefficients).exp()).clamp(max=_WILDEST) - 1
        step = torch.linalg.solve(curvature, design.T @ (weight * excess) - prior * coefficients)
        coefficients += step / max(1.0, float(step.abs().max()))
    fitted = {"knots": knots, "coefficients": coefficients[1:].tolist(), "bias": float(coefficients[0])}
    ascending, order = (errors / _spread(fitted, centre, side)).sort()
    # A new row falls under the k-th of n errors with the chance k / (n + 1).
    levels = (weight[order].cumsum(0) - weight[order] / 2 + 0.5) / (weight.sum() + 1)
    return fitted | {"quantiles": np.interp(_LOG_ODDS, levels.logit(), ascending).tolist()}


def error_at(fitted: Fitted, centre: Tensor, side: Tensor, level: Tensor) -> Tensor:
    """Each row's quantile of its error. A level that is NaN gives NaN."""
    log_odds = (level.clamp(min=_TINY).log() - (1 - level).clamp(min=_TINY).log()).nan_to_num(0.0)
    last = len(_LOG_ODDS) - 1
    place = ((log_odds - float(_LOG_ODDS[0])) / float(_LOG_ODDS[1] - _LOG_ODDS[0])).clamp(0, last)
    below = place.floor().clamp(max=last - 1)
    quantiles = centre.new_tensor(fitted["quantiles"])
    low = quantiles.index_select(0, below.long())
    high = quantiles.index_select(0, below.long() + 1)
    error = _spread(fitted, centre, side) * (low + (high - low) * (place - below))
    return error.masked_fill(level.isnan(), torch.nan)


def _spread(fitted: Fitted, centre: Tensor, side: Tensor) -> Tensor:
    relative = _design(centre, side, fitted["knots"])[:, 1:] @ centre.new_tensor(fitted["coefficients"])
    return (relative.clamp(-_LARGEST_LOG, _LARGEST_LOG) + fitted["bias"]).exp()


def _design(centre: Tensor, side: Tensor, knots: list[float]) -> Tensor:
    """A constant, the side score, and from 0 to 1 between each two knots. So the spread is level beyond the last."""
    steps = [((centre - low) / (high - low)).clamp(0, 1) for low, high in pairwise(knots)]
    return torch.stack([torch.ones_like(centre), side.to(centre), *steps], 1)


def _ramps(centre: Tensor, knots: list[float]) -> Tensor:
    """How much of each value lies below the first knot, between each two, and above the last."""
    between = [centre.clamp(low, high) - low for low, high in pairwise(knots)]
    return torch.stack([(centre - knots[0]).clamp(max=0), *between, (centre - knots[-1]).clamp(min=0)], 1)


def _knots(centre: Tensor, weight: Tensor, levels: list[float]) -> list[float]:
    """They are rounded, so that float32 tells them apart."""
    return np.unique(np.quantile(centre, levels, weights=weight, method="inverted_cdf").round(4)).tolist()
