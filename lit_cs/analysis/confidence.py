"""Confidence intervals: how far chance in the choice of rows can move a metric."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.stats import beta
from scipy.stats import t as student
from torch import Tensor

from lit_cs.batch import Scored

_BLOCKS = 30


class Interval(NamedTuple):
    """A 95% confidence interval."""

    low: float
    high: float


def margins(metrics_under: Callable[[Tensor], dict[str, float]], rows: Scored) -> dict[str, float]:
    """Half the width of each metric's 95% interval. `metrics_under` gives the metrics for other weights of the rows.

    This is the delete-a-group jackknife: the rows are dealt into blocks, with each group whole, and each block is left
    out in turn. A metric that is then undefined rests on too few rows to get an interval.
    """
    distinct, unit = rows.units().unique(return_inverse=True)
    dealt = torch.randperm(len(distinct), generator=torch.Generator().manual_seed(0)) % _BLOCKS
    block = dealt[unit]
    numbers = block[rows.weight > 0].unique().tolist()
    if len(numbers) < 2:
        return {}
    replicates = pd.DataFrame([metrics_under(rows.weight * (block != number)) for number in numbers])
    errors = replicates.dropna(axis=1).std(ddof=0) * (len(numbers) - 1) ** 0.5
    return (errors * student.ppf(0.975, len(numbers) - 1)).to_dict()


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
