"""Which tools of lit_cs.analysis `fit` and `test` run, and in which order."""

from pathlib import Path
from typing import Any

from jsonargparse import ArgumentParser, Namespace

from lit_cs._util.files import write_table
from lit_cs._util.outputs import contains, has_header, remove_own, require_replaceable
from lit_cs.analysis import tool
from lit_cs.analysis.terminal import print_findings
from lit_cs.data import Rows
from lit_cs.errors import UserError, require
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
        self.segments: Any = None

    @classmethod
    def add_options(cls, parser: ArgumentParser) -> None:
        parser.add_argument("--report", type=bool, default=True, help="Write report.html.")
        parser.add_argument("--intervals", type=bool, default=True, help="Give the figures 95%% intervals.")
        parser.add_argument(
            "--by", type=list[str | int] | str | None, help="Break the figures down by these columns of the table."
        )

    def _read_segments(self, split: str, rows: Rows) -> None:
        trained = self.run.task.model.description
        self.segments = tool("segments", "--by").Segments(as_list(self.config.by), self.run.data, trained, split, rows)

    def show(self, findings: Findings) -> None:
        print_findings(findings)

    def _measure(self, findings: Findings) -> None:
        findings.warnings += findings.task.cost_sensitive.warnings
        self._use(findings, "intervals", "assumptions")
        if self.segments:
            self.segments.analyse(findings)

    def _write(self, findings: Findings, *tools: str) -> None:
        # Those of an earlier analysis, in case they are now skipped.
        remove_own({findings.folder / name: is_own for name, is_own in _OUTPUTS.items()})
        if self.segments:
            write_table(findings.tables["segments"], findings.folder / "segments.csv")
        self._use(findings, "thresholds", *tools, "review", "report")

    def _use(self, findings: Findings, *tools: str) -> None:
        for name in tools:
            is_wanted = self.config.get(name, True)  # some have a flag of their name
            if is_wanted and (module := tool(name)):
                module.analyse(findings)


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
        self._measure(findings)
        if peers := tool("peers"):
            peers.analyse(findings, fit_more=self.config.peers)
        (findings.folder / "importance.csv").unlink(missing_ok=True)
        self._write(findings, "prototypes", "importance")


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
        self.other = self._load_other() if config.against else None

    def _load_other(self, **options: Any) -> WeightedTask:
        try:
            return WeightedTask.load_from_checkpoint(
                self.config.against, allow_modules=self.config.allow_modules, **options
            )
        except UserError as error:
            raise UserError(f"--against: {error}") from error

    def analyse(self, findings: Findings) -> None:
        if self.config.by:
            self._read_segments("test", self.run.data.tested)
        self._measure(findings)
        if getattr(self.run.data, "test_path", None):
            self._use(findings, "drift")
        if self.other:
            self._compare(findings, self.other)
        if self.folder:
            self._write(findings)

    def _compare(self, findings: Findings, other: WeightedTask) -> None:
        against = tool("against", "--against")
        if options := against.options_to_match(findings.task.model.target, other.model.target):
            other = self._load_other(**options)
        against.analyse(findings, other.to(self.run.trainer.strategy.root_device), list(options))


OF_COMMAND = {"fit": AnalysisOfFit, "test": AnalysisOfTest}
