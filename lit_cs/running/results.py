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
from lit_cs.running.findings import Findings
from lit_cs.tasks import WeightedTask

log = logging.getLogger(__name__)

_CLASSES_SHOWN = 20
_WIDEST = 160
"""Within the usual 80 characters, a metric's name would break across lines."""
_BY_CLASS = ("recall", "precision", "average_precision", "dice", "iou")


def results_of(task: WeightedTask, logged: Mapping[str, float]) -> dict[str, float]:
    """The task's metrics, and of the `logged` ones those that a subclass or a callback added."""
    groups = {
        split: {**evaluation.figures, **evaluation.details} for split, evaluation in sorted(task.evaluations.items())
    }
    if "test" in task.evaluations:
        groups["baseline"] = task.evaluations["test"].baseline
    groups["data"] = task.model.description.figures
    groups["model"] = _how_it_was_decided(task)
    results = {f"{group}/{name}": value for group, metrics in groups.items() for name, value in metrics.items()}
    return results | added_metrics(task, logged)


def _how_it_was_decided(task: WeightedTask) -> dict[str, float]:
    """By which `compare` tells variants that differ in more than their training."""
    target = task.model.target
    weights = [weight for weight in target.data.class_weights if weight] or [1.0]
    return {
        "calibrated": float(bool(target.calibrator.learned if target.calibrator else target.learned)),
        "class_weight_ratio": max(weights) / min(weights),
        "one_fold_batches": float(bool(target.data.folds) and "train" in task.data.serving.one_fold_batches),
    }


def added_metrics(task: WeightedTask, logged: Mapping[str, float]) -> dict[str, float]:
    # Lightning puts _epoch after a name that is logged by step too.
    names = {name + suffix for name in task.logged_names for suffix in ("", "_epoch")}
    return {name: value for name, value in logged.items() if name in names and math.isfinite(value)}


@rank_zero_only
def write_results(results: dict[str, float], folder: Path) -> None:
    write_whole(folder / "results.json", json.dumps(results, indent=2) + "\n")


@rank_zero_only
def print_metrics(findings: Findings, logged: Mapping[str, float]) -> None:
    """The reported split's metrics, and the tools' remarks on them."""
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
    is_of_a_class = table.index.str.startswith(tuple(f"{name}/" for name in _BY_CLASS))
    if is_of_a_class.sum() > 2 * _CLASSES_SHOWN:
        table = table[~is_of_a_class]
    if len(task.model.names) == 2:  # they would repeat the classes' own recalls
        table = table[~table.index.str.contains("recall_")]
    table = table.add_prefix(f"{findings.split}/", axis=0)
    for name, value in added_metrics(task, logged).items():
        table.loc[name, "model"] = formatted(value)
    print_table(table, "")
    for remark in findings.remarks:
        log.info("%s", printable(remark))


def print_table(cells: pd.DataFrame, corner: str) -> None:
    # As Text, a class named [red] is not markup.
    headers = [Column(Text(printable(title)), justify="right", overflow="fold") for title in cells]
    table = Table(Column(Text(printable(corner)), overflow="fold"), *headers, box=box.SIMPLE_HEAD)
    for name, *row in cells.fillna("").itertuples():
        table.add_row(Text(printable(name)), *row)
    Console(width=_WIDEST).print(table)
