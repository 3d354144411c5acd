"""What Weights & Biases gets of the analysis."""

from dataclasses import replace
from functools import partial
from typing import Any
from uuid import UUID

import wandb

from lit_cs._util.privacy import CROWD
from lit_cs.analysis.findings import DetailedFindings
from lit_cs.analysis.report.page import page_of
from lit_cs.running.findings import Findings
from lit_cs.running.tracking import Panels

_MOST_SEGMENTS = 25
"""Of a column. More may be people."""


def panels(of_run: Findings, *, with_rows: bool) -> Panels:
    findings = DetailedFindings.of(of_run)
    if not with_rows:
        findings = aggregates(findings)

    def table(name: str) -> Any:  # a new one for each use, as a Table stays bound to its first key
        return wandb.Table(dataframe=findings.tables[name].reset_index(drop=True).map(_as_json_holds_it))

    def curve(name: str) -> Any:
        return wandb.plot.line(table("review"), "rows reviewed", name, title=name)

    shown: Panels = {name: partial(table, name) for name in findings.tables}
    if "importance" in findings.tables:
        shown["importance_bars"] = lambda: wandb.plot.bar(table("importance"), "column", "importance", "Importance")
    for name in findings.tables["review"].columns[1:] if "review" in findings.tables else ():
        shown[name.replace(" ", "_")] = partial(curve, name)
    if (findings.folder / "report.html").exists():
        shown["report"] = lambda: wandb.Html(page_of(findings), inject=False)
    return {f"analysis/{name}": value for name, value in shown.items()}


def _as_json_holds_it(cell: Any) -> Any:
    """An id may be of these types."""
    if isinstance(cell, bytes):
        return cell.hex()
    return str(cell) if isinstance(cell, UUID) else cell


def aggregates(findings: DetailedFindings) -> DetailedFindings:
    """The findings without those on a single row or on a small set of rows."""
    tables = {name: table for name, table in findings.tables.items() if name != "mistakes"}
    weak_segments = findings.weak_segments
    if (prototypes := tables.get("prototypes")) is not None:
        columns = [name for name in prototypes if not name.startswith("nearest_")]
        tables["prototypes"] = prototypes.loc[prototypes["rows"] >= CROWD, columns]
    if (segments := tables.pop("segments", None)) is not None:
        levels = segments.groupby("column")["value"].transform("size")
        is_shown = (segments["rows"] >= CROWD) & (levels <= _MOST_SEGMENTS)
        shown = set(segments.loc[is_shown, ["column", "value"]].itertuples(index=False, name=None))
        weak_segments = [segment for segment in weak_segments if (segment.column, segment.value) in shown]
        if is_shown.any():
            tables["segments"] = segments[is_shown]
    return replace(findings, tables=tables, weak_segments=weak_segments, mistakes=[], shows_rows=False)
