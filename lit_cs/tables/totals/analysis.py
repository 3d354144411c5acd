"""The analysis of totals. Only the part `analysis` loads this."""

from lit_cs._util.stats import weighted_mean
from lit_cs.analysis.segments.standing_out import Harm, excess
from lit_cs.analysis.views.base import Measure
from lit_cs.analysis.views.numbers import NumbersView
from lit_cs.batch import Scored
from lit_cs.targets import Evaluation
from lit_cs.targets.base import RowLosses


class TotalsView(NumbersView):
    def main_metrics(self, rows: Scored) -> list[str]:
        return ["tweedie_deviance", "rmse"]

    def measure_for_peers(self, rows: Scored) -> Measure:
        answers = self.answers(rows)
        return lambda rows: {"tweedie_deviance": weighted_mean(self.target.errors(rows, answers), rows.weight)}

    def harm(self, rows: Scored, losses: RowLosses) -> Harm:
        deviances = self.target.errors(rows, self.answers(rows))
        return Harm("tweedie_deviance", [excess(rows.weight * deviances, rows.weight)])

    def in_practice(self, evaluation: Evaluation) -> list[str]:
        outcomes = self.target.outcomes(evaluation.rows)
        if not outcomes.truth[:, 0].any():
            return super().in_practice(evaluation)
        ratio = (outcomes.weight * outcomes.expected)[:, 0].sum() / (outcomes.weight * outcomes.truth)[:, 0].sum()
        return [f"The predicted total of {self.target.names[0]!r} is {ratio:.2f} times the real one."]
