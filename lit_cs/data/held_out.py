"""The held-out rows that a validation scores."""

import torch
from torch import Tensor

from lit_cs._util.stats import heavy_row_sample
from lit_cs.batch import Scored
from lit_cs.cross_fit import NO_FOLD, CrossFit
from lit_cs.data.rows import Splits
from lit_cs.targets import Target

_ROWS_PER_CHECK = 3072
_MORE_FOR_EACH_CLASS = 32


class HeldOut:
    """The validation rows, or else the training rows out of fold. Between epochs, a sample of those will do."""

    def __init__(
        self, splits: Splits, target: type[Target], cross_fit: CrossFit | None, weight: Tensor, seed: int
    ) -> None:
        self.rows = splits.val or splits.train
        self.weight = weight
        if cross_fit is None:
            self._all = self._sampled = torch.ones(len(self.rows))
            return
        self._all = (cross_fit.fold != NO_FOLD).float()
        limit = _ROWS_PER_CHECK
        if not target.numeric:
            limit += _MORE_FOR_EACH_CLASS * int(target.rarity_strata(self.rows.y).max())
        chosen, factor = balanced_sample(target, self.rows.y, self.rows.column_weight() * self._all, limit, seed)
        self._sampled = torch.zeros_like(self._all).index_put_((chosen,), factor.float()) * self._all

    @property
    def is_sampled(self) -> bool:
        return not self._sampled.equal(self._all)

    def chosen(self, *, every_row: bool) -> tuple[Tensor, Tensor]:
        """The numbers of the rows to score, and their weights."""
        factor = self._all if every_row else self._sampled
        index = factor.nonzero()[:, 0]
        return index, (self.weight * factor)[index]

    def by_column(self, scored: Scored, *, every_row: bool) -> Scored:
        weight = self.rows.column_weight().double() * (self._all if every_row else self._sampled)
        return scored._replace(weight=weight[scored.index])


def balanced_sample(target: type[Target], y: Tensor, weight: Tensor, limit: int, seed: int) -> tuple[Tensor, Tensor]:
    """At most `limit` row numbers, and how many rows each stands for. Rare classes and a target's tails stay whole."""
    if len(y) <= limit:
        return torch.arange(len(y)), torch.ones(len(y), dtype=torch.float64)
    strata = target.rarity_strata(y)
    importance = (weight.double() / strata.bincount(weight.double())[strata]).nan_to_num(0.0)
    chosen, scaled = heavy_row_sample(importance, limit, seed)
    return chosen, scaled / importance[chosen]
