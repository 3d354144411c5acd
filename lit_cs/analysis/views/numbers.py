"""The analysis of one or several numbers a row."""

from collections.abc import Iterator

import torch
from torch import Tensor

from lit_cs._util.stats import weighted_mean
from lit_cs.analysis import leaks
from lit_cs.analysis.report.plot import Plot
from lit_cs.analysis.segments.standing_out import Harm, excess
from lit_cs.analysis.views.base import Measure, Mistakes, View, harm_in_money, measure_of_cost
from lit_cs.analysis.wording import amount
from lit_cs.batch import Scored
from lit_cs.metrics.regression import BALANCED_BINS
from lit_cs.running.findings import Findings
from lit_cs.targets import Evaluation, Numbers
from lit_cs.targets.base import RowLosses


class NumbersView(View):
    target: Numbers
    family = Numbers
    leak_test = leaks.OF_NUMBERS

    def main_metrics(self, rows: Scored) -> list[str]:
        return [*self.priced_metrics, *(["mae"] if self.target.data.learns_spread else ["balanced_mae", "mae"])]

    def metric_for_peers(self, rows: Scored) -> str:
        return "expected_cost" if self.target.costs.given else self.main_metrics(rows)[0]

    def has_only_costs(self, rows: Scored) -> bool:
        return True

    def in_practice(self, evaluation: Evaluation) -> list[str]:
        found = [] if self.target.costs.given else self._errors_in_words(evaluation)
        if asked := self.target.decisions.coverage:
            metrics = evaluation.figures
            found.append(
                f"Its {100 * asked:.4g}% range holds {metrics['coverage']:.0%} of the rows, and is "
                f"{amount(metrics['width'])} wide on average."
            )
        return found

    def _errors_in_words(self, evaluation: Evaluation) -> list[str]:
        return super().in_practice(evaluation)

    def measure_for_peers(self, rows: Scored) -> Measure:
        """The answers are those of all rows, so they are found once."""
        answers = self.answers(rows)
        if self.target.costs.given:
            return measure_of_cost(self.target.costs, answers)
        return self._measure_of_errors(rows, answers)

    def _measure_of_errors(self, rows: Scored, answers: Tensor) -> Measure:
        """The bins too are those of all rows."""
        errors = (answers - rows.y).abs()
        if self.target.data.learns_spread:
            return lambda rows: {"mae": weighted_mean(errors.mean(1), rows.weight)}
        low, high = rows.y[rows.weight > 0].double().aminmax(dim=0)
        bins = (BALANCED_BINS * (rows.y - low) / (high - low)).nan_to_num(0.0).clamp(0, BALANCED_BINS - 1).long()

        def balanced_mae(rows: Scored) -> dict[str, float]:
            by_target = [
                (own_bins.bincount(rows.weight * own_errors) / own_bins.bincount(rows.weight)).nanmean()
                for own_bins, own_errors in zip(bins.T, errors.T, strict=True)
            ]
            return {"balanced_mae": float(torch.stack(by_target).mean())}

        return balanced_mae

    def harm(self, rows: Scored, losses: RowLosses) -> Harm:
        if self.target.costs.given:
            return harm_in_money(self.target.costs, rows, self.answers(rows))
        return self._harm_in_errors(rows)

    def _harm_in_errors(self, rows: Scored) -> Harm:
        """Balanced MAE will not do, as each segment has its own bins."""
        errors = (self.answers(rows) - rows.y).abs().mean(1)
        return Harm("mae", [excess(rows.weight * errors, rows.weight)])

    def importance_loss(self, rows: Scored, losses: RowLosses) -> float:
        """The absolute error, in standard deviations."""
        errors = self._standardized((self.target.calibrator(rows.scores) - rows.y).abs())
        return float(errors @ rows.weight / rows.weight.sum())

    def mistakes(self, rows: Scored) -> Mistakes:
        if self.target.costs.given:
            paid = self.target.costs.paid(rows.y, self.answers(rows), rows.amounts)
            return Mistakes(paid > 0, paid, paid, "cost")
        errors = (self.answers(rows) - rows.y).abs()
        size = errors[:, 0] if len(self.target.names) == 1 else self._standardized(errors)
        return Mistakes(size > 0, size, size, "error")

    def _standardized(self, errors: Tensor) -> Tensor:
        """Each row's mean over the targets, in their standard deviations."""
        return (errors / torch.tensor(self.target.data.target_std)).mean(1)

    def plots(self, findings: Findings, split: str, *, shows_rows: bool) -> Iterator[Plot]:
        from lit_cs.analysis.report.numbers import number_plots

        trained_on = findings.data if findings.after_training else None
        return number_plots(findings.task.model, trained_on, findings.task.evaluations[split].rows, shows_rows)
