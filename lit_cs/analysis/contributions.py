"""Each column's signed part of a prediction: Shapley values against a typical row, for any kind of model.

The columns change from the typical row's values to the row's own, one at a time, and each gets the change that it
makes, so the parts sum to the prediction exactly. They are averaged over a few fixed orders and their reverses, which
is exact where at most two columns interact.
"""

import pandas as pd
import torch
from torch import Tensor

from lit_cs.errors import require
from lit_cs.model import TrainedModel
from lit_cs.nn.recalibration import evaluating
from lit_cs.tables.encoding import TableEncoding
from lit_cs.targets import Classes, Numbers

_STEPS = 32
"""About how often a row is scored. A table of many columns needs more: twice their number."""
_VALUES_AT_ONCE = 2**19


class Contributions:
    """`scorer` gives the model's scores, such as its task does."""

    def __init__(self, model: TrainedModel, scorer: torch.nn.Module, option: str) -> None:
        data = model.description
        require(data.encoding, f"{option} name a table's columns, and this model was not trained on a table")
        require(
            isinstance(model.target, Classes | Numbers), f"{option} are for one class or numbers a row, not for labels"
        )
        spans = TableEncoding.from_dict(data.encoding or {}).spans()
        self.model = model
        self.scorer = scorer
        self.names = [column.name for column, _ in spans]
        self.column_of = torch.repeat_interleave(torch.tensor([column.width for column, _ in spans]))
        self.typical = data.profile.get("typical", data.standardizer["mean"].expand(len(self.column_of)))
        generator = torch.Generator().manual_seed(0)
        orders = [torch.randperm(len(spans), generator=generator) for _ in range(max(1, _STEPS // (2 * len(spans))))]
        self._turns = torch.stack([*orders, *(len(spans) - 1 - order for order in orders)])
        """(orders, columns): when each column changes."""

    def of(self, x: Tensor, answers: Tensor) -> tuple[Tensor, Tensor]:
        """The (rows, values) base and (rows, columns, values) parts of each answer's log-odds, or of the targets."""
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
        if not isinstance(target, Classes):
            return target.predictions(scores)["prediction"]
        log_probabilities = target.log_probabilities(scores)
        others = log_probabilities.scatter(1, answers[:, None], -torch.inf).logsumexp(1, keepdim=True)
        return log_probabilities.gather(1, answers[:, None]) - others

    def answers_in(self, table: pd.DataFrame) -> Tensor:
        if not isinstance(self.model.target, Classes):
            return torch.zeros(len(table), dtype=torch.long)
        return torch.tensor(pd.Index(self.model.names).get_indexer(table["prediction"]))

    def table(self, base: Tensor, parts: Tensor, answers: Tensor) -> pd.DataFrame:
        """Of two classes, it is always the rarer one's log-odds."""
        target = self.model.target
        require(base.shape[1] == 1, "--contributions are for one target. With several, use --reasons")
        require("base" not in self.names, "the column 'base' would be taken for contribution_base: rename it")
        values = torch.cat([base, parts[:, :, 0]], 1)
        if isinstance(target, Classes) and len(target.names) == 2:
            values = values.where(answers[:, None] == target.rarest, -values)
        return pd.DataFrame(values.numpy(), columns=[f"contribution_{name}" for name in ("base", *self.names)])
