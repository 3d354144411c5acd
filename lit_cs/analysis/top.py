"""The rows where acting saves most."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lit_cs.batch import Scored
from lit_cs.data import Chunk
from lit_cs.errors import UserError, require
from lit_cs.model import TrainedModel
from lit_cs.parts import for_kind
from lit_cs.targets import Classes, Target

_POINTS_IN_CURVE = 200


class Ranking:
    """The order in which to review rows of one class each. Not to act is to answer the commonest class."""

    def __init__(self, target: Classes) -> None:
        self.target = target
        self.commonest = int(target.priors.argmax())

    def savings(self, probabilities: Tensor, amounts: Tensor | None) -> tuple[Tensor, Tensor]:
        """What acting on each row is expected to save, and the answer to act by.

        Without costs, the saving is the chance of finding the rarest class.
        """
        target = self.target
        if not target.costs.given:
            return probabilities[:, target.rarest], torch.full((len(probabilities),), target.rarest)
        expected = target.costs.expected(probabilities, amounts)
        least, answers = expected.index_fill(1, torch.tensor(self.commonest), torch.inf).min(1)
        return expected[:, self.commonest] - least, answers

    def savings_in(self, table: pd.DataFrame, amounts: Tensor | None) -> Tensor:
        """The expected savings of a table of predictions."""
        probabilities = torch.tensor(table[[f"probability_{name}" for name in self.target.names]].to_numpy())
        return self.savings(probabilities, amounts)[0]

    def review_curve(self, rows: Scored) -> pd.DataFrame:
        """The running totals of rows, cases and money, when held-out rows are reviewed in this order."""
        target = self.target
        saving, answers = self.savings(target.predictions(rows.scores, rows.amounts)["probabilities"], rows.amounts)
        is_case = rows.y != self.commonest if target.costs.given else rows.y == target.rarest
        columns = {"rows reviewed": torch.ones_like(saving), "cases found": is_case}
        if target.costs.given:
            incurred = target.costs.incurred(rows.y, rows.amounts)
            columns["money saved"] = incurred[:, self.commonest] - incurred.gather(1, answers[:, None])[:, 0]
        order = saving.argsort(descending=True, stable=True)
        totals = {name: np.append(0, (rows.weight * values)[order].cumsum(0)) for name, values in columns.items()}
        # Dense at the start, where a budget usually lies.
        return pd.DataFrame(totals).iloc[np.unique((np.linspace(0, 1, _POINTS_IN_CURVE) ** 2 * len(order)).astype(int))]


_STOCK: dict[type, Any] = {Classes: Ranking, Target: None}


class Top:
    """Keeps the best rows so far, so that memory does not grow with the file."""

    def __init__(self, model: TrainedModel, count: int) -> None:
        ranking = for_kind(type(model.target), "top", _STOCK)
        if ranking is None:
            raise UserError("--top needs one class a row to rank by, and this model has no classes of that kind")
        require(count > 0, f"--top must be positive, got {count}")
        self.ranking: Ranking = ranking(model.target)
        self.count = count
        self.kept: list[tuple[Chunk, pd.DataFrame]] = []

    def add(self, chunk: Chunk, table: pd.DataFrame) -> None:
        table = table.assign(expected_saving=self.ranking.savings_in(table, chunk.amounts).numpy())
        self.kept.append((chunk, table))
        if sum(len(table) for _, table in self.kept) > 2 * self.count:
            self.kept = [self.best()]

    def best(self) -> tuple[Chunk, pd.DataFrame]:
        chunks, tables = zip(*self.kept, strict=True)
        table = pd.concat(tables)
        order = np.argsort(-table["expected_saving"].to_numpy(), kind="stable")[: self.count]
        return Chunk.joined(chunks, order), table.iloc[order]
