"""The user's options for turning scores into decisions."""

import math
from dataclasses import dataclass
from typing import Any

from lit_cs.decisions.calibrators import Calibrator
from lit_cs.decisions.rules import Balanced, DecisionRule, LeastCost
from lit_cs.decisions.threshold import Threshold
from lit_cs.errors import require


@dataclass(kw_only=True)
class Decisions:
    """None of these changes a training step. `Classifier` says what each means, and a `Target` acts on them."""

    costs: dict[Any, dict[Any, float | str]] | None = None
    other_costs: float | None = None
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
            all(hasattr(row, "items") for row in (self.costs or {}).values()),
            "costs go by true class and then by predicted class, such as {bad: {good: 5}}",
        )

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
