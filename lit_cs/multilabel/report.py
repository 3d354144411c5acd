"""The report's table and plots for several labels."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.ticker import LogLocator

from lit_cs._util.plotting import drawing, short
from lit_cs.analysis.report.common import legend, plot_of
from lit_cs.analysis.report.plot import Plot
from lit_cs.multilabel.target import Labels
from lit_cs.targets import Evaluation

_LABELS_IN_BARS = 20


def label_table(target: Labels, evaluation: Evaluation) -> pd.DataFrame:
    """A row for each label, rarest first."""
    rows = evaluation.rows
    weight = target.counted_cells(rows)
    table = pd.DataFrame({"label": target.names, "training rows": target.data.class_counts})
    table["scored rows"] = (rows.y == 1).sum(0).numpy()
    table["rate"] = ((weight * (rows.y == 1)).sum(0) / weight.sum(0)).numpy()
    table["mean probability"] = ((weight * target.logits(rows.scores).sigmoid()).sum(0) / weight.sum(0)).numpy()
    for metric in ("average_precision", "recall", "precision"):
        table[metric.replace("_", " ")] = [evaluation.figures.get(f"{metric}/{name}", np.nan) for name in target.names]
    return table.sort_values("training rows", kind="stable")


def label_plots(table: pd.DataFrame) -> Iterator[Plot]:
    scored = table.dropna(subset="average precision")
    if scored.empty:
        return
    shown = scored.head(_LABELS_IN_BARS)
    places = -np.arange(len(shown))
    with drawing() as axes:
        bars = axes.barh(places, shown["average precision"], tick_label=[short(name) for name in shown["label"]])
        (chance,) = axes.plot(shown["rate"], places, "|", color="black")
        legend(axes, [(bars, "model"), (chance, "guessing")])
        axes.set(xlabel="average precision", xlim=(0, 1))
        plot = plot_of(axes, "The rarest labels", "How well the rows that have each label are ranked first.")
    yield plot
    with drawing() as axes:
        axes.loglog(scored["rate"], scored["mean probability"], "o", markersize=4)
        ends = [scored["rate"].min(), scored["rate"].max()]
        axes.plot(ends, ends, ":", color="0.5")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(LogLocator(subs=(1, 3)))
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter("")
        axes.set(xlabel="rate", ylabel="mean probability")
        plot = plot_of(axes, "Calibration", "One point for each label. On the dotted line, it is right on average.")
    yield plot
