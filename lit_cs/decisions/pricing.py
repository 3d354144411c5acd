"""What all kinds of costs share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from lit_cs._util.estimates import Estimate, stratified_mean
from lit_cs._util.stats import weighted_mean
from lit_cs.batch import Scored
from lit_cs.decisions.amounts import CostColumns
from lit_cs.decisions.options import Decisions
from lit_cs.description import DataDescription
from lit_cs.errors import UserError, require

OTHER_COSTS_ALONE = "--model.other_costs prices the mistakes that --model.costs leaves out: give that too"


class Pricing:
    """Whether there are costs, and which columns they name."""

    def __init__(self, decisions: Decisions, data: DataDescription) -> None:
        self.given = bool(decisions.costs)
        require(self.given or not decisions.actions, "model.actions are chosen by their costs: give --model.costs too")
        require(self.given or decisions.policy is None, "model.policy is compared by its cost: give --model.costs too")
        self.layout = CostColumns.of(decisions, data)
        self.other_costs = data.cost_of_gaps if decisions.other_costs is None else decisions.other_costs

    @property
    def columns(self) -> tuple[str, ...]:
        """Those that a new row needs."""
        return self.layout.known


class AnswerCosts(Pricing, ABC):
    """For a kind whose rows each get one answer, which is set against a baseline's."""

    @abstractmethod
    def paid(self, y: Tensor, answers: Tensor, amounts: Tensor | None) -> Tensor:
        """What each row's answer costs."""

    @abstractmethod
    def best_single_answer(self, y: Tensor, weight: Tensor, amounts: Tensor | None) -> Tensor:
        """The one whose cost is least when all rows get it."""

    @abstractmethod
    def baseline(self, y: Tensor, weight: Tensor, amounts: Tensor | None) -> tuple[Tensor, str]:
        """Each row's answer without a model, and its name: the policy, or else the cheapest single answer."""

    def has_gains(self, y: Tensor, amounts: Tensor | None) -> bool:
        """Whether any answer has a negative cost."""
        return False

    def paid_by_baseline(self, y: Tensor, weight: Tensor, amounts: Tensor | None) -> Tensor:
        return self.paid(y, self.baseline(y, weight, amounts)[0], amounts)

    def metrics(self, rows: Scored, answers: Tensor) -> dict[str, float]:
        cost = weighted_mean(self.paid(rows.y, answers, rows.amounts), rows.weight)
        if not self.given:
            return {"expected_cost": cost}
        of_baseline = weighted_mean(self.paid_by_baseline(rows.y, rows.weight, rows.amounts), rows.weight)
        return saving_metrics(cost, of_baseline, has_gains=self.has_gains(rows.y, rows.amounts))

    def regret(self, rows: Scored, answers: Tensor) -> Estimate:
        """How much more the answers cost than the best single one, as a share."""
        single = self.best_single_answer(rows.y, rows.weight, rows.amounts).expand_as(rows.y)
        of_single = self.paid(rows.y, single, rows.amounts)
        paid = self.paid(rows.y, answers, rows.amounts)
        unit = weighted_mean(of_single.abs(), rows.weight) or weighted_mean(paid.abs(), rows.weight) or 1.0
        return stratified_mean((paid - of_single) / unit, rows.weight, torch.zeros_like(rows.index), rows.units())


def saving_metrics(cost: float, of_baseline: float, *, has_gains: bool) -> dict[str, float]:
    """A share of the baseline's cost means something only where nothing is a gain."""
    saved = of_baseline - cost
    share = {"savings": saved / of_baseline} if of_baseline > 0 and not has_gains else {}
    return {"expected_cost": cost, "saved": saved, **share}


def missing_costs(shown: Sequence[str], count: int) -> UserError:
    more = f" and {count - len(shown):,} more" if count > len(shown) else ""
    return UserError(
        f"model.costs leaves out {', '.join(shown)}{more}. Add {'them' if count > 1 else 'it'}, or price every "
        "mistake that is left out with --model.other_costs (in Python, other_costs=)"
    )
