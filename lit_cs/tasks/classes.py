"""The options that all tasks with classes share."""

from typing import Any

from torchmetrics import Metric

from lit_cs.decisions.options import Decisions
from lit_cs.model import Calibrator, DecisionRule
from lit_cs.tasks.base import WeightedTask


class ClassTask(WeightedTask):
    """The options that turn class scores into decisions. None of them changes a training step.

    Args:
        costs: By true class and then by answer, such as `{bad: {good: 5}}`: a number, or a formula of columns such as
            `40 - 0.05 * amount`. Predictions then minimise the expected cost. Every mistake needs one; but of two
            classes, one plain number is a ratio to the other mistake.
        other_costs: The cost of every mistake that `costs` leaves out.
        actions: The answers, where they are not the classes, such as `[approve, refer, decline]`.
        policy: What is done without a model: one answer, or a column of them. Savings are against it.
        positive: The class that is looked for. By default the rarest.
        class_priors: The classes' real shares, such as `{bad: 0.01}`, if they are not the training rows'.
        required_recall: One class and the recall it must reach, such as `{bad: 0.9}`. Its threshold is tuned on
            the validation rows.
        required_precision: The same, for precision.
        confidence: The chance with which a required recall must hold on new rows. 0 asks only that it holds on the
            validation rows.
        logit_adjustment: Without costs, subtract this multiple of the log prior from the scores.
        calibrator: From scores to probabilities. By default TemperatureAndBias, fitted on held-out rows.
        rule: A decision rule of your own. Costs then only price its decisions.
        probability_metrics: More torchmetrics metrics, by name, which get the probabilities.
    """

    def __init__(
        self,
        *,
        costs: dict[Any, dict[Any, float | str]] | None = None,
        other_costs: float | None = None,
        actions: list[str | int] | None = None,
        policy: str | int | float | bool | None = None,
        positive: str | int | float | bool | None = None,
        class_priors: dict[Any, float] | None = None,
        required_recall: dict[Any, float] | None = None,
        required_precision: dict[Any, float] | None = None,
        confidence: float = 0.9,
        logit_adjustment: float = 0.0,
        calibrator: Calibrator | None = None,
        rule: DecisionRule | None = None,
        probability_metrics: dict[str, Metric] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        decisions = Decisions(
            costs=costs,
            other_costs=other_costs,
            actions=actions,
            policy=policy,
            positive=positive,
            class_priors=class_priors,
            required_recall=required_recall,
            required_precision=required_precision,
            confidence=confidence,
            logit_adjustment=logit_adjustment,
            calibrator=calibrator,
            rule=rule,
        )
        self.target_kind.check_decisions(decisions)
        self.decisions = decisions
        self.callback_options["probability_metrics"] = probability_metrics

    @property
    def scores_are_log_odds(self) -> bool:
        """Whether undoing the class weights is all that the scores need."""
        return False

    @property
    def needs_calibrator(self) -> bool:
        return not self.scores_are_log_odds
