"""Inputs that make their own batches, as images with masks do: a row's y is then no single value."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, nn

from lit_cs.data.reading import StepReader
from lit_cs.data.rows import LazyInputs, Rows
from lit_cs.nn import Standardizer
from lit_cs.weighting import Weighting


class SelfServed(LazyInputs):
    """Held-out rows are scored one at a time, and so may have any sizes."""

    stacks = False

    @abstractmethod
    def reader(
        self,
        rows: Rows,
        standardizer: Callable[[Tensor], Tensor] | None,
        augmentation: Sequence[nn.Module] = (),
        weighting: Weighting | None = None,
    ) -> StepReader:
        """It makes training's batches if it is given the fitted `weighting`, and else those for scoring."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """The description's `input_shape`, and whether it may have `any_size`."""

    @abstractmethod
    def fit_standardizer(self, unfitted: Standardizer, rows: Rows, weighting: Weighting | None) -> Standardizer:
        """Without the fitted `weighting`, by the plain z-score."""
