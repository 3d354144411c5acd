"""results.json and the closing table."""

import json
import logging
import math
from collections.abc import Mapping
from pathlib import Path

import pandas as pd
from pytorch_lightning.utilities import rank_zero_only
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from lit_cs._util.files import write_whole
from lit_cs._util.formatting import formatted, printable
from lit_cs.analysis.findings import Findings
from lit_cs.tasks import WeightedTask

log = logging.getLogger(__name__)

_CLASSES_SHOWN = 20
_SEGMENTS_SHOWN = 25
_WIDEST = 160
"""Within the usual 80 characters, a figure's name would break across lines."""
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
    """The reported split's figures, and then its segments'."""
    task = findings.task
    evaluation = task.evaluations[findings.split or ""]
    columns = {
        "model": {name: formatted(value) for name, value in evaluation.figures.items()},
        "95% interval": {name: " to ".join(map(formatted, ends)) for name, ends in findings.intervals.items()},
        evaluation.baseline_name: {name: formatted(value) for name, value in evaluation.baseline.items()},
        "--against": {
            name: formatted(findings.figures[f"against/{name}"])
            for name in evaluation.figures
            if f"against/{name}" in findings.figures
        },
    }
    table = pd.DataFrame({title: cells for title, cells in columns.items() if cells}, index=list(evaluation.figures))
    if len(task.model.names) > _CLASSES_SHOWN:
        table = table[~table.index.str.startswith(tuple(f"{name}/" for name in _BY_CLASS))]
    table = table.add_prefix(f"{findings.split}/", axis=0)
    for name, value in added_figures(task, logged).items():
        table.loc[name, "model"] = formatted(value)
    _print(table, "")
    for remark in findings.remarks:
        log.info("%s", printable(remark))
    if "segments" in findings.tables:
        _print_segments(findings)


def _print_segments(findings: Findings) -> None:
    segments = findings.tables["segments"]
    shown = [name for name in (findings.figure_of_segments, "mean_prediction", "mean_truth") if name in segments]
    target = findings.task.model.target
    outcomes = target.outcomes(findings.task.evaluations[findings.split or ""].rows)
    if outcomes and len(target.names) > 1:
        log.info("The means below are of %s.", printable(repr(target.names[outcomes.main])))
    for column, part in segments.set_index("value").groupby("column", sort=False):
        table = part[shown].map(formatted, na_action="ignore")
        table.insert(0, "rows", part["rows"].map("{:,}".format))
        _print(table.head(_SEGMENTS_SHOWN), column)
        if len(table) > _SEGMENTS_SHOWN:
            log.info("The other %s segments go into segments.csv.", len(table) - _SEGMENTS_SHOWN)
    for sentence in findings.weak_segments or ["No segment is worse than the rest beyond chance."]:
        log.info("%s", printable(sentence))


def _print(cells: pd.DataFrame, corner: str) -> None:
    # As Text, a class named [red] is not markup.
    headers = [Column(Text(printable(title)), justify="right", overflow="fold") for title in cells]
    table = Table(Column(Text(printable(corner)), overflow="fold"), *headers, box=box.SIMPLE_HEAD)
    for name, *row in cells.fillna("").itertuples():
        table.add_row(Text(printable(name)), *row)
    Console(width=_WIDEST).print(table)
