"""The rows that a step gets, and the rows that a held-out split gives back."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

_SCORES_AT_ONCE = 2**20
PADDING = -1
"""The index of a weightless row that stands in where a process would otherwise get an empty batch."""


class Batch(NamedTuple):
    """What every step gets from a lit_cs DataModule."""

    x: Any
    """The inputs: a tensor, or a dict or tuple of tensors. A task gets them raw, and its model standardizes them."""
    y: Tensor
    """As the Target has it: class numbers, or (rows, targets) numbers. After mixup, (rows, classes) shares."""
    weight: Tensor
    """The factor on each row's loss: the DataModule's weighting times its weight column, at mean 1 over the rows."""
    index: Tensor  # type: ignore[assignment]  # shadows tuple.index
    """Each row's position in its split."""


class Scored(NamedTuple):
    """Held-out rows: the network's (rows, outputs) scores, targets, weights, and positions in the split."""

    scores: Tensor
    y: Tensor
    weight: Tensor
    index: Tensor  # type: ignore[assignment]
    group: Tensor | None = None
    """Rows of one group are not independent."""
    amounts: Tensor | None = None
    """The rows' values of the columns that costs name, and their side scores: see `decisions.amounts`."""
    summary: Any = None
    """For many classes, the few numbers of each row that the metrics need. `scores` may then have no columns."""
    argmax: Tensor | None = None
    """The place of each row's highest score, where `scores` has no columns."""

    def units(self) -> Tensor:
        """A number that rows share unless they are independent."""
        return self.index if self.group is None else self.group

    def with_scores(self, scores: Tensor) -> "Scored":
        """The same rows, as another model scores them."""
        return self._replace(scores=scores, summary=None, argmax=None)

    def with_columns(self, columns: Tensor | None) -> "Scored":
        """With the costs' columns in front of the side scores."""
        parts = [values.double() for values in (columns, self.amounts) if values is not None]
        return self._replace(amounts=torch.cat(parts, 1) if parts else None)

    def in_parts(self) -> Iterator["Scored"]:
        """Runs of rows with so few scores that working on them takes little memory."""
        size = max(1, _SCORES_AT_ONCE // max(1, self.scores.shape[1:].numel()))
        return (self.take(slice(start, start + size)) for start in range(0, len(self.index), size))

    def take(self, rows: Tensor | slice) -> "Scored":
        return Scored(*(values if values is None else values[rows] for values in self))  # type: ignore[arg-type]
