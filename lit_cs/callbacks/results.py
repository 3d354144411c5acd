"""results.json and the closing table."""

import json
from pathlib import Path

from pytorch_lightning.utilities import rank_zero_only
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from lit_cs.files import write_whole
from lit_cs.tasks import WeightedTask


@rank_zero_only
def write_results(task: WeightedTask, folder: Path) -> None:
    assert task.description is not None
    groups = {split: evaluation.scores for split, evaluation in sorted(task.evaluations.items())}
    if "test" in task.evaluations:
        groups["baseline"] = task.evaluations["test"].baseline
    groups["data"] = task.description.figures
    results = {f"{group}/{name}": value for group, figures in groups.items() for name, value in figures.items()}
    write_whole(folder / "results.json", json.dumps(results, indent=2) + "\n")


@rank_zero_only
def print_scores(task: WeightedTask, split: str) -> None:
    _, scores, baseline = task.evaluations[split]
    headers = [
        Column("", overflow="fold"),
        *(Column(name, justify="right") for name in ("model", task.readout.baseline_name)),
    ]
    table = Table(*headers, box=box.SIMPLE_HEAD)
    for name, value in scores.items():
        # As Text, a class named [red] is not markup.
        table.add_row(
            Text(printable(f"{split}/{name}")), figure(value), figure(baseline[name]) if name in baseline else ""
        )
    Console().print(table)


def figure(value: float) -> str:
    return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e7 else f"{value:.3e}"


def printable(text: str) -> str:
    return text if text.isprintable() else repr(text)[1:-1]
