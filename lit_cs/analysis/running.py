"""Which tools of lit_cs.analysis `fit` and `test` run, and in which order.

A tool that needs the part `tables`, or matplotlib, is imported where it is known to be wanted.
"""

from pathlib import Path
from typing import Any

from jsonargparse import ArgumentParser, Namespace

from lit_cs._util.files import write_table
from lit_cs._util.outputs import contains, has_header, remove_own, require_replaceable
from lit_cs.analysis import assumptions, intervals, review
from lit_cs.analysis.against import comparison
from lit_cs.analysis.findings import DetailedFindings
from lit_cs.analysis.segments.breakdown import Segments
from lit_cs.analysis.terminal import print_findings
from lit_cs.data import Rows
from lit_cs.errors import UserError, require
from lit_cs.parts import missing, require_part
from lit_cs.running.findings import Findings
from lit_cs.running.held_out import source_rows
from lit_cs.running.run import Run, as_list
from lit_cs.tasks import WeightedTask

_OUTPUTS = {
    "report.html": contains(b"""content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">"""),
    "segments.csv": has_header("column", "value", "rows"),
    "thresholds.csv": has_header("threshold", "flagged", "precision", "recall", last="expected_cost"),
}


class _Analysis:
    def __init__(self, config: Namespace, run: Run) -> None:
        self.config = config
        self.run = run
        self.segments: Segments | None = None

    @classmethod
    def add_options(cls, parser: ArgumentParser) -> None:
        parser.add_argument("--report", type=bool, default=True, help="Write report.html.")
        parser.add_argument("--intervals", type=bool, default=True, help="Give the metrics 95%% intervals.")
        parser.add_argument(
            "--by", type=list[str | int] | str | None, help="Break the metrics down by these columns of the table."
        )

    def _read_segments(self, split: str, rows: Rows) -> None:
        """The columns are read at once, so that a mistake shows before training, and the file may then change."""
        require_part("tables", "--by")
        from lit_cs.analysis.segments.cutting import cuts_of

        cuts = cuts_of(as_list(self.config.by), self.run.data, self.run.task.model.description, split, rows)
        self.segments = Segments(cuts, split)

    @property
    def _has_columns(self) -> bool:
        """Whether the model's inputs are columns, and the part that reads those is present."""
        return bool(self.run.task.model.description.encoding) and not missing("tables")

    def show(self, findings: Findings) -> None:
        print_findings(DetailedFindings.of(findings))

    def _measure(self, findings: DetailedFindings) -> None:
        findings.warnings += findings.task.cost_sensitive.warnings
        if self.config.intervals:
            intervals.analyse(findings)
        assumptions.analyse(findings)
        if self.segments:
            self.segments.analyse(findings)

    def _write(self, findings: DetailedFindings) -> None:
        # Those of an earlier analysis, in case they are now skipped.
        remove_own({findings.folder / name: is_own for name, is_own in _OUTPUTS.items()})
        if self.segments:
            write_table(findings.tables["segments"], findings.folder / "segments.csv")
        review.analyse(findings)
        if self.config.report:
            from lit_cs.analysis.report.page import write_report

            write_report(findings)


class AnalysisOfFit(_Analysis):
    """It is made before training, so that a mistake in its options costs no run."""

    @classmethod
    def add_options(cls, parser: ArgumentParser) -> None:
        super().add_options(parser)
        parser.add_argument("--peers", type=bool, default=True, help="With no blend, score its learners all the same.")
        parser.add_argument("--importance", type=bool, default=True, help="On a table, rank the columns; seek leaks.")

    def __init__(self, config: Namespace, run: Run) -> None:
        super().__init__(config, run)
        if config.by and run.has_test_rows:
            self._read_segments("test", run.data.splits.test)
        elif config.by:
            require(run.data.validates and run.trainer.limit_val_batches, "--by needs test or validation rows")
            self._read_segments("val", source_rows(run.data, "val"))

    def analyse(self, findings: Findings) -> None:
        findings = DetailedFindings.of(findings)
        self._measure(findings)
        if findings.task.model.blend or (self.config.peers and self._has_columns):
            from lit_cs.analysis.peers import scoring as peers

            peers.analyse(findings, fit_more=self.config.peers)
        (findings.folder / "importance.csv").unlink(missing_ok=True)
        if self._has_columns:
            from lit_cs.analysis import importance, prototypes

            prototypes.analyse(findings)
            if self.config.importance:
                importance.analyse(findings)
        self._write(findings)


class AnalysisOfTest(_Analysis):
    @classmethod
    def add_options(cls, parser: ArgumentParser) -> None:
        super().add_options(parser)
        parser.add_argument("--against", type=str | None, help="Another checkpoint, to compare on the same rows.")

    def __init__(self, config: Namespace, run: Run) -> None:
        super().__init__(config, run)
        self.folder = Path(config.output).expanduser() if config.output else None
        if self.folder:
            is_wanted = {"report.html": config.report, "segments.csv": config.by}
            outputs = {self.folder / name: is_own for name, is_own in _OUTPUTS.items() if is_wanted.get(name, True)}
            require_replaceable(outputs, "test")
        require(not config.against or run.data.can_read_rows_again, "--against takes no stream: test each model on it")
        self.other = self._load_other() if config.against else None

    def _load_other(self, **options: Any) -> WeightedTask:
        try:
            return WeightedTask.load_from_checkpoint(
                self.config.against, allow_modules=self.config.allow_modules, **options
            )
        except UserError as error:
            raise UserError(f"--against: {error}") from error

    def analyse(self, findings: Findings) -> None:
        findings = DetailedFindings.of(findings)
        if self.config.by:
            self._read_segments("test", self.run.data.tested)
        self._measure(findings)
        if getattr(self.run.data, "test_path", None) and self._has_columns:
            from lit_cs.analysis import drift

            drift.analyse(findings)
        if self.other:
            self._compare(findings, self.other)
        if self.folder:
            self._write(findings)

    def _compare(self, findings: DetailedFindings, other: WeightedTask) -> None:
        if options := comparison.options_to_match(findings.task.model.target, other.model.target):
            other = self._load_other(**options)
        comparison.analyse(findings, other.to(self.run.trainer.strategy.root_device), list(options))


OF_COMMAND = {"fit": AnalysisOfFit, "test": AnalysisOfTest}
