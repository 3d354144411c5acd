"""What is learned from a stream's training rows: the weights from their counts, and the rest from a sample."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_cs.data.prepared import Options, Prepared
from lit_cs.data.rows import LazyInputs, Rows, Splits
from lit_cs.data.seen import Seen, seen_in
from lit_cs.description import DataDescription
from lit_cs.errors import UserError
from lit_cs.targets import Target

COUNT_THEM = "The first pass had met no such row: give class_counts, with every class"


class NoInputs(LazyInputs):
    """The x of rows that only stand for a stream's targets."""

    stacks = False

    def __init__(self, rows: int) -> None:
        self.rows = rows

    def __len__(self) -> int:
        return self.rows

    def __getitem__(self, rows: Tensor) -> Any:
        raise UserError(
            "a stream's rows cannot be read at will, as a blend or a weighting that looks at x would need. In place "
            "of such a weighting, give each item its weight, as (x, y, weight)"
        )

    def identity(self) -> bytes:
        return b""


def counted_rows(census: dict[str, Any]) -> Rows:
    """From what a checkpoint keeps of the first pass."""
    y, weight, stands_for = (census[name].cpu() for name in ("y", "weight", "stands_for"))
    return Rows(NoInputs(len(y)), y, weight * stands_for, stands_for=stands_for)


def read_labels(
    labels: np.ndarray, target: type[Target], names: Sequence[str], split: str, dtype: torch.dtype
) -> Tensor:
    """Every batch gets the same `dtype`, whatever its own values would need."""
    try:
        y = target.read(labels, names, f"a batch of {split}")
    except UserError as error:
        raise UserError(str(error) if target.numeric else f"{error}. {COUNT_THEM}") from error
    return torch.from_numpy(labels.astype(float)).view_as(y) if dtype == torch.float64 else y.to(dtype)


class PreparedStream(Prepared):
    """`splits.train` stands for the stream's targets, and `sample_of_inputs` gives real rows, if they are needed."""

    def __init__(
        self, module: Options, splits: Splits, census: dict[str, Any], sample_of_inputs: Callable[[], Rows]
    ) -> None:
        super().__init__(module, splits)
        self.census = census
        self._sample_of_inputs = sample_of_inputs

    @cached_property
    def measured_rows(self) -> Rows:
        return self._sample_of_inputs()

    def measured_weights(self, *, weighted: bool) -> Tensor:
        rows = self.measured_rows
        assert rows.weight is not None
        return self.in_training(rows.y, rows.weight, weighted=weighted)

    def in_training(self, y: Tensor, column: Tensor, *, weighted: bool) -> Tensor:
        """Any rows' weights, on the scale on which the whole stream's have the mean 1."""
        return (self._factors(y, weighted) * column / self._means[weighted]).float()

    def _factors(self, y: Tensor, weighted: bool) -> Tensor:
        if not weighted:
            return torch.ones(len(y), dtype=torch.float64)
        return self.of_weighting(y).double() ** self.module.temper

    def of_weighting(self, y: Tensor) -> Tensor:
        x: Any = NoInputs(len(y))
        return self.weights.weighting(x, y)

    @cached_property
    def _means(self) -> dict[bool, float]:
        rows = self.splits.train
        assert rows.weight is not None
        total = rows.multiplicity().sum()
        return {weighted: float(self._factors(rows.y, weighted) @ rows.weight / total) for weighted in (False, True)}

    @cached_property
    def fingerprint(self) -> str:
        """Not of the held-out rows, which may come in another order each time."""
        return replace(self.splits, val=None).fingerprint()

    @cached_property
    def seen(self) -> Seen:
        sample = self.measured_rows
        found = seen_in(replace(self.splits, train=sample, val=None, test=None), None, self.description)
        rows = max(self.census["rows_read"], float(self.splits.train.multiplicity().sum()))
        return found | {"share": found["share"] * len(sample) / rows}

    def describe(self) -> DataDescription:
        rows = self.splits.train
        weight = self.in_training(rows.y, self.census["weight"], weighted=True).double()
        count = rows.multiplicity()
        size = float((count @ weight).square() / (count @ weight.square()))
        found = super().describe()
        figures = found.figures | {"training_rows": round(float(count.sum())), "effective_sample_size": size}
        return replace(found, figures=figures, split={"asked": "stream", "census": self.census})
