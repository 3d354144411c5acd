"""Which tools of lit_cs.analysis a command runs, and in which order."""

from pathlib import Path

from jsonargparse import ArgumentParser, Namespace

from lit_cs.analysis import tool
from lit_cs.analysis.findings import Findings
from lit_cs.analysis.held_out import write_held_out
from lit_cs.running import Run


class AnalysisOfFit:
    """It is made before training, so that a mistake in its options costs no run."""

    @staticmethod
    def add_options(parser: ArgumentParser) -> None:
        parser.add_argument("--report", type=bool, default=True, help="Write report.html.")
        parser.add_argument("--peers", type=bool, default=True, help="With no blend, score its learners all the same.")
        parser.add_argument("--importance", type=bool, default=True, help="On a table, rank the columns; seek leaks.")

    def __init__(self, config: Namespace, run: Run) -> None:
        self.config = config
        self.run = run

    def findings(self, folder: Path) -> Findings:
        task = self.run.task
        for name in ("report.html", "importance.csv"):  # those of a resumed run, in case they are now skipped
            (folder / name).unlink(missing_ok=True)
        write_held_out(task, self.run.data, folder)
        findings = Findings(task, self.run.data, folder, doubts=list(task.cost_sensitive.checks.doubts))
        if peers := tool("peers"):
            peers.analyse(findings, fit_more=self.config.peers)
        for name in ("prototypes", "importance", "review", "report"):
            if self.config.get(name, True) and (module := tool(name)):
                module.analyse(findings)
        return findings
