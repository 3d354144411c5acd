"""results.json and the closing table."""

import json
import math
from collections.abc import Mapping
from pathlib import Path

from pytorch_lightning.utilities import rank_zero_only
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from lit_cs._util.files import write_whole
from lit_cs._util.formatting import formatted, printable
from lit_cs.analysis.findings import Findings
from lit_cs.tasks import WeightedTask

_CLASSES_SHOWN = 20
_BY_CLASS = ("recall", "precision", "average_precision", "dice", "iou")


def results_of(task: WeightedTask, logged: Mapping[str, float]) -> dict[str, float]:
    """The task's figures, and of the `logged` ones those that a subclass or a callback added."""
    groups = {split: evaluation.figures for split, evaluation in sorted(task.evaluations.items())}
    if "test" in task.evaluations:
        groups["baseline"] = task.evaluations["test"].baseline
    groups["data"] = task.model.description.figures
    results = {f"{group}/{name}": value for group, figures in groups.items() for name, value in figures.items()}
    return results | added_figures(task, logged)


def added_figures(task: WeightedTask, logged: Mapping[str, float]) -> dict[str, float]:
    # Lightning puts _epoch after a name that is logged by step too.
    names = {name + suffix for name in task.logged_names for suffix in ("", "_epoch")}
    return {name: value for name, value in logged.items() if name in names and math.isfinite(value)}


@rank_zero_only
def write_results(results: dict[str, float], folder: Path) -> None:
    write_whole(folder / "results.json", json.dumps(results, indent=2) + "\n")


@rank_zero_only
def print_figures(findings: Findings, logged: Mapping[str, float]) -> None:
    task, split = findings.task, findings.split or ""
    evaluation = task.evaluations[split]
    figures, baseline = (
        {f"{split}/{name}": value for name, value in group.items()}
        for group in (evaluation.figures, evaluation.baseline)
    )
    headers = [Column(Text(printable(name)), justify="right") for name in ("model", evaluation.baseline_name)]
    table = Table(Column("", overflow="fold"), *headers, box=box.SIMPLE_HEAD)
    by_class = tuple(f"{split}/{name}/" for name in _BY_CLASS) if len(task.model.names) > _CLASSES_SHOWN else ()
    for name, value in (figures | added_figures(task, logged)).items():
        if name.startswith(by_class):
            continue
        # As Text, a class named [red] is not markup.
        table.add_row(Text(printable(name)), formatted(value), formatted(baseline[name]) if name in baseline else "")
    Console().print(table)
