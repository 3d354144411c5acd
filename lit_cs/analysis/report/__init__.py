"""report.html: one file, with no script and nothing to fetch."""

import base64
from collections.abc import Iterator
from importlib.resources import files
from typing import Any

import jinja2
import pandas as pd
import yaml

from lit_cs._util.files import write_whole
from lit_cs._util.formatting import formatted
from lit_cs.analysis.report import classes, common, segments, summary, targets, worth
from lit_cs.analysis.report.boundary import boundary_picture
from lit_cs.analysis.report.common import Plot
from lit_cs.analysis.report.thumbnails import thumbnails
from lit_cs.multilabel import report as labels
from lit_cs.multilabel.target import Labels
from lit_cs.nn.prototypes import Prototypes
from lit_cs.running.findings import Findings
from lit_cs.segmentation.report import overlays
from lit_cs.segmentation.target import Pixels
from lit_cs.tables.blend.model import NETWORK
from lit_cs.targets import Classes, Numbers

_SPLIT_NAMES = {"test": "test", "val": "validation"}


def analyse(findings: Findings) -> None:
    write_whole(findings.folder / "report.html", page_of(findings))


def page_of(findings: Findings) -> str:
    task = findings.task
    data = task.model.description
    evaluation = task.evaluations.get(findings.split or "")
    context: dict[str, Any] = {"classes": [], "sizes": [], "notes": [], "labels": None}
    if evaluation and isinstance(task.model.target, Classes):
        context |= classes.class_tables(task.model, data, evaluation.rows)
    if evaluation and isinstance(task.model.target, Labels):
        context["labels"] = labels.label_table(task.model.target, evaluation)
    page = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    page.filters |= {"formatted": formatted, "cell": _cell, "base64": lambda image: base64.b64encode(image).decode()}
    return page.from_string(files(__name__).joinpath("template.html").read_text(encoding="utf-8")).render(
        title=f"{type(task).__name__}, {'run' if findings.after_training else 'test'} {findings.folder.resolve().name}",
        split=_SPLIT_NAMES.get(findings.split or ""),
        evaluation=evaluation,
        findings=findings,
        peers=_peers(findings),
        summary=summary.summary_of(findings),
        worries=summary.worries(findings),
        breakdowns=list(segments.breakdowns(findings)),
        data=data,
        thumbnails=thumbnails(findings),
        leading_plots=list(worth.plots(findings)),
        plots=list(_plots(findings)),
        config=yaml.safe_dump(task.run_config, sort_keys=False, allow_unicode=True),
        **context,
    )


def _peers(findings: Findings) -> list[str]:
    blend = findings.task.model.blend
    names = dict.fromkeys(key.split("/")[1] for key in findings.figures if key.startswith("peer/"))
    return [name for name in names if name != NETWORK or (blend and blend.shares)]


def _cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    return formatted(value) if isinstance(value, float) else str(value)


def _plots(findings: Findings) -> Iterator[Plot]:
    task = findings.task
    folder = findings.folder
    data = findings.data if findings.after_training else None
    if (
        findings.shows_rows
        and data
        and isinstance(task.model.network, Prototypes)
        and data.description.input_shape == [2]
    ):
        picture = boundary_picture(task.model, data)
        write_whole(folder / "boundary.png", picture)
        caption = "Training rows, prototypes, and the boundary before and after training."
        yield Plot("Decision boundary", caption, picture, "png")
    if findings.split and isinstance(task.model.target, Classes):
        yield from classes.class_plots(task.model, task.evaluations[findings.split])
    elif findings.split and isinstance(task.model.target, Numbers):
        yield from targets.target_plots(task.model, data, task.evaluations[findings.split].rows, findings.shows_rows)
    elif findings.split and isinstance(task.model.target, Labels):
        yield from labels.label_plots(labels.label_table(task.model.target, task.evaluations[findings.split]))
    elif findings.split and findings.shows_rows and isinstance(task.model.target, Pixels):
        yield from overlays(findings, findings.split, task.model.target)
    if findings.after_training and (folder / "metrics.csv").exists():
        yield from common.learning_curves(pd.read_csv(folder / "metrics.csv"))
