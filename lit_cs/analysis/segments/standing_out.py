"""Whether a segment differs from the other rows by more than chance.

Each metric is taken to first order as a sum of the rows' parts, and a segment's sum is set against its standard error.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from lit_cs.batch import Scored


class Harm(NamedTuple):
    metric: str
    parts: list[Tensor]
    """Measures of how much worse each row makes the metric than a usual row would. Each sums to 0."""

    def scores(self, rows: Scored, segment: np.ndarray) -> np.ndarray:
        return np.max([standard_scores(parts, rows, segment) for parts in self.parts], 0)


def excess(values: Tensor, basis: Tensor) -> Tensor:
    """Each row's value, less what it would be if the whole were spread in proportion to `basis`."""
    return values - basis * (values.sum() / basis.sum()).nan_to_num(0.0, 0.0, 0.0)


def excess_of_mistakes(answers: Tensor, y: Tensor, weight: Tensor) -> Tensor:
    """Each row's mistake less its class's rate, so that a segment is not worse for holding more of a hard class."""
    share = (weight / y.bincount(weight)[y]).nan_to_num(0.0)
    wrong = (answers != y).double()
    return share * (wrong - y.bincount(share * wrong)[y])


def standard_scores(parts: Tensor, rows: Scored, segment: np.ndarray) -> np.ndarray:
    """Each segment's sum of `parts`, less its share of the whole sum, in standard errors.

    A segment's spread is taken as its own or as that of all rows, whichever is larger. Its own guards against one
    large loss, and that of all rows against a small segment that holds no rare row by chance.
    """
    share = np.bincount(segment, rows.weight.numpy()) / float(rows.weight.sum())
    by_group = pd.Series(parts.numpy()).groupby([segment, rows.units().numpy()]).sum()
    sums = by_group.groupby(level=0).sum().to_numpy()
    squares = (by_group**2).groupby(level=0).sum().to_numpy()
    inside = np.maximum(squares, share * squares.sum())
    outside = squares.sum() - squares
    variance = (1 - share) ** 2 * inside + share**2 * outside
    return (sums - share * sums.sum()) / np.sqrt(np.where(variance > 0, variance, np.inf))
