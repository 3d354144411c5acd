"""The rows where acting saves most."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from lit_cs.batch import Scored
from lit_cs.data import Chunk
from lit_cs.errors import UserError, require
from lit_cs.model import TrainedModel
from lit_cs.parts import for_kind
from lit_cs.targets import Classes, Target

_POINTS_IN_CURVE = 200


class Ranking:
    """The order in which to review rows of one class each: by what the best answer saves against another one."""

    def __init__(self, target: Classes) -> None:
        self.target = target

    def check(self) -> None:
        if self.target.decisions.policy is None:
            self.target.require_positive("--top")

    def savings(self, probabilities: Tensor, amounts: Tensor | None, otherwise: Tensor | None) -> tuple[Tensor, Tensor]:
        """What departing from the answers that are given `otherwise` is expected to save, and the answer to give.

        Without costs, the saving is the chance of finding the positive class.
        """
        target = self.target
        if not target.costs.given:
            return probabilities[:, target.positive], torch.full((len(probabilities),), target.positive)
        otherwise = (self._unreviewed(len(probabilities), amounts) if otherwise is None else otherwise.long())[:, None]
        expected = target.costs.expected(probabilities, amounts)
        least, answers = expected.scatter(1, otherwise, torch.inf).min(1)
        return expected.gather(1, otherwise)[:, 0] - least, answers

    def _unreviewed(self, rows: int, amounts: Tensor | None) -> Tensor:
        """The policy. Or else not to act: to answer the commonest other class, or the action that suits it best."""
        costs = self.target.costs
        require(not costs.layout.policy, f"--top needs the policy's column {costs.layout.policy!r}: give a table")
        if costs.policy is not None:
            return torch.full((rows,), costs.policy)
        usual = torch.full((rows,), self.target.negative)
        return costs.expected(one_hot(usual, costs.classes).double(), amounts).argmin(1) if costs.has_actions else usual

    def savings_in(self, table: pd.DataFrame, amounts: Tensor | None, policy: Tensor | None) -> Tensor:
        """The expected savings of a table of predictions."""
        probabilities = torch.tensor(table[[f"probability_{name}" for name in self.target.names]].to_numpy())
        return self.savings(probabilities, amounts, policy)[0]

    def review_curve(self, rows: Scored) -> pd.DataFrame:
        """The running totals of rows, cases and money, when held-out rows are taken from the baseline in this order."""
        target = self.target
        costs = target.costs
        baseline = costs.baseline(rows.y, rows.weight, rows.amounts)[0] if costs.given else None
        saving, answers = self.savings(target.log_probabilities(rows.scores).exp(), rows.amounts, baseline)
        columns = {"rows reviewed": torch.ones_like(saving), "cases found": rows.y == target.positive}
        if baseline is not None:
            saved = costs.paid(rows.y, baseline, rows.amounts) - costs.paid(rows.y, answers, rows.amounts)
            columns |= {"cases found": saved > 0, "money saved": saved}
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
        self.ranking.check()
        self.model = model
        self.count = count
        self.kept: list[tuple[Chunk, pd.DataFrame]] = []

    def add(self, chunk: Chunk, table: pd.DataFrame) -> None:
        amounts = (
            self.model.amounts(self.model.moved(chunk.x), chunk.amounts)
            if self.model.description.side_outputs
            else None
        )
        amounts = chunk.amounts if amounts is None else amounts.cpu().double()
        table = table.assign(expected_saving=self.ranking.savings_in(table, amounts, chunk.policy).numpy())
        self.kept.append((chunk, table))
        if sum(len(table) for _, table in self.kept) > 2 * self.count:
            self.kept = [self.best()]

    def best(self) -> tuple[Chunk, pd.DataFrame]:
        chunks, tables = zip(*self.kept, strict=True)
        table = pd.concat(tables)
        order = np.argsort(-table["expected_saving"].to_numpy(), kind="stable")[: self.count]
        return Chunk.joined(chunks, order), table.iloc[order]
