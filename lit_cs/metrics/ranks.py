"""Each row's rank in its own class's column, which is all that a class's AUROC and average precision need."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

Others = Callable[[int], tuple[np.ndarray, np.ndarray]]
"""From a class's number to scores for that class, with weights that are 0 for the class's own rows."""


class Ranks(NamedTuple):
    """For each row, shares of the other classes' weight, by their score for this row's class. NaN if there is none."""

    above: Tensor
    tied: Tensor

    @property
    def outranked(self) -> Tensor:
        """Its mean over a class's rows is 1 - AUROC, and it is uniform where the scores say nothing."""
        return self.above + self.tied / 2


def ranks_of(scores: Tensor) -> Tensor:
    """1 for the highest score, 2 for the next, and the same for equal ones."""
    return (-scores).unique(return_inverse=True)[1] + 1


def ranks_in(scores: Tensor, y: Tensor, weight: Tensor) -> Ranks:
    """Of (rows, classes) scores."""
    columns = scores.T.contiguous().numpy()
    classes = y.numpy()
    weights = weight.double().numpy()
    own = scores.gather(1, y[:, None])[:, 0]
    return ranks_among(own, y, lambda number: (columns[number], weights * (classes != number)))


def ranks_among(own: Tensor, y: Tensor, others_of: Others) -> Ranks:
    """`own` holds each row's score for its own class."""
    above = np.full(len(y), np.nan)
    tied = np.full(len(y), np.nan)
    own_scores = own.numpy()
    numbers, counts = np.unique(y.numpy(), return_counts=True)
    by_class = np.split(np.argsort(y.numpy(), kind="stable"), counts.cumsum()[:-1])
    for number, rows in zip(numbers.tolist(), by_class, strict=True):
        scores, weight = others_of(number)
        if not (total := weight.sum()):
            continue
        levels = np.unique(own_scores[rows])
        matters = scores >= levels[0]
        scores = scores[matters]
        weight = weight[matters] / total
        reached = levels.searchsorted(scores, "right") - 1
        at_level = np.bincount(reached, weight * (levels[reached] == scores), len(levels))
        from_level = np.bincount(reached, weight, len(levels))[::-1].cumsum()[::-1]
        level = levels.searchsorted(own_scores[rows])
        tied[rows] = at_level[level]
        above[rows] = from_level[level] - at_level[level]
    return Ranks(torch.from_numpy(above), torch.from_numpy(tied))


def ranking_metrics(ranks: Ranks, own: Tensor, y: Tensor, weight: Tensor) -> dict[str, float]:
    """AUROC and average precision, each class against the rest, averaged over the classes that are present."""
    mass = y.bincount(weight)
    if (classes := int(mass.count_nonzero())) < 2:
        return {}
    counts = weight > 0
    hits = _weight_from_own_score_up(own, y, weight)
    false_alarms = (ranks.above + ranks.tied) * (mass.sum() - mass[y])
    share = (weight / mass[y] / classes)[counts]
    precision = hits / (hits + false_alarms)
    return {"auroc": 1 - float(share @ ranks.outranked[counts]), "average_precision": float(share @ precision[counts])}


def _weight_from_own_score_up(own: Tensor, y: Tensor, weight: Tensor) -> Tensor:
    """For each row, the weight of its class's rows that score at least as high."""
    level = (y * len(y) + ranks_of(own)).unique(return_inverse=True)[1]
    mass = y.bincount(weight)
    of_earlier_classes = mass.cumsum(0) - mass
    return level.bincount(weight).cumsum(0)[level] - of_earlier_classes[y]
