"""The analysis of masks. Only the part `analysis` loads this."""

from collections.abc import Iterator

from lit_cs.analysis.report.plot import Plot
from lit_cs.analysis.views.base import ProbabilityView
from lit_cs.batch import Scored
from lit_cs.running.findings import Findings
from lit_cs.segmentation.report import overlays
from lit_cs.segmentation.target import Pixels
from lit_cs.targets import Evaluation
from lit_cs.targets.base import RowLosses


class PixelsView(ProbabilityView):
    target: Pixels
    family = Pixels
    costs_replace_requirements = True

    def main_metrics(self, rows: Scored) -> list[str]:
        return [*self.priced_metrics, "dice", "average_precision"]

    def harm(self, rows: Scored, losses: RowLosses) -> None:
        """A held-out image is kept as a sample of its pixels, which has no loss."""

    def in_practice(self, evaluation: Evaluation) -> list[str]:
        return [self.target.of_pixel.rule.describe()]

    def plots(self, findings: Findings, split: str, *, shows_rows: bool) -> Iterator[Plot]:
        return overlays(findings, split, self.target) if shows_rows else iter(())
