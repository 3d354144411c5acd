"""Handing a scored run to the part `analysis`, if this copy of lit_cs has it."""

import argparse
from typing import Any, Literal, Protocol

from jsonargparse import ArgumentParser, Namespace

from lit_cs import parts
from lit_cs.running.findings import Findings
from lit_cs.running.run import Run

Command = Literal["fit", "test"]


class Analysis(Protocol):
    def analyse(self, findings: Findings) -> None:
        """Add to the findings, and write files into their folder."""

    def show(self, findings: Findings) -> None:
        """Print what follows the table of metrics."""


class _NoAnalysis:
    def analyse(self, findings: Findings) -> None:
        pass

    def show(self, findings: Findings) -> None:
        pass


def add_options(parser: ArgumentParser, command: Command) -> None:
    if analysis := parts.tool("analysis"):
        analysis.OF_COMMAND[command].add_options(parser)
        return
    for name in parts.OPTIONS_OF_ANALYSIS:
        parser.add_argument(f"--{name}", type=Any, help=argparse.SUPPRESS)


def analysis_for(config: Namespace, run: Run, command: Command) -> Analysis:
    """It is made before the run, so that a mistake in its options costs none."""
    if analysis := parts.tool("analysis"):
        return analysis.OF_COMMAND[command](config, run)
    for name, is_a_request in parts.OPTIONS_OF_ANALYSIS.items():
        if is_a_request and config.get(name):
            parts.require_part("analysis", f"--{name}")
    return _NoAnalysis()
