"""The plots that every task has."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from lit_cs._util.plotting import drawing, rendered, short
from lit_cs.analysis.report.plot import Plot

_CURVES = {
    "Learning curves": (["train/loss", "val/loss"], "The weighted loss in each epoch."),
    "Validation score": (
        ["val/dice", "val/balanced_accuracy", "val/balanced_mae"],
        "The balanced score on the validation rows.",
    ),
    "Boundary-ness": (
        ["train/boundaryness"],
        "The mean entropy of the posterior along the boundary; 1 on a Bayes boundary.",
    ),
}


def plot_of(axes: Axes, title: str, caption: str) -> Plot:
    return Plot(title, caption, rendered(axes, "svg"))


def legend(axes: Axes, entries: list[tuple[Any, str]]) -> None:
    """Labels are given outright, because matplotlib hides those it finds that start with an underscore."""
    axes.legend([handle for handle, _ in entries], [short(label) for _, label in entries], fontsize=8)


def learning_curves(history: pd.DataFrame) -> Iterator[Plot]:
    for title, (names, caption) in _CURVES.items():
        curves = {name: history[["epoch", name]].dropna() for name in names if name in history}
        if not curves:
            continue
        with drawing() as axes:
            style = ".-" if len(history) < 60 else "-"
            legend(axes, [(axes.plot(curve["epoch"], curve[name], style)[0], name) for name, curve in curves.items()])
            axes.set_xlabel("epoch")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            plot = plot_of(axes, title, caption)
        yield plot
