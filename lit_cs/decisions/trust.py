"""How far held-out rows bear out that a rare class can be found at all.

Balancing multiplies a class's odds by its rarity. For a few stray rows, that would turn noise into most of the answers.
"""

import torch
from torch import Tensor

from lit_cs._util.estimates import outranked_shares
from lit_cs._util.stats import effective_sample_size

# If a class can be found, the share of other rows that outrank one of its own is Beta(a, 1): an AUROC of 1 / (1 + a).
_SKILLS = torch.tensor([0.05, 0.15, 0.3, 0.5, 0.8], dtype=torch.float64)
_PRIOR_SHARE = 0.05
_PRIOR_CLASSES = 2
_FEW_ROWS = 10
_LEAST_TRUST = 0.01
_BEYOND_DOUBT = 0.5


def trust_in(scores: Tensor, has: Tensor, weight: Tensor, group: Tensor | None) -> Tensor:
    """For each column of (rows, classes) tensors, a factor for that class's weight: 1, or less if it may be noise.

    It is the posterior chance that the scores tell the class apart. Where most of the classes with few held-out
    rows are found, one that has too few to show it gets the benefit of the doubt.
    """
    rows, numbers, shares = outranked_shares(scores, has, weight)
    log_ratio = torch.zeros(scores.shape[1], dtype=torch.float64)
    for number in numbers.unique().tolist():
        own = numbers == number
        own_weight = weight[rows[own], number]
        units = own_weight if group is None else group[rows[own]].unique(return_inverse=True)[1].bincount(own_weight)
        mean_log = shares[own].log() @ own_weight / own_weight.sum()
        by_skill = effective_sample_size(units) * (_SKILLS.log() + (_SKILLS - 1) * mean_log)
        log_ratio[number] = by_skill.logsumexp(0) - torch.tensor(len(_SKILLS)).log()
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
