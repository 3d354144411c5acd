"""Each column's signed part of a prediction: Shapley values against a typical row, for any kind of model.

The columns change from the typical row's values to the row's own, one at a time, and each gets the change that it
makes, so the parts sum to the prediction exactly. They are averaged over a few fixed orders and their reverses, which
is exact where at most two columns interact.
"""

import pandas as pd
import torch
from torch import Tensor

from lit_cs.analysis.explained import Explained
from lit_cs.errors import require
from lit_cs.model import TrainedModel
from lit_cs.nn.recalibration import evaluating

_STEPS = 32
"""About how often a row is scored. A table of many columns needs more: twice their number."""
_VALUES_AT_ONCE = 2**19


class Contributions:
    """`scorer` gives the model's scores, as its task does. `widths` holds each column's number of inputs."""

    def __init__(
        self, model: TrainedModel, scorer: torch.nn.Module, explained: Explained, widths: dict[str, int]
    ) -> None:
        data = model.description
        self.model = model
        self.scorer = scorer
        self.explained = explained
        self.names = list(widths)
        self.column_of = torch.repeat_interleave(torch.tensor(list(widths.values())))
        self.typical = data.profile.get("typical", data.standardizer["mean"].expand(len(self.column_of)))
        count = len(widths)
        generator = torch.Generator().manual_seed(0)
        orders = [torch.randperm(count, generator=generator) for _ in range(max(1, _STEPS // (2 * count)))]
        self._turns = torch.stack([*orders, *(count - 1 - order for order in orders)])
        """(orders, columns): when each column changes."""

    def of(self, x: Tensor, answers: Tensor) -> tuple[Tensor, Tensor]:
        """The (rows, values) base and (rows, columns, values) parts of the explained values."""
        columns = len(self.names)
        changed = self._turns[:, None, self.column_of] < torch.arange(columns + 1)[:, None]
        rows = max(1, _VALUES_AT_ONCE // changed.numel())
        bases = []
        parts = []
        for own, answered in zip(x.split(rows), answers.split(rows), strict=True):
            path = torch.where(changed, own[:, None, None], self.typical)
            values = self._values(path.flatten(0, 2), answered.repeat_interleave(changed.shape[:2].numel()))
            values = values.view(*path.shape[:3], -1)
            steps = values.diff(dim=2).take_along_dim(self._turns[None, :, :, None], 2)
            bases.append(values[:, :, 0].mean(1))
            parts.append(steps.mean(1))
        return torch.cat(bases), torch.cat(parts)

    @torch.no_grad()
    def _values(self, x: Tensor, answers: Tensor) -> Tensor:
        target = self.model.target
        with evaluating(self.scorer):
            scores = target.score(self.scorer, self.model.moved(x)).cpu().double()
        return self.explained.values(scores, answers)

    def table(self, base: Tensor, parts: Tensor, answers: Tensor) -> pd.DataFrame:
        require(base.shape[1] == 1, "--contributions are for one target. With several, use --reasons")
        require("base" not in self.names, "the column 'base' would be taken for contribution_base: rename it")
        values = self.explained.as_written(torch.cat([base, parts[:, :, 0]], 1), answers)
        return pd.DataFrame(values.numpy(), columns=[f"contribution_{name}" for name in ("base", *self.names)])
