"""A weighting, fitted on the training rows."""

from typing import Any

import torch
from torch import Tensor

from lit_cs._util.stats import effective_sample_size, heavy_row_sample
from lit_cs.data.rows import LazyInputs, Rows, Splits
from lit_cs.errors import require, warn
from lit_cs.weighting import Weighting
from lit_cs.weighting.factors import measured_class_factors

_MOST_VALUES_AT_ONCE = 2**29


class RowWeights:
    """The weighting's weights, tempered, times the weight column."""

    def __init__(
        self, splits: Splits, weighting: Weighting, temper: float, from_epoch: int, counts: Tensor | None
    ) -> None:
        self.splits = splits
        self.weighting = weighting
        self.from_epoch = from_epoch
        self.counts = torch.ones(len(splits.train), dtype=torch.float64) if counts is None else counts
        """How many rows each training row stands for. The weighting balances these."""
        self._samples: dict[object, tuple[Tensor, Tensor]] = {}
        weighting.class_names = splits.class_names
        weighting.unlabeled = splits.unlabeled
        weighting.stands_for = counts
        if splits.unlabeled is not None and not weighting.uses_unlabeled:
            warn(
                "the unlabeled rows are not used: they serve DensityRatio, "
                f"and the weighting is {type(weighting).__name__}"
            )
        self._reads_inputs = False
        try:
            self._own = weighting.fit_weights(self._inputs(splits.train), splits.train.y)
        except (AttributeError, TypeError, IndexError):
            # Most weightings never look at x, and a Dataset may not fit in memory. This one has tried to.
            if isinstance(splits.train.x, Tensor):
                raise
            self._reads_inputs = True
            self._own = weighting.fit_weights(self._inputs(splits.train), splits.train.y)
        weight = self._own.double() ** temper * splits.train.column_weight()
        require(weight.any(), "the weighting and the weight column leave no training row any weight")
        self.train = (weight / weight.mean()).float()
        """At mean 1."""

    def _inputs(self, rows: Rows) -> Any:
        if not (self._reads_inputs and isinstance(rows.x, LazyInputs)):
            return rows.x
        require(
            len(rows) * rows.x.values_per_row() <= _MOST_VALUES_AT_ONCE,
            f"{type(self.weighting).__name__} looks at x, and {len(rows):,} such rows are too many to hold at once: "
            "give each item its weight, as (x, y, weight)",
        )
        with torch.random.fork_rng(devices=[]):  # the weights must not depend on a Dataset's random transforms
            torch.default_generator.manual_seed(0)
            return rows.x[torch.arange(len(rows))]

    def in_epoch(self, epoch: int | None) -> Tensor:
        return self.splits.train.column_weight() if self._deferred(epoch) else self.train

    def _deferred(self, epoch: int | None) -> bool:
        return epoch is not None and epoch < self.from_epoch

    def sample(self, limit: int, epoch: int | None, seed: int) -> tuple[Tensor, Tensor]:
        if (key := (limit, self._deferred(epoch))) not in self._samples:
            self._samples[key] = heavy_row_sample(self.in_epoch(epoch), limit, seed)
        return self._samples[key]

    def validation(self) -> Tensor:
        """Untempered, for the validation rows, or for the training rows if those are scored out of fold."""
        if rows := self.splits.val:
            return self.weighting(self._inputs(rows), rows.y) * rows.column_weight()
        return self._own * self.splits.train.column_weight()

    def class_means(self) -> Tensor:
        return self.weighting.class_factors(self.splits.train.y, self._own, len(self.splits.class_names))

    def class_factors(self) -> tuple[Tensor, bool]:
        """How much the weighting favours each class, and whether undoing that gives the true probabilities."""
        y = self.splits.train.y
        means = self.class_means()
        says_itself = type(self.weighting).class_factors is not Weighting.class_factors
        if says_itself or torch.allclose(self._own.double(), means[y], rtol=1e-5):
            return means, True
        return measured_class_factors(self.weighting, self._inputs(self.splits.train), y, self._own, means)

    def figures(self) -> dict[str, float]:
        size = float(effective_sample_size(self.train.double()))
        return {"training_rows": len(self.train), "effective_sample_size": size, **self.weighting.figures()}
