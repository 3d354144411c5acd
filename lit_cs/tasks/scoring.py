"""Collecting a split's scores from all batches and processes."""

from collections.abc import Sequence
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


class ScoredRows:
    """One pass over a split."""

    def __init__(self) -> None:
        self.parts: list[Scored] = []
        self.plain_rows = 0

    def as_batch(self, batch: Any, data: DataDescription, *, labelled: bool) -> Batch:
        """A plain DataLoader's x, (x, y) or (x, y, weight), as a `Batch`."""
        x, *rest = batch if isinstance(batch, list | tuple) else [batch]
        rest = rest if labelled else [torch.zeros(len(x))]
        require(
            0 < len(rest) < 3 and all(isinstance(part, Tensor) for part in (x, *rest)),
            "a DataLoader must give (x, y) or (x, y, weight) as tensors; to predict, x will do",
        )
        shape = tuple(data.input_shape)
        require(x.shape[1:] == shape, f"expected rows of shape {shape}, got {tuple(x.shape[1:])}")
        y = _targets(rest[0].reshape(len(x), -1), data) if labelled else rest[0]
        start, self.plain_rows = self.plain_rows, self.plain_rows + len(x)
        # A DistributedSampler deals rows out in turn.
        index = torch.arange(start, self.plain_rows) * distributed.world_size() + distributed.rank()
        return Batch(x, y, rest[1].flatten().float() if rest[1:] else torch.ones(len(x)), index)

    def checked(self) -> Scored:
        """The collected rows in float64."""
        rows, self.parts = collected(self.parts), []
        require(
            rows.scores.isfinite().all(),
            "the model's outputs are not finite: training diverged (lower the learning rate), or an input is extreme",
        )
        return rows._replace(scores=rows.scores.double(), weight=rows.weight.double())


def collected(parts: list[Scored]) -> Scored:
    """All processes' rows, on the CPU, in input order and without padding."""
    own = [values.cpu() for values in _joined([part[:4] for part in parts])]
    scores, y, weight, index = _joined(distributed.gathered(own))
    order = index.argsort()
    order = order[index[order] != PADDING]
    return Scored(scores[order], y[order], weight[order], index[order])


def _joined(parts: Sequence[Sequence[Any]]) -> list[Tensor]:
    return [torch.cat(values) for values in zip(*parts, strict=True)]


def _targets(y: Tensor, data: DataDescription) -> Tensor:
    width, size = len(data.target_names) or 1, data.num_outputs
    require(y.shape[1] == width, f"expected {width} target for each row, got {y.shape[1]}")
    if data.target_names:
        return y.float()
    require(((y >= 0) & (y < size) & (y == y.long())).all(), f"y must hold class numbers from 0 to {size - 1}")
    return y[:, 0].long()
