"""Whether a segment differs from the other rows by more than chance.

Each figure is taken to first order as a sum of the rows' parts, and a segment's sum is set against its standard error.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lit_cs.batch import Scored
from lit_cs.multilabel.target import Labels
from lit_cs.tables.totals.target import Totals
from lit_cs.targets import Classes, Numbers, Target


class Harm(NamedTuple):
    figure: str
    parts: list[Tensor]
    """Measures of how much worse each row makes the figure than a usual row would. Each sums to 0."""

    def scores(self, rows: Scored, segment: np.ndarray) -> np.ndarray:
        return np.max([standard_scores(parts, rows, segment) for parts in self.parts], 0)


def harm_of(target: Target, rows: Scored) -> Harm | None:
    """For the figure that segments are compared by. Balanced MAE will not do, as each segment has its own bins."""
    answers = target.predictions(rows.scores, rows.amounts)["prediction"]
    weight = rows.weight
    if isinstance(target, Numbers):
        is_total = isinstance(target, Totals)
        errors = target.errors(rows, answers) if is_total else (answers - rows.y).abs().mean(1)
        return Harm("tweedie_deviance" if is_total else "mae", [excess(weight * errors, weight)])
    if isinstance(target, Classes) and target.costs.given:
        costs = target.costs.incurred(rows.y, rows.amounts) * weight[:, None]
        own = costs.gather(1, answers[:, None])[:, 0]
        money = excess(own, costs[:, costs.sum(0).argmin()])
        # A few large amounts can hide in money what the count of mistakes shows clearly.
        return Harm("savings", [money, _excess_of_mistakes(answers, rows.y, weight)])
    if isinstance(target, Classes):
        return Harm("balanced_accuracy", [_excess_of_mistakes(answers, rows.y, weight)])
    if not isinstance(target, Labels):
        return None
    cell_weights = target.counted_cells(rows)
    if target.costs.given:
        if_no, if_yes = target.costs.incurred(rows.y, rows.amounts) * cell_weights
        own = torch.where(answers.bool(), if_yes, if_no)
        single = torch.where(if_yes.sum(0) < if_no.sum(0), if_yes, if_no)
        return Harm("savings", [excess(own.sum(1), single.sum(1))])
    by_label = map(_excess_of_mistakes, answers.T, (rows.y == 1).long().T, cell_weights.T)
    return Harm("balanced_accuracy", [torch.stack(list(by_label)).sum(0)])


def excess(values: Tensor, basis: Tensor) -> Tensor:
    """Each row's value, less what it would be if the whole were spread in proportion to `basis`."""
    return values - basis * (values.sum() / basis.sum()).nan_to_num(0.0, 0.0, 0.0)


def _excess_of_mistakes(answers: Tensor, y: Tensor, weight: Tensor) -> Tensor:
    """Within each class, so that a segment is not worse for holding more of a hard one."""
    share = (weight / y.bincount(weight)[y]).nan_to_num(0.0)
    wrong = (answers != y).double()
    return share * (wrong - y.bincount(share * wrong)[y])


def standard_scores(parts: Tensor, rows: Scored, segment: np.ndarray) -> np.ndarray:
    """Each segment's sum of `parts`, less its share of the whole sum, in standard errors.

    A segment's spread is taken as its own or as that of all rows, whichever is larger. Its own guards against one
    large loss, and that of all rows against a small segment that holds no rare row by luck.
    """
    share = np.bincount(segment, rows.weight.numpy()) / float(rows.weight.sum())
    by_group = pd.Series(parts.numpy()).groupby([segment, rows.units().numpy()]).sum()
    sums = by_group.groupby(level=0).sum().to_numpy()
    squares = (by_group**2).groupby(level=0).sum().to_numpy()
    inside = np.maximum(squares, share * squares.sum())
    outside = squares.sum() - squares
    variance = (1 - share) ** 2 * inside + share**2 * outside
    return (sums - share * sums.sum()) / np.sqrt(np.where(variance > 0, variance, np.inf))
