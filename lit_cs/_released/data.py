"""WeightedDataModule's released members."""

from typing import Any

from torch import Tensor


class ReleasedData:
    @property
    def fold(self: Any) -> Tensor | None:
        return self.cross_fit.fold if self.cross_fit else None

    @property
    def validation_weight(self: Any) -> Tensor:
        return self.prepared.held_out.weight
