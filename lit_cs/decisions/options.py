"""The user's options for turning scores into decisions."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from lit_cs._util.class_names import matching
from lit_cs.decisions.calibrators import Calibrator
from lit_cs.decisions.formulas import costs_in
from lit_cs.decisions.rules import Balanced, DecisionRule, LeastCost
from lit_cs.decisions.threshold import Threshold
from lit_cs.errors import listed, require

OF_CLASSES = ("costs", "other_costs", "required_recall", "required_precision", "confidence", "logit_adjustment")
"""The options that classes, labels and pixels all take."""
OF_NUMBERS = ("costs", "other_costs", "policy", "coverage")


@dataclass(kw_only=True)
class Decisions:
    """`Classifier` or `Regressor` says what each means, and a `Target` acts on them."""

    costs: dict[Any, Any] | None = None
    other_costs: float | None = None
    actions: list[str | int] | None = None
    policy: str | int | float | bool | None = None
    positive: str | int | float | bool | None = None
    coverage: float | None = None
    class_priors: dict[Any, float] | None = None
    required_recall: dict[Any, float] | None = None
    required_precision: dict[Any, float] | None = None
    confidence: float = 0.9
    logit_adjustment: float = 0.0
    calibrator: Calibrator | None = None
    rule: DecisionRule | None = None

    def __post_init__(self) -> None:
        require(0 <= self.confidence < 1, f"confidence must be at least 0 and under 1, got {self.confidence}")
        require(
            self.other_costs is None or math.isfinite(self.other_costs),
            f"other_costs must be finite, got {self.other_costs}",
        )
        require(
            self.coverage is None or 0 < self.coverage < 1,
            f"coverage is a share above 0 and under 1, such as 0.8; got {self.coverage}",
        )
        if self.actions:
            are_names = not isinstance(self.actions, str) and not any(isinstance(one, bool) for one in self.actions)
            require(are_names, "actions is a list of names, such as [approve, refer]. Put yes and no in quotes")
            require(
                2 <= len(set(self.answers([]))) == len(self.actions),
                f"actions needs two or more, each of them once; got {listed(self.actions)}",
            )

    def require_only(self, allowed: Collection[str], kind: str) -> None:
        given = [
            name for name, value in vars(self).items() if name not in allowed and value != getattr(Decisions, name)
        ]
        require(not given, f"{listed(given)} is not for a target of the kind {kind}")

    def require_costs_by_class(self) -> None:
        require(
            all(hasattr(row, "items") for row in (self.costs or {}).values()),
            "costs go by true class and then by predicted class, such as {bad: {good: 5}}",
        )

    def answers(self, class_names: Sequence[str]) -> list[str]:
        return [str(name) for name in self.actions or class_names]

    def policy_column(self, class_names: Sequence[str]) -> str | None:
        """A policy that is no answer, nor a number, names a column of those."""
        is_a_column = isinstance(self.policy, str) and not matching(self.policy, self.answers(class_names))
        is_a_number = not class_names and re.fullmatch(
            r"[-+]?[\d.]*\d(e[-+]?\d+)?", str(self.policy)
        )  # a flag's is text
        return str(self.policy) if is_a_column and not is_a_number else None

    @property
    def is_priced(self) -> bool:
        """Whether there are costs or a coverage, which may rest on more than the network's scores."""
        return bool(self.costs or self.coverage)

    @property
    def on_columns(self) -> set[Any]:
        """What the columns that are read for these options depend on."""
        words = {cost for cost in (*costs_in(self.costs), self.policy) if isinstance(cost, str)}
        return words | ({(self.policy, *self.answers([]))} if isinstance(self.policy, str) else set())

    @property
    def rule_learns(self) -> bool:
        """Whether the decisions are tuned on held-out rows."""
        return self.rule.learns if self.rule else bool(self.requirements())

    def threshold(self) -> Threshold | None:
        for metric, name, level in self.requirements():
            return Threshold(metric, name, level, self.logit_adjustment, self.confidence)
        return None

    def rule_for_classes(self) -> DecisionRule:
        if self.rule:
            return self.rule
        if self.costs:
            return LeastCost()
        return self.threshold() or Balanced(self.logit_adjustment)

    def requirements(self) -> list[tuple[str, Any, float]]:
        """Each required metric, "recall" or "precision", with its class and its level."""
        given = {"recall": self.required_recall, "precision": self.required_precision}
        return [(metric, name, level) for metric, levels in given.items() for name, level in (levels or {}).items()]
