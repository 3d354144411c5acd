"""How far luck in the choice of rows can move a figure."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.stats import beta
from scipy.stats import t as student
from torch import Tensor

from lit_cs.batch import Scored
from lit_cs.targets import Classes

_BLOCKS = 30


class Interval(NamedTuple):
    """A 95% confidence interval."""

    low: float
    high: float


def margins(figures_under: Callable[[Tensor], dict[str, float]], rows: Scored) -> dict[str, float]:
    """Half the width of each figure's 95% interval. `figures_under` gives the figures for other weights of the rows.

    This is the delete-a-group jackknife: the rows are dealt into blocks, with each group whole, and each block is left
    out in turn. A figure that is then undefined rests on too few rows to get an interval.
    """
    distinct, unit = rows.units().unique(return_inverse=True)
    dealt = torch.randperm(len(distinct), generator=torch.Generator().manual_seed(0)) % _BLOCKS
    block = dealt[unit]
    numbers = block[rows.weight > 0].unique().tolist()
    if len(numbers) < 2:
        return {}
    replicates = pd.DataFrame([figures_under(rows.weight * (block != number)) for number in numbers])
    errors = replicates.dropna(axis=1).std(ddof=0) * (len(numbers) - 1) ** 0.5
    return (errors * student.ppf(0.975, len(numbers) - 1)).to_dict()


def with_one_more_case(target: Classes, rows: Scored, their_answers: Tensor) -> Tensor:
    """y, with the rare class in a typical row on which the models disagree.

    Like models disagree on few rows. If luck made none of those a case, the one that flags fewer would seem better.
    """
    answers = target.predictions(rows.scores, rows.amounts)["prediction"]
    disputed = ((answers != their_answers) & (rows.y != target.rarest)).nonzero()[:, 0]
    y = rows.y.clone()
    if len(disputed):
        at_stake = rows.weight * target.costs.incurred(torch.full_like(y, target.rarest), rows.amounts).amax(1)
        y[disputed[at_stake[disputed].median(0).indices]] = target.rarest
    return y


def share_interval(hit: np.ndarray, rows: Scored) -> Interval | None:
    """The Clopper-Pearson interval of the rows' weighted share of hits, at their effective number of groups."""
    weight = rows.weight.numpy()
    if not weight.any():
        return None
    by_group = np.bincount(np.unique(rows.units(), return_inverse=True)[1], weight)
    size = by_group.sum() ** 2 / (by_group**2).sum()
    hits = size * weight[hit].sum() / weight.sum()
    misses = size * weight[~hit].sum() / weight.sum()
    low = beta.ppf(0.025, hits, misses + 1) if hits else 0.0
    high = beta.ppf(0.975, hits + 1, misses) if misses else 1.0
    return Interval(float(low), float(high))
