"""A weighting, fitted on the training rows."""

from typing import Any

from torch import Tensor

from lit_cs.data.rows import Splits
from lit_cs.errors import require, warn
from lit_cs.stats import effective_sample_size, heavy_row_sample
from lit_cs.weighting import InverseClassFrequency, InverseKDE, Weighting


class RowWeights:
    """The weighting's weights, tempered, times the weight column."""

    def __init__(self, splits: Splits, weighting: Weighting | None, temper: float, from_epoch: int) -> None:
        self.splits, self.from_epoch = splits, from_epoch
        self._samples: dict[object, tuple[Tensor, Tensor]] = {}
        self.weighting = weighting or (InverseClassFrequency() if splits.class_names else InverseKDE())
        self.weighting.class_names, self.weighting.unlabeled = splits.class_names, splits.unlabeled
        self.weighting.stands_for = splits.train.stands_for
        if splits.unlabeled is not None and not self.weighting.uses_unlabeled:
            warn(
                "the unlabeled rows are not used: they serve DensityRatio, "
                f"and the weighting is {type(self.weighting).__name__}"
            )
        x: Any = splits.train.x
        self._own = self.weighting.fit_weights(x, splits.train.y)
        weight = self._own.double() ** temper * splits.train.column_weight()
        require(weight.any(), "the weighting and the weight column leave no training row any weight")
        self.train = (weight / weight.mean()).float()
        """At mean 1."""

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
        rows = self.splits.val or self.splits.train
        x: Any = rows.x
        return (self.weighting(x, rows.y) if self.splits.val else self._own) * rows.column_weight()

    def class_factors(self) -> Tensor:
        return self.weighting.class_factors(self.splits.train.y, self._own, len(self.splits.class_names))

    def figures(self) -> dict[str, float]:
        size = float(effective_sample_size(self.train.double()))
        return {"training_rows": len(self.train), "effective_sample_size": size, **self.weighting.figures()}
