"""The view of any target, which needs only the methods that every `Target` has."""

from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from lit_cs._util.stats import weighted_mean
from lit_cs.analysis.confidence import Interval
from lit_cs.analysis.leaks import LeakTest
from lit_cs.analysis.report.plot import Plot
from lit_cs.analysis.segments.standing_out import Harm, excess
from lit_cs.analysis.wording import amount
from lit_cs.batch import Scored
from lit_cs.decisions.pricing import AnswerCosts
from lit_cs.decisions.threshold import Threshold
from lit_cs.metrics.directions import better_direction
from lit_cs.running.findings import Findings
from lit_cs.targets import Evaluation, Target
from lit_cs.targets.base import RowLosses

Measure = Callable[[Scored], dict[str, float]]
"""From scored rows to metrics by name."""


class Mistakes(NamedTuple):
    """Each row's values, by which the report lists the worst."""

    is_wrong: Tensor
    size: Tensor
    tie_break: Tensor
    """Among mistakes of one size, the largest comes first."""
    size_name: str


class View:
    """The analysis asks this, and never which kind the target is. Where a method returns None, a tool is skipped."""

    family: ClassVar[type] = Target
    """Models of one family can be compared by --against."""
    loss_is_comparable = False
    """Whether two models' `loss` is on one scale."""
    costs_replace_requirements = False
    """Whether new costs take the place of a saved required recall or precision."""
    priors_may_differ = True
    """Whether the model of --against may keep `class_priors` that this one lacks."""
    outcome_name = "mean"
    """What an average of the target's `outcomes` is called."""
    leak_test: ClassVar[LeakTest | None] = None

    def __init__(self, target: Target) -> None:
        self.target = target

    @classmethod
    def of(cls, target: Target) -> "View":
        return cls(target)

    def answers(self, rows: Scored) -> Tensor:
        return self.target.predictions(rows.scores, rows.amounts)["prediction"]

    # Metrics and their intervals.

    def main_metrics(self, rows: Scored) -> list[str]:
        """The metrics that a model is judged by. The deciding one comes first."""
        names = [name for name in self.target.figures(rows) if "/" not in name]
        return sorted(names, key=lambda name: better_direction(name) is None)

    def headline_metrics(self, rows: Scored) -> list[str]:
        """The report opens with the first of these that the rows have."""
        return self.main_metrics(rows)

    @property
    def priced_metrics(self) -> list[str]:
        """The metrics that lead where costs are given."""
        return ["saved"] if self.target.costs.given else []

    def metric_for_peers(self, rows: Scored) -> str | None:
        """The metric by which the model is compared with simpler ones."""
        return next(iter(self.main_metrics(rows)), None)

    def measure_for_peers(self, rows: Scored) -> Measure:
        """A function that gives at least that metric, of these rows under another y or other weights."""
        return self.target.figures

    def has_only_costs(self, rows: Scored) -> bool:
        """Whether no answer is known to be a gain, so that the cost is at least 0 and the saving at most 1."""
        return False

    def with_one_more_miss(self, rows: Scored) -> Scored | None:
        """The rows with a rare mistake that chance may have kept out of them. An interval allows for it."""
        return None

    def with_one_more_case(self, rows: Scored, theirs: "View", their_rows: Scored) -> Tensor | None:
        """The same for the difference of two models: a y with one more rare row where they disagree."""
        return None

    def exact_intervals(self, rows: Scored) -> dict[str, Interval]:
        """Intervals that do not come from the jackknife."""
        return {}

    # The user's assumptions.

    def thresholds(self) -> list[Threshold]:
        """Those in use for a required recall or precision."""
        return [self.target.rule] if isinstance(self.target.rule, Threshold) else []

    def remarks_on_priors(self, y: Tensor, weight: Tensor) -> list[str]:
        return []

    def weights_as_in_training(self, y: Tensor, weight: Tensor) -> Tensor:
        """Weights under which new rows should be spread like the training rows, however those were sampled."""
        return weight

    # Segments.

    def metrics_of_segment(self, rows: Scored) -> dict[str, float]:
        return self.target.figures(rows)

    def harm(self, rows: Scored, losses: RowLosses) -> Harm | None:
        """The metric that segments are compared by, and each row's part in making it worse."""
        names = self.main_metrics(rows)
        return Harm(names[0], [excess(rows.weight * losses(rows.scores, rows.y), rows.weight)]) if names else None

    def outcome_in_words(self, value: float) -> str:
        return amount(value)

    def scale_outcome_axis(self, axes: Any, truth: np.ndarray) -> None:
        """Widen the x axis, since one that just fits the segments' means makes a trifling gap look large."""
        low, high = axes.get_xlim()
        room = truth.std() / 4
        axes.set_xlim(min(low, max(low - room, truth.min())), high + room)

    # Importance.

    def balanced_weights(self, y: Tensor, weight: Tensor) -> Tensor | None:
        """The weights under which columns are shuffled and scored, if they are not the rows' own."""
        return None

    def importance_loss(self, rows: Scored, losses: RowLosses) -> float:
        """The loss whose rise, when a column is shuffled, is that column's importance."""
        return self.target.mean_loss(rows, losses)

    # Tables of rows.

    def threshold_table(self, rows: Scored, weight: Tensor) -> pd.DataFrame | None:
        """thresholds.csv, with the rows counted by `weight`."""
        return None

    def review_curve(self, rows: Scored) -> pd.DataFrame | None:
        """What reviewing the rows finds, best first."""
        return None

    def mistakes(self, rows: Scored) -> Mistakes | None:
        return None

    # The report. A view imports its plots where it draws them, since a run without a report needs no matplotlib.

    def in_practice(self, evaluation: Evaluation) -> list[str]:
        """Sentences that follow the summary's headline."""
        if "mae" not in evaluation.figures:
            return []
        return [f"Over all rows, it is off by {amount(evaluation.figures['mae'])} on average."]

    def worries(self, rows: Scored) -> list[str]:
        return []

    def report_tables(self, evaluation: Evaluation) -> dict[str, Any]:
        """Variables of the report's template."""
        return {}

    def plots(self, findings: Findings, split: str, *, shows_rows: bool) -> Iterator[Plot]:
        return iter(())


def measure_of_cost(costs: AnswerCosts, answers: Tensor) -> Measure:
    """The expected cost of these answers, under any y and weights."""
    return lambda rows: {"expected_cost": weighted_mean(costs.paid(rows.y, answers, rows.amounts), rows.weight)}


def harm_in_money(costs: AnswerCosts, rows: Scored, answers: Tensor, *others: Tensor) -> Harm:
    """With gains among the costs, a share of the baseline's cost means nothing."""
    paid = rows.weight * costs.paid(rows.y, answers, rows.amounts)
    of_baseline = rows.weight * costs.paid_by_baseline(rows.y, rows.weight, rows.amounts)
    if min(paid.min(), of_baseline.min()) < 0:
        return Harm("saved", [excess(paid - of_baseline, rows.weight), *others])
    return Harm("savings", [excess(paid, of_baseline), *others])


class ProbabilityView(View):
    """For the kinds whose outcomes are probabilities: classes, labels and pixels."""

    loss_is_comparable = True
    outcome_name = "rate"

    def outcome_in_words(self, value: float) -> str:
        return f"{value:.2%}"

    def scale_outcome_axis(self, axes: Any, truth: np.ndarray) -> None:
        from matplotlib.ticker import PercentFormatter

        axes.set_xlim(0, 1.05 * axes.get_xlim()[1])
        axes.xaxis.set_major_formatter(PercentFormatter(1))
