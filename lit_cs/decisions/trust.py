"""How far held-out rows bear out that a rare class can be found at all.

Balancing multiplies a class's odds by its rarity. For a few stray rows, that would turn noise into most of the answers.
"""

import math

import torch
from torch import Tensor

# If a class can be found, the share of other rows that outrank one of its own is Beta(a, 1): an AUROC of 1 / (1 + a).
_SKILLS = torch.tensor([0.05, 0.15, 0.3, 0.5, 0.8], dtype=torch.float64)
_PRIOR_SHARE = 0.05
_PRIOR_CLASSES = 2
_FEW_ROWS = 10
_LEAST_TRUST = 0.01
_BEYOND_DOUBT = 0.5


def trust_in(classes: int, numbers: Tensor, outranked: Tensor, weight: Tensor, group: Tensor | None) -> Tensor:
    """For each class, a factor for its weight: 1, or less if it may be noise.

    It is the posterior chance that the scores tell the class apart. Where most of the classes with few held-out
    rows are found, one that has too few to show it gets the benefit of the doubt.

    Args:
        classes: How many there are.
        numbers: Each held-out case's class.
        outranked: The share of the rows without that class that score higher for it. It is above 0.
        weight: Each case's, above 0.
        group: Each case's, if there are groups.
    """
    mass = numbers.bincount(weight, classes)
    mean_log = (numbers.bincount(weight * outranked.log(), classes) / mass).nan_to_num(0.0)
    unit = torch.arange(len(numbers)) if group is None else group.unique(return_inverse=True)[1]
    pairs, pair = (unit * classes + numbers).unique(return_inverse=True)
    squares = (pairs % classes).bincount(pair.bincount(weight).square(), classes)
    effective_rows = (mass.square() / squares).nan_to_num(0.0)
    by_skill = effective_rows[:, None] * (_SKILLS.log() + (_SKILLS - 1) * mean_log[:, None])
    log_ratio = by_skill.logsumexp(1) - math.log(len(_SKILLS))
    has_few = numbers.bincount(minlength=len(log_ratio)) < _FEW_ROWS
    found = torch.empty_like(log_ratio)
    for alike in (has_few, ~has_few):
        found[alike] = _posterior(log_ratio[alike])
    return (found / _BEYOND_DOUBT).square().clamp(_LEAST_TRUST, 1.0)


def _posterior(log_ratio: Tensor) -> Tensor:
    """From each class's log likelihood ratio, under a prior that these classes share."""
    share_found = torch.tensor(_PRIOR_SHARE)
    for _ in range(10):
        found = (log_ratio + share_found.logit()).sigmoid()
        share_found = (found.sum() + _PRIOR_SHARE * _PRIOR_CLASSES) / (len(found) + _PRIOR_CLASSES)
    return found
