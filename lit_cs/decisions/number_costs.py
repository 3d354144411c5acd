"""What it costs to predict a number too low or too high."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from lit_cs._util.class_names import by_class_number
from lit_cs.decisions.formulas import Formula, parsed
from lit_cs.decisions.options import Decisions
from lit_cs.decisions.pricing import AnswerCosts, missing_costs
from lit_cs.description import DataDescription
from lit_cs.errors import UserError, listed, require

_MISTAKES = ("under", "over")
_FORM = "model.costs: a number's costs are for each unit too little and too much, as in {under: 4, over: 1}"
_NOT_NEGATIVE = "a number's costs must not be negative, or no prediction would be the cheapest"
_TINY = 1e-30


class NumberCosts(AnswerCosts):
    """`under` for each unit too little, and `over` for each too much; for all targets, or by target."""

    def __init__(self, decisions: Decisions, data: DataDescription) -> None:
        super().__init__(decisions, data)
        self.layout.refuse_later("numbers")
        own = [name for name in self.layout.all if name in data.names]
        require(not own, f"{listed(own)} is the target, which costs and a policy cannot know")
        self.policy = None if self.layout.policy else decisions.policy
        require(
            decisions.policy is None or len(data.names) == 1, "model.policy is for one target, and there are several"
        )
        costs = decisions.costs or {}
        if costs and all(hasattr(row, "items") for row in costs.values()):
            require(
                set(map(str, costs)) == set(data.names), f"{_FORM}; or such costs under each of {listed(data.names)}"
            )
            by_target = by_class_number(costs, data.names, "model.costs", "a target")
            self._formulas = [self._pair(by_target[number], data, name) for number, name in enumerate(data.names)]
        else:
            self._formulas = [self._pair(costs, data)] * len(data.names) if costs else []

    def _pair(self, costs: Mapping[Any, Any], data: DataDescription, target: str | None = None) -> list[Formula]:
        require(set(costs) <= set(_MISTAKES) and not any(hasattr(cost, "items") for cost in costs.values()), _FORM)
        given = {name: parsed(cost, data.odd_names) for name, cost in costs.items()}
        gaps = [f"{{{name}: ?}}" for name in _MISTAKES if name not in given]
        is_a_ratio = len(given) == 1 and not any(formula.factors for formula in given.values())
        if gaps and self.other_costs is None and not is_a_ratio:
            raise missing_costs([f"{{{target}: {gap}}}" if target else gap for gap in gaps], len(gaps))
        pair = [
            given.get(name, Formula(1.0 if self.other_costs is None else self.other_costs, {})) for name in _MISTAKES
        ]
        require(all(one.factors or one.constant > 0 for one in pair), f"{_FORM}, and each must be above 0")
        return pair

    def _of_a_unit(self, like: Tensor, amounts: Tensor | None) -> list[Tensor]:
        """The (rows, targets) costs of too little, and those of too much."""
        return [
            torch.stack([self.layout.evaluated(formula, amounts, like[:, 0]) for formula in formulas], 1)
            for formulas in zip(*self._formulas, strict=True)
        ]

    def check(self, like: Tensor, amounts: Tensor | None) -> None:
        for mistake, costs in zip(_MISTAKES, self._of_a_unit(like, amounts) if self.columns else (), strict=False):
            for row in (costs < 0).any(1).nonzero()[:1, 0]:
                cells = (f"{name} is {self.layout.values(name, amounts)[row]:g}" for name in self.columns)
                raise UserError(
                    f"the cost of {mistake!r} is negative in a row whose {' and '.join(cells)}: {_NOT_NEGATIVE}"
                )

    def level(self, like: Tensor, amounts: Tensor | None) -> Tensor:
        """The cheapest prediction is the quantile of this level. It is NaN for a row with a negative cost."""
        under, over = self._of_a_unit(like, amounts)
        level = (under + _TINY) / (under + over + 2 * _TINY)
        return level.masked_fill((under < 0) | (over < 0), torch.nan)

    def paid(self, y: Tensor, answers: Tensor, amounts: Tensor | None) -> Tensor:
        """Each row's cost, summed over the targets."""
        shortfall = y.double() - answers
        under, over = self._of_a_unit(shortfall, amounts)
        return torch.maximum(under * shortfall, -over * shortfall).sum(1)

    def best_single_answer(self, y: Tensor, weight: Tensor, amounts: Tensor | None) -> Tensor:
        """For each target, the lowest value at which a unit more costs as much as it saves."""
        ascending, order = y.double().sort(0)
        under, over = ((weight[:, None] * costs).gather(0, order) for costs in self._of_a_unit(ascending, amounts))
        place = ((under + over).cumsum(0) < under.sum(0)).sum(0).clamp(max=len(y) - 1)
        return ascending.gather(0, place[None])[0]

    def baseline(self, y: Tensor, weight: Tensor, amounts: Tensor | None) -> tuple[Tensor, str]:
        if self.layout.policy:
            return self.layout.of_policy(amounts)[:, None], f"the policy in {self.layout.policy!r}"
        if self.policy is None:
            answer = self.best_single_answer(y, weight, amounts)
        else:
            answer = torch.tensor([float(self.policy)], dtype=torch.float64)
        return answer.expand_as(y), f"always {float(answer):,.6g}" if len(answer) == 1 else "one value for all"
