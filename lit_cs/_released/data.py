"""WeightedDataModule's released members."""

from typing import Any

from torch import Tensor

from lit_cs._util.attributes import computed


class ReleasedData:
    @computed
    def fold(self: Any) -> Tensor | None:
        return self.cross_fit.fold if self.cross_fit else None

    @property
    def validation_weight(self: Any) -> Tensor:
        return self.prepared_rows.held_out.weight
