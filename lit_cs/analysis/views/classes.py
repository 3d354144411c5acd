"""The analysis of one class a row."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from lit_cs.analysis import leaks, thresholds
from lit_cs.analysis.confidence import Interval, share_interval
from lit_cs.analysis.report.plot import Plot
from lit_cs.analysis.segments.standing_out import Harm, excess_of_mistakes
from lit_cs.analysis.top import Ranking
from lit_cs.analysis.views.base import Measure, Mistakes, ProbabilityView, View, harm_in_money, measure_of_cost
from lit_cs.batch import Scored
from lit_cs.errors import note
from lit_cs.metrics.classes import SHOTS
from lit_cs.running.findings import Findings
from lit_cs.targets import Classes, Evaluation
from lit_cs.targets.base import RowLosses

_FEW_ROWS = 30
_RATE_MATTERS = 1.2
_NEED_TWO_CLASSES = ("balanced_accuracy", "g_mean", "macro_f1")


class ClassesView(ProbabilityView):
    target: Classes
    family = Classes
    costs_replace_requirements = True
    leak_test = leaks.OF_CLASSES

    @classmethod
    def of(cls, target: Classes) -> "ClassesView":  # type: ignore[override]
        if cls is not ClassesView:
            return cls(target)
        if target.costs.has_actions:
            return ActionsView(target)
        return ManyClassesView(target) if target.has_many else cls(target)

    @property
    def _positive_name(self) -> str:
        return self.target.names[self.target.positive]

    def answers(self, rows: Scored) -> Tensor:
        return self.target.answers(rows)

    # Metrics and their intervals.

    def main_metrics(self, rows: Scored) -> list[str]:
        unpriced = [] if self.thresholds() else ["balanced_accuracy"]
        return [*(self.priced_metrics or unpriced), "average_precision"]

    def metric_for_peers(self, rows: Scored) -> str:
        return "expected_cost" if self.target.costs.given else "balanced_accuracy"

    def measure_for_peers(self, rows: Scored) -> Measure:
        answers = self.answers(rows)

        def balanced_accuracy(rows: Scored) -> dict[str, float]:
            recalls = rows.y.bincount(rows.weight * (answers == rows.y)) / rows.y.bincount(rows.weight)
            return {"balanced_accuracy": float(recalls.nanmean())}

        return measure_of_cost(self.target.costs, answers) if self.target.costs.given else balanced_accuracy

    def has_only_costs(self, rows: Scored) -> bool:
        return not self.target.costs.has_gains(rows.y, rows.amounts)

    def with_one_more_miss(self, rows: Scored) -> Scored | None:
        """The typical rare row is scored like the typical other row. If none was missed, no block shows that risk."""
        positive = self.target.positive
        rare = (rows.y == positive).nonzero()[:, 0]
        others = (rows.y != positive).nonzero()[:, 0]
        if not (len(rare) and len(others)):
            return None
        alarm = self.target.log_probabilities(rows.scores)[:, positive]
        scores = rows.scores.clone()
        scores[rare[alarm[rare].median(0).indices]] = scores[others[alarm[others].median(0).indices]]
        return rows._replace(scores=scores)

    def with_one_more_case(self, rows: Scored, theirs: View, their_rows: Scored) -> Tensor | None:
        """Like models disagree on few rows. If none of those is a case, the one that flags fewer would seem better."""
        positive = self.target.positive
        disputed = ((self.answers(rows) != theirs.answers(their_rows)) & (rows.y != positive)).nonzero()[:, 0]
        if not len(disputed):
            return None
        at_stake = rows.weight * self.target.costs.incurred(torch.full_like(rows.y, positive), rows.amounts).amax(1)
        y = rows.y.clone()
        y[disputed[at_stake[disputed].median(0).indices]] = positive
        return y

    def exact_intervals(self, rows: Scored) -> dict[str, Interval]:
        """Of the positive class's recall and precision."""
        answers = self.answers(rows)
        found = {}
        for metric, classes in (("recall", rows.y), ("precision", answers)):
            chosen = classes == self.target.positive
            if interval := share_interval((answers == rows.y)[chosen].numpy(), rows.take(chosen)):
                found[f"{metric}/{self._positive_name}"] = interval
        return found

    # The user's assumptions.

    def remarks_on_priors(self, y: Tensor, weight: Tensor) -> list[str]:
        rate = float((weight * (y == self.target.positive)).mean())
        assumed = float(self.target.priors[self.target.positive])
        if not self.target.decisions.class_priors or 1 / _RATE_MATTERS < rate / assumed < _RATE_MATTERS:
            return []
        return [
            f"Of these rows, {rate:.2%} are {self._positive_name!r}. All metrics and rates are weighted to the "
            f"{assumed:.2%} of --model.class_priors. If the rows are no sample, give their own rate there."
        ]

    def weights_as_in_training(self, y: Tensor, weight: Tensor) -> Tensor:
        if not self.target.decisions.class_priors:
            return weight
        trained_shares = weight.new_tensor(self.target.data.class_priors)
        return (weight * trained_shares[y] / y.bincount(weight)[y]).nan_to_num(0.0)

    # Segments.

    def metrics_of_segment(self, rows: Scored) -> dict[str, float]:
        metrics = self.target.figures(rows)
        if len(rows.y[rows.weight > 0].unique()) < 2:
            return {name: value for name, value in metrics.items() if name not in _NEED_TWO_CLASSES}
        return metrics

    def harm(self, rows: Scored, losses: RowLosses) -> Harm:
        answers = self.answers(rows)
        mistakes = excess_of_mistakes(answers, rows.y, rows.weight)
        if not self.target.costs.given:
            return Harm("balanced_accuracy", [mistakes])
        # A few large amounts can hide in money what the count of mistakes shows clearly.
        return harm_in_money(self.target.costs, rows, answers, mistakes)

    # Importance.

    def balanced_weights(self, y: Tensor, weight: Tensor) -> Tensor:
        return (weight / y.bincount(weight)[y]).nan_to_num(0.0)

    def importance_loss(self, rows: Scored, losses: RowLosses) -> float:
        """The log loss, with the classes balanced."""
        log_priors = torch.tensor(self.target.data.class_priors).clamp(min=1e-12).log()
        each = cross_entropy(self.target.calibrator(rows.scores) - log_priors, rows.y, reduction="none").clamp(max=20)
        return float(each @ rows.weight / rows.weight.sum())

    # Tables of rows.

    def threshold_table(self, rows: Scored, weight: Tensor) -> pd.DataFrame | None:
        if len(self.target.names) > 2:
            return None
        if not self.target.knows_positive:
            note("Neither class is clearly rare. For thresholds.csv, name the one to look for with --model.positive")
            return None
        return thresholds.threshold_table(self.target, rows, weight)

    def review_curve(self, rows: Scored) -> pd.DataFrame | None:
        is_clear = self.target.costs.given or self.target.knows_positive
        return Ranking(self.target).review_curve(rows) if is_clear else None

    def mistakes(self, rows: Scored) -> Mistakes:
        summary = self.target.summary(rows)
        costs = self.target.costs.paid(rows.y, summary.answer, rows.amounts)
        return Mistakes(summary.answer != rows.y, costs, -summary.log_probability, "cost")

    # The report.

    def in_practice(self, evaluation: Evaluation) -> list[str]:
        name = self._positive_name
        metrics = evaluation.figures
        if f"recall/{name}" not in metrics:
            return []
        count = int((evaluation.rows.y == self.target.positive).sum())
        return [
            f"It finds {metrics[f'recall/{name}']:.0%} of the {count:,} {name!r} rows, and is right "
            f"{metrics[f'precision/{name}']:.0%} of the times that it answers {name!r}."
        ]

    def worries(self, rows: Scored) -> list[str]:
        count = int((rows.y == self.target.positive).sum())
        if 0 < count < _FEW_ROWS:
            return [f"Only {count} of the scored rows are {self._positive_name!r}. So few prove little."]
        return []

    def report_tables(self, evaluation: Evaluation) -> dict[str, Any]:
        from lit_cs.analysis.report.classes import class_tables

        return class_tables(self.target, evaluation.rows)

    def plots(self, findings: Findings, split: str, *, shows_rows: bool) -> Iterator[Plot]:
        from lit_cs.analysis.report.classes import class_plots

        return class_plots(self.target, findings.task.evaluations[split])


class ActionsView(ClassesView):
    """The answers are no classes, so none is right or wrong: each has its cost."""

    def exact_intervals(self, rows: Scored) -> dict[str, Interval]:
        return {}

    def harm(self, rows: Scored, losses: RowLosses) -> Harm:
        return harm_in_money(self.target.costs, rows, self.answers(rows))

    def threshold_table(self, rows: Scored, weight: Tensor) -> None:
        return None

    def mistakes(self, rows: Scored) -> Mistakes:
        """Against the action that would have been best."""
        incurred = self.target.costs.incurred(rows.y, rows.amounts)
        regret = incurred.gather(1, self.answers(rows)[:, None])[:, 0] - incurred.amin(1)
        return Mistakes(regret > 0, regret, regret, "cost")

    def in_practice(self, evaluation: Evaluation) -> list[str]:
        shares = [f"{name!r} for {evaluation.figures[f'share/{name}']:.0%}" for name in self.target.costs.answers]
        return [f"It answers {', '.join(shares)} of the rows."]

    def report_tables(self, evaluation: Evaluation) -> dict[str, Any]:
        from lit_cs.analysis.report.classes import action_table

        return {"actions": action_table(self.target, evaluation.rows)}

    def plots(self, findings: Findings, split: str, *, shows_rows: bool) -> Iterator[Plot]:
        from lit_cs.analysis.report.classes import probability_plots

        return probability_plots(self.target, findings.task.evaluations[split].rows)


class ManyClassesView(ClassesView):
    """It has each row's summary, and no scores. No one class is what the model is for."""

    def with_one_more_miss(self, rows: Scored) -> Scored | None:
        """Where each class's few rows are all right or all wrong, no block shows any risk."""
        right = (rows.summary.answer == rows.y).nonzero()[:1, 0]
        answers = rows.summary.answer.index_put((right,), (rows.y[right] + 1) % len(self.target.names))
        return rows._replace(summary=replace(rows.summary, answer=answers))

    def with_one_more_case(self, rows: Scored, theirs: View, their_rows: Scored) -> None:
        return None

    def metrics_of_segment(self, rows: Scored) -> dict[str, float]:
        """A row's rank is among the whole split's rows, and so says nothing of a segment alone."""
        metrics = super().metrics_of_segment(rows)
        return {name: value for name, value in metrics.items() if name not in ("auroc", "average_precision")}

    def review_curve(self, rows: Scored) -> None:
        return None

    def in_practice(self, evaluation: Evaluation) -> list[str]:
        metrics = evaluation.figures
        found = [f"{metrics[f'recall_{name}']:.0%} for {name}-shot" for name in SHOTS if f"recall_{name}" in metrics]
        return [f"Its mean recall is {', '.join(found)} classes."]

    def worries(self, rows: Scored) -> list[str]:
        return []

    def plots(self, findings: Findings, split: str, *, shows_rows: bool) -> Iterator[Plot]:
        from lit_cs.analysis.report.many_classes import many_class_plots

        return many_class_plots(self.target, findings.task.evaluations[split].rows)
