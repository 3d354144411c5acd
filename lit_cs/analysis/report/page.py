"""Filling the report's template."""

import base64
from collections.abc import Iterator
from importlib.resources import files
from typing import Any

import jinja2
import pandas as pd
import yaml

from lit_cs._util.files import write_whole
from lit_cs._util.formatting import formatted
from lit_cs.analysis.findings import DetailedFindings
from lit_cs.analysis.report import common, segments, summary, worth
from lit_cs.analysis.report.boundary import boundary_picture
from lit_cs.analysis.report.plot import Plot
from lit_cs.analysis.report.thumbnails import thumbnails
from lit_cs.nn.prototypes import Prototypes

_SPLIT_NAMES = {"test": "test", "val": "validation"}


def write_report(findings: DetailedFindings) -> None:
    write_whole(findings.folder / "report.html", page_of(findings))


def page_of(findings: DetailedFindings) -> str:
    task = findings.task
    data = task.model.description
    evaluation = task.evaluations.get(findings.split or "")
    context: dict[str, Any] = {"classes": [], "sizes": [], "notes": [], "labels": None, "actions": None}
    if evaluation:
        context |= findings.view.report_tables(evaluation)
    page = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    page.filters |= {"formatted": formatted, "cell": _cell, "base64": lambda image: base64.b64encode(image).decode()}
    return page.from_string(files(__package__).joinpath("template.html").read_text(encoding="utf-8")).render(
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


def _peers(findings: DetailedFindings) -> list[str]:
    """The peers that get a column. Without a blend, the network's would repeat the model's."""
    blend = findings.task.model.blend
    names = dict.fromkeys(key.split("/")[1] for key in findings.figures if key.startswith("peer/"))
    return [name for name in names if name != "network" or (blend and blend.shares)]


def _cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    if not isinstance(value, float):
        return str(value)
    return f"{value:z,.0f}" if value.is_integer() else formatted(value)


def _plots(findings: DetailedFindings) -> Iterator[Plot]:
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
    if findings.split:
        yield from findings.view.plots(findings, findings.split, shows_rows=findings.shows_rows)
    if findings.after_training and (folder / "metrics.csv").exists():
        yield from common.learning_curves(pd.read_csv(folder / "metrics.csv"))
