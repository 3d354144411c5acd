"""report.html: one file, with no script and nothing to fetch."""

import base64
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
import yaml

from lit_cs.callbacks.report import classes, common, targets
from lit_cs.callbacks.report.boundary import boundary_picture
from lit_cs.callbacks.report.common import Plot
from lit_cs.callbacks.results import formatted
from lit_cs.data import WeightedDataModule
from lit_cs.files import write_whole
from lit_cs.tasks import PrototypeClassifier, WeightedTask
from lit_cs.tasks.classes import ClassTask

_SPLIT_NAMES = {"test": "test", "val": "validation"}


def write_report(task: WeightedTask, datamodule: WeightedDataModule, folder: Path) -> None:
    """Report on the test split, or on the validation split if there is none."""
    data = datamodule.description
    split = next((name for name in _SPLIT_NAMES if name in task.evaluations), None)
    evaluation = task.evaluations.get(split or "")
    context: dict[str, Any] = {"classes": [], "notes": []}
    if evaluation and isinstance(task, ClassTask):
        context = classes.class_tables(task, data, evaluation.rows)
    page = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    page.filters |= {"formatted": formatted, "base64": lambda content: base64.b64encode(content).decode()}
    html = page.from_string(files(__name__).joinpath("template.html").read_text(encoding="utf-8")).render(
        title=f"{type(task).__name__}, run {folder.name}",
        split=_SPLIT_NAMES.get(split or ""),
        evaluation=evaluation,
        data=data,
        plots=list(_plots(task, datamodule, folder, split)),
        config=yaml.safe_dump(task.run_config, sort_keys=False, allow_unicode=True),
        **context,
    )
    write_whole(folder / "report.html", html)


def _plots(task: WeightedTask, datamodule: WeightedDataModule, folder: Path, split: str | None) -> Iterator[Plot]:
    if isinstance(task, PrototypeClassifier) and datamodule.description.input_shape == [2]:
        picture = boundary_picture(task, datamodule)
        write_whole(folder / "boundary.png", picture)
        yield Plot(
            "Decision boundary",
            "Training rows, prototypes, and the boundary before and after training.",
            picture,
            "png",
        )
    if split and isinstance(task, ClassTask):
        yield from classes.class_plots(task, task.evaluations[split])
    elif split:
        yield from targets.target_plots(task.model, datamodule, task.evaluations[split].rows)
    if (folder / "metrics.csv").exists():
        yield from common.learning_curves(pd.read_csv(folder / "metrics.csv"))
