"""The analysis of totals. Only the part `analysis` loads this."""

from torch import Tensor

from lit_cs._util.stats import weighted_mean
from lit_cs.analysis.segments.standing_out import Harm, excess
from lit_cs.analysis.views.base import Measure
from lit_cs.analysis.views.numbers import NumbersView
from lit_cs.batch import Scored
from lit_cs.targets import Evaluation


class TotalsView(NumbersView):
    def main_metrics(self, rows: Scored) -> list[str]:
        return [*self.priced_metrics, "tweedie_deviance", "rmse"]

    def headline_metrics(self, rows: Scored) -> list[str]:
        return [*self.priced_metrics, "deviance_explained", "rmse"]

    def _measure_of_errors(self, rows: Scored, answers: Tensor) -> Measure:
        return lambda rows: {"tweedie_deviance": weighted_mean(self.target.errors(rows, answers), rows.weight)}

    def _harm_in_errors(self, rows: Scored) -> Harm:
        deviances = self.target.errors(rows, self.answers(rows))
        return Harm("tweedie_deviance", [excess(rows.weight * deviances, rows.weight)])

    def in_practice(self, evaluation: Evaluation) -> list[str]:
        found = super().in_practice(evaluation)
        if self.target.decisions.coverage and (evaluation.rows.y == 0).any():
            found.append("A range that starts at 0 holds every 0, and so more rows than were asked for.")
        return found

    def _errors_in_words(self, evaluation: Evaluation) -> list[str]:
        outcomes = self.target.outcomes(evaluation.rows)
        if not outcomes.truth[:, 0].any():
            return super()._errors_in_words(evaluation)
        ratio = (outcomes.weight * outcomes.expected)[:, 0].sum() / (outcomes.weight * outcomes.truth)[:, 0].sum()
        return [f"The predicted total of {self.target.names[0]!r} is {ratio:.2f} times the real one."]
