"""What each answer costs, by the true class."""

from collections.abc import Mapping, Sequence
from itertools import islice, product
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from lit_cs._util.class_names import by_class_number, class_number
from lit_cs.decisions.formulas import Formula, parsed
from lit_cs.decisions.later import LaterAmounts
from lit_cs.decisions.options import Decisions
from lit_cs.decisions.pricing import AnswerCosts, missing_costs
from lit_cs.description import DataDescription
from lit_cs.errors import UserError

Cell = tuple[int, int]
"""The numbers of a true class and of an answer."""


class Costs(AnswerCosts):
    """The answers are the actions, or else the classes. Then a right answer that is left out costs 0."""

    def __init__(self, decisions: Decisions, data: DataDescription) -> None:
        super().__init__(decisions, data)
        names = data.class_names
        self.classes = len(names)
        self.has_actions = bool(decisions.actions)
        self.answers = decisions.answers(names)
        self.later = LaterAmounts(data)
        self.policy = None
        """The number of the one answer that is given without a model."""
        if decisions.policy is not None and not self.layout.policy:
            self.policy = class_number(decisions.policy, self.answers, "model.policy")
        cells = {
            (true, answer): parsed(cost, data.odd_names)
            for true, row in by_class_number(decisions.costs or {}, names, "model.costs").items()
            for answer, cost in self._by_answer(row).items()
        }
        self.fixed = self._matrix(cells, names) if self.given else torch.zeros(0, 0, dtype=torch.float64)
        """(classes, answers): the plain numbers. Without costs it is empty, and each mistake costs 1."""
        self._terms = [(*cell, *term) for cell, formula in cells.items() for term in formula.factors.items()]

    def _by_answer(self, row: Mapping[Any, Any]) -> dict[int, Any]:
        if self.has_actions:
            return by_class_number(row, self.answers, "model.costs", "an action")
        try:
            return by_class_number(row, self.answers, "model.costs")
        except UserError as error:
            raise UserError(f"{error}. Other answers are listed in --model.actions") from error

    def _matrix(self, cells: Mapping[Cell, Formula], names: Sequence[str]) -> Tensor:
        gap = self._cost_of_gaps(cells, names) if self.other_costs is None else self.other_costs
        fixed = torch.full((self.classes, len(self.answers)), gap, dtype=torch.float64)
        if not self.has_actions:
            fixed.fill_diagonal_(0.0)
        for cell, formula in cells.items():
            fixed[cell] = formula.constant
        return fixed

    def _cost_of_gaps(self, cells: Mapping[Cell, Formula], names: Sequence[str]) -> float:
        free = set() if self.has_actions else {(number, number) for number in range(self.classes)}
        priced = [formula for cell, formula in cells.items() if cell not in free]
        count = self.classes * len(self.answers) - len(free) - len(priced)
        is_a_ratio = len(free) == 2 and len(cells) == len(priced) == 1 and not priced[0].factors
        if count and not is_a_ratio:
            every_cell = product(range(self.classes), range(len(self.answers)))
            gaps = islice((cell for cell in every_cell if cell not in cells and cell not in free), 12)
            raise missing_costs([f"{{{names[true]}: {{{self.answers[one]}: ?}}}}" for true, one in gaps], count)
        return 1.0

    # Before the outcome.

    def expected(self, probabilities: Tensor, amounts: Tensor | None) -> Tensor:
        """Each answer's expected cost, as (rows, answers). An amount that is known later counts as expected."""
        return self._weighted_by(probabilities, amounts, is_real=False)

    def _weighted_by(self, probabilities: Tensor, amounts: Tensor | None, *, is_real: bool) -> Tensor:
        if not self.given:
            return 1 - probabilities
        total = probabilities @ self.fixed.to(probabilities)
        for true, answer, column, factor in self._terms:
            if is_real or column in self.layout.known:
                values = self.layout.values(column, amounts)
            else:
                values = self.later.expected(column, true, self.layout.side_scores(amounts))
            factors = probabilities.new_tensor([factor * (one == answer) for one in range(len(self.answers))])
            total = total + (probabilities[:, true] * values.to(probabilities))[:, None] * factors
        return total

    # Once it is known.

    def incurred(self, y: Tensor, amounts: Tensor | None) -> Tensor:
        """What each answer costs, as (rows, answers)."""
        return self._weighted_by(one_hot(y, self.classes).double(), amounts, is_real=True)

    def paid(self, y: Tensor, answers: Tensor, amounts: Tensor | None) -> Tensor:
        total = self.fixed[y, answers] if self.given else (y != answers).double()
        for true, answer, column, factor in self._terms:
            total = total + factor * self.layout.values(column, amounts) * ((y == true) & (answers == answer))
        return total

    def best_single_answer(self, y: Tensor, weight: Tensor, amounts: Tensor | None) -> Tensor:
        weight = weight.double()
        mass = y.bincount(weight, self.classes)
        total = mass @ self.fixed if self.given else -mass
        for true, answer, column, factor in self._terms:
            total[answer] += factor * weight @ (self.layout.values(column, amounts) * (y == true))
        return total.argmin()

    def baseline(self, y: Tensor, weight: Tensor, amounts: Tensor | None) -> tuple[Tensor, str]:
        if self.layout.policy:
            return self.layout.of_policy(amounts).long(), f"the policy in {self.layout.policy!r}"
        answer = int(self.best_single_answer(y, weight, amounts)) if self.policy is None else self.policy
        return torch.full_like(y, answer), f"always {self.answers[answer]!r}"

    def has_gains(self, y: Tensor, amounts: Tensor | None) -> bool:
        return bool(((self.incurred(y, amounts) if self._terms else self.fixed) < 0).any())
