"""The analysis of several labels a row. Only the part `analysis` loads this."""

from collections.abc import Iterator
from statistics import fmean
from typing import Any

import torch

from lit_cs.analysis.report.plot import Plot
from lit_cs.analysis.segments.standing_out import Harm, excess, excess_of_mistakes
from lit_cs.analysis.views.base import Measure, ProbabilityView
from lit_cs.batch import Scored
from lit_cs.decisions.threshold import Threshold
from lit_cs.metrics.probabilities import AveragePrecision
from lit_cs.multilabel.metrics import cost_metrics, label_ranks, scored_labels
from lit_cs.multilabel.target import Labels
from lit_cs.running.findings import Findings
from lit_cs.targets import Evaluation
from lit_cs.targets.base import RowLosses


class LabelsView(ProbabilityView):
    target: Labels
    family = Labels
    priors_may_differ = False

    def main_metrics(self, rows: Scored) -> list[str]:
        return [*self.priced_metrics, "average_precision"]

    def measure_for_peers(self, rows: Scored) -> Measure:
        """The answers and the ranks are those of all rows, so they are found once."""
        target = self.target
        answers = self.answers(rows)
        ranks = label_ranks(target.logits(rows.scores))
        metric = AveragePrecision()

        def of_costs(rows: Scored) -> dict[str, float]:
            return cost_metrics(target.counted_cells(rows), answers, target.costs.incurred(rows.y, rows.amounts))

        def average_precision(rows: Scored) -> dict[str, float]:
            weight = target.counted_cells(rows)
            scored = scored_labels(rows.y, weight)
            found = [metric.of_ranks(rows.y[:, label] == 1, ranks[label], weight[:, label]) for label in scored]
            return {"average_precision": fmean(found)} if found else {}

        return of_costs if target.costs.given else average_precision

    def has_only_costs(self, rows: Scored) -> bool:
        return bool(self.target.costs.incurred(rows.y, rows.amounts).min() >= 0)

    def thresholds(self) -> list[Threshold]:
        return list(self.target.thresholds.of_label.values())

    def harm(self, rows: Scored, losses: RowLosses) -> Harm:
        answers = self.answers(rows)
        cell_weights = self.target.counted_cells(rows)
        if self.target.costs.given:
            if_no, if_yes = self.target.costs.incurred(rows.y, rows.amounts) * cell_weights
            own = torch.where(answers.bool(), if_yes, if_no)
            single = torch.where(if_yes.sum(0) < if_no.sum(0), if_yes, if_no)
            return Harm("savings", [excess(own.sum(1), single.sum(1))])
        by_label = map(excess_of_mistakes, answers.T, (rows.y == 1).long().T, cell_weights.T)
        return Harm("balanced_accuracy", [torch.stack(list(by_label)).sum(0)])

    def report_tables(self, evaluation: Evaluation) -> dict[str, Any]:
        from lit_cs.multilabel.report import label_table

        return {"labels": label_table(self.target, evaluation)}

    def plots(self, findings: Findings, split: str, *, shows_rows: bool) -> Iterator[Plot]:
        from lit_cs.multilabel.report import label_plots, label_table

        return label_plots(label_table(self.target, findings.task.evaluations[split]))
