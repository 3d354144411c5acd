"""The report's charts and table for each column of --by."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from lit_cs._util.plotting import drawing, short
from lit_cs.analysis.findings import DetailedFindings
from lit_cs.analysis.report.common import plot_of
from lit_cs.analysis.report.plot import Plot
from lit_cs.analysis.wording import name_of, spoken

_SEGMENTS_DRAWN = 25
_FLAGS = ["is_worse", "is_biased"]
_STANDS_OUT = "#d55e00"


class Breakdown(NamedTuple):
    column: str
    plots: list[Plot]
    table: pd.DataFrame


def breakdowns(findings: DetailedFindings) -> Iterator[Breakdown]:
    if "segments" not in findings.tables:
        return
    for column, segments in findings.tables["segments"].groupby("column", sort=False):
        drawn = _most_telling(segments)
        plots = []
        if findings.metric_of_segments in segments:
            plots.append(_metric_bars(findings, drawn, column))
        if "mean_truth" in segments:
            plots.append(_means(findings, drawn, column))
        table = segments.drop(columns=["column", *_FLAGS], errors="ignore")
        if len(findings.task.model.names) > 2:
            table = table[[name for name in table if "/" not in name]]
        yield Breakdown(column, plots, table)


def _most_telling(segments: pd.DataFrame) -> pd.DataFrame:
    """Those that stand out and then the largest, in their own order."""
    ranked = segments.assign(stands_out=segments.filter(_FLAGS).any(axis=1))
    return ranked.sort_values(["stands_out", "rows"], ascending=False).head(_SEGMENTS_DRAWN).sort_index()


def _height(segments: pd.DataFrame) -> float:
    return 1.1 + 0.26 * len(segments)


def _places(axes: Axes, segments: pd.DataFrame) -> np.ndarray:
    places = np.arange(len(segments))
    axes.set_yticks(places, [f"{short(name)} ({rows:,})" for name, rows in segments[["value", "rows"]].values])
    axes.set_ylim(len(places) - 0.5, -0.5)
    return places


def _metric_bars(findings: DetailedFindings, segments: pd.DataFrame, column: str) -> Plot:
    metric = findings.metric_of_segments or ""
    values = segments[metric]
    with drawing(height=_height(segments)) as axes:
        # A small segment may lose many times its cost, which would flatten the others.
        lengths = values.clip(lower=-1 if metric == "savings" else None).fillna(0)
        bars = axes.barh(_places(axes, segments), lengths, color=np.where(segments["is_worse"], _STANDS_OUT, "C0"))
        axes.bar_label(bars, ["" if np.isnan(one) else spoken(metric, one) for one in values], padding=3, fontsize=8)
        overall = findings.task.evaluations[findings.split or ""].figures.get(metric, np.nan)
        axes.axvline(overall, color="0.3", linestyle=":", linewidth=1, zorder=0)
        axes.margins(x=0.18)
        axes.set_xlabel(name_of(metric))
        caption = "Orange is worse than the rest, beyond chance. The dotted line is all rows. Rows are in brackets."
        if metric == "savings":
            axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        if metric in ("savings", "saved") and findings.view.target.decisions.policy is None:
            caption += " Each saving is against its own segment's cheapest single answer."
        return plot_of(axes, f"The {name_of(metric)} by {column}", caption)


def _means(findings: DetailedFindings, segments: pd.DataFrame, column: str) -> Plot:
    target = findings.task.model.target
    outcomes = target.outcomes(findings.task.evaluations[findings.split or ""].rows)
    assert outcomes is not None
    what = findings.view.outcome_name
    with drawing(height=_height(segments)) as axes:
        places = _places(axes, segments)
        colours = np.where(segments["is_biased"], _STANDS_OUT, "0.75")
        axes.hlines(places, segments["mean_prediction"], segments["mean_truth"], colours.tolist(), linewidth=2.5)
        axes.plot(segments["mean_prediction"], places, "o", color="C0", markerfacecolor="white", label="predicted")
        axes.plot(segments["mean_truth"], places, "o", color="black", markersize=4, label="real")
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, fontsize=8, borderaxespad=0)
        axes.set_xlabel(f"{what} of {short(target.names[outcomes.main])}")
        findings.view.scale_outcome_axis(axes, outcomes.truth[:, outcomes.main].numpy())
        return plot_of(axes, f"Predicted and real {what} by {column}", "An orange gap is beyond chance.")
