"""Cross-fitting's folds, and the held-out rows that a validation scores."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_cs.batch import Scored
from lit_cs.data.rows import Rows, Splits
from lit_cs.data.splitting import group_strata, target_strata
from lit_cs.stats import heavy_row_sample

NO_FOLD = -1
_ROWS_PER_CHECK = 3072


def assign_folds(rows: Rows, folds: int, seed: int) -> Tensor:
    """Each row's fold: stratified, with whole groups.

    A class that would lie in one fold alone is in none, since that fold's members could not learn it.
    """
    y, counting = rows.y.numpy(), rows.column_weight().numpy() > 0
    strata = y if y.ndim == 1 else target_strata(y[:, 0])
    groups = np.arange(len(y)) if rows.group is None else np.unique(rows.group, return_inverse=True)[1]
    weightless = np.bincount(groups, counting) == 0
    shuffled = np.random.default_rng(seed).permutation(len(weightless))
    keys = (group_strata(strata, groups) + weightless * len(y))[shuffled]
    of_group = np.empty_like(shuffled)
    of_group[shuffled[np.argsort(keys, kind="stable")]] = np.arange(len(shuffled)) % folds
    pairs = np.unique((strata * folds + of_group[groups])[counting])
    lone: Any = np.flatnonzero(np.bincount(pairs // folds) == 1) if y.ndim == 1 or len(set(pairs % folds)) == 1 else []
    of_group[groups[np.isin(strata, lone) & counting]] = NO_FOLD
    return torch.from_numpy(of_group[groups]).long()


class HeldOut:
    """The validation rows, or else the training rows out of fold."""

    def __init__(self, splits: Splits, fold: Tensor | None, weight: Tensor, seed: int) -> None:
        self.rows, self.weight = splits.val or splits.train, weight
        self._all = torch.ones(len(self.rows)) if fold is None else (fold != NO_FOLD).float()
        self._sampled = self._all if fold is None else _sample(self.rows, self._all, seed)

    def chosen(self, *, every_row: bool) -> tuple[Tensor, Tensor]:
        """The numbers of the rows to score, and their weights."""
        factor = self._all if every_row else self._sampled
        index = factor.nonzero()[:, 0]
        return index, (self.weight * factor)[index]

    def by_column(self, scored: Scored, *, every_row: bool) -> Scored:
        weight = self.rows.column_weight().double() * (self._all if every_row else self._sampled)
        return scored._replace(weight=weight[scored.index])


def _sample(rows: Rows, scorable: Tensor, seed: int) -> Tensor:
    limit = _ROWS_PER_CHECK + (32 * int(rows.y.max()) if rows.y.dim() == 1 else 0)
    chosen, factor = balanced_sample(rows.y, rows.column_weight() * scorable, limit, seed)
    return torch.zeros_like(scorable).index_put_((chosen,), factor.float()) * scorable


def balanced_sample(y: Tensor, weight: Tensor, limit: int, seed: int) -> tuple[Tensor, Tensor]:
    """At most `limit` row numbers, and how many rows each stands for. Rare classes and a target's tails stay whole."""
    if len(y) <= limit:
        return torch.arange(len(y)), torch.ones(len(y), dtype=torch.float64)
    first = y if y.dim() == 1 else y[:, 0].contiguous()
    strata = y if y.dim() == 1 else torch.bucketize(first, torch.linspace(first.min(), first.max(), 11)[1:-1])
    importance = (weight.double() / strata.bincount(weight.double())[strata]).nan_to_num(0.0)
    chosen, scaled = heavy_row_sample(importance, limit, seed)
    return chosen, scaled / importance[chosen]
