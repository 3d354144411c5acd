"""Collecting a split's scores from all batches and processes."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lit_cs import distributed
from lit_cs.batch import PADDING, Batch, DataDescription, Scored
from lit_cs.errors import require


class Evaluation(NamedTuple):
    """A scored split's figures, and those of the model that ignores its input."""

    rows: Scored
    figures: dict[str, float]
    baseline: dict[str, float]
    baseline_name: str

    def overridden(self, figures: dict[str, float]) -> "Evaluation":
        """With more figures, or others under the same names, which the baseline's then no longer match."""
        baseline = {name: value for name, value in self.baseline.items() if name not in figures}
        return self._replace(figures=self.figures | figures, baseline=baseline)


def as_batch(batch: Any, data: DataDescription) -> Batch:
    """A plain DataLoader's x, (x, y) or (x, y, weight), as a `Batch`. Without y, the targets have no columns."""
    if isinstance(batch, Batch):
        return batch
    parts = [batch] if isinstance(batch, Tensor) else batch
    require(
        isinstance(parts, list | tuple) and 0 < len(parts) < 4 and all(isinstance(part, Tensor) for part in parts),
        "a DataLoader must give tensors: x, (x, y) or (x, y, weight)",
    )
    x, *rest = parts
    require(
        list(x.shape[1:]) == data.input_shape,
        f"expected rows of shape {tuple(data.input_shape)}, got {tuple(x.shape[1:])}",
    )
    y = rest[0].reshape(len(x), -1) if rest else x.new_zeros(len(x), 0)
    if data.class_names and y.shape[1] == 1:
        y = y[:, 0]
    # A DistributedSampler deals rows out in turn.
    index = torch.arange(len(x), device=x.device) * distributed.world_size() + distributed.rank()
    return Batch(x, y, rest[1].flatten() if rest[1:] else torch.ones_like(index).float(), index)


class ScoredRows:
    def __init__(self, parts: Iterable[Scored] = ()) -> None:
        self.parts, self.from_datamodule, self._rows = list(parts), True, 0

    def add(self, part: Scored, batch: Any) -> None:
        if not isinstance(batch, Batch):
            self.from_datamodule = False
            part = part._replace(y=_checked_targets(part), index=part.index + self._rows * distributed.world_size())
            self._rows += len(part.index)
        self.parts.append(part)

    def collected(self) -> Scored:
        """All processes' rows, on the CPU, in input order and without padding."""
        rows = _joined(distributed.gathered(Scored(*(values.cpu() for values in _joined(self.parts)))))
        order = rows.index.argsort()
        order = order[rows.index[order] != PADDING]
        return Scored(*(values[order] for values in rows))

    def checked(self) -> Scored:
        """The collected rows in float64."""
        rows = self.collected()
        self.parts = []
        require(
            rows.scores.isfinite().all(),
            "the model's outputs are not finite: training diverged (lower the learning rate), or an input is extreme",
        )
        return rows._replace(scores=rows.scores.double(), weight=rows.weight.double())


def _checked_targets(part: Scored) -> Tensor:
    y, outputs = part.y, part.scores.shape[1]
    if y.dim() == 2:
        require(y.shape[1] == outputs, f"to be scored, the DataLoader must give (x, y); y has shape {tuple(y.shape)}")
        return y.to(part.scores.dtype)
    require(((y >= 0) & (y < outputs) & (y == y.long())).all(), f"y must hold class numbers from 0 to {outputs - 1}")
    return y.long()


def _joined(parts: list[Scored]) -> Scored:
    return Scored(*(torch.cat(values) for values in zip(*parts, strict=True)))
