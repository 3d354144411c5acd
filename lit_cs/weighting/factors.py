"""What a weighting that looks at x does to each class's odds."""

from typing import Any

import torch
from torch import Tensor

from lit_cs._util.nested import map_parts
from lit_cs.errors import warn
from lit_cs.weighting.base import Weighting

_SHUFFLES = 3
_TOLERANCE = 0.02


def measured_class_factors(
    weighting: Weighting, x: Any, y: Tensor, training_weight: Tensor, class_means: Tensor
) -> tuple[Tensor, bool]:
    """Each class's factor, and whether the weights are such factors times a function of x.

    A function of x leaves P(class | x) as it is, even where it makes one class heavier on average. So the factors are
    measured on the same inputs under shuffled labels, as the change in a row's weight when its class changes.
    """
    generator = torch.Generator().manual_seed(0)
    orders = [torch.randperm(len(y), generator=generator) for _ in range(_SHUFFLES)]
    weight = weighting(x, y).double()
    if not _depends_on_the_row_alone(weighting, x, y, training_weight, orders[0]):
        return class_means, False
    other_y = torch.cat([y[order] for order in orders])
    other_weight = torch.cat([weighting(x, y[order]) for order in orders]).double()
    if other_weight.equal(weight.repeat(_SHUFFLES)):
        return torch.ones_like(class_means), True

    change = (other_weight / weight.repeat(_SHUFFLES)).log()
    known = change.isfinite()
    before = y.repeat(_SHUFFLES)[known]
    after = other_y[known]
    log_factors = _differences_fitted(before, after, change[known], len(class_means))
    misfit = change[known] - (log_factors[after] - log_factors[before])
    both_count = (class_means[y] > 0).repeat(_SHUFFLES) & (class_means[other_y] > 0)
    exact = bool((misfit.abs() < _TOLERANCE).all()) and not (change.isinf() & both_count).any()
    if not exact:
        warn(
            f"{type(weighting).__name__} favours a class more for some inputs than for others. Calibration undoes "
            "that on average only, so the probabilities are too high for some rows, and too low for others"
        )
    factors = log_factors.exp().masked_fill(class_means == 0, 0.0)
    return factors / factors[y].mean(), exact


def _depends_on_the_row_alone(weighting: Weighting, x: Any, y: Tensor, weight: Tensor, order: Tensor) -> bool:
    """If not, the weighting remembers something for each position, which may have come from its class."""
    shuffled_x = map_parts(lambda part: part[order], x) if isinstance(x, Tensor | dict | tuple) else x
    return torch.allclose(weighting(shuffled_x, y[order]).double(), weight[order].double(), rtol=1e-4)


def _differences_fitted(before: Tensor, after: Tensor, change: Tensor, classes: int) -> Tensor:
    """The values v for which v[after] - v[before] is closest to `change`, by least squares."""
    pairs = (before * classes + after).bincount(minlength=classes**2).view(classes, classes).double()
    links = pairs + pairs.T
    net_change = after.bincount(change, classes) - before.bincount(change, classes)
    return torch.linalg.pinv(links.sum(1).diag() - links, hermitian=True) @ net_change
