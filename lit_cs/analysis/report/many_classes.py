"""The report's plots for many classes, which need only each row's summary."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from lit_cs._util.plotting import drawing
from lit_cs.analysis.report.common import plot_of
from lit_cs.analysis.report.plot import Plot
from lit_cs.batch import Scored
from lit_cs.metrics.classes import calibration_bins, recalls_and_precisions
from lit_cs.targets import Classes

_STEPS_TO_A_DOUBLING = 2


def many_class_plots(target: Classes, rows: Scored) -> Iterator[Plot]:
    yield _recall_by_size(target, rows)
    yield _reliability(target, rows)


def _recall_by_size(target: Classes, rows: Scored) -> Plot:
    recall = recalls_and_precisions(target.answers(rows), rows.y, rows.weight, len(target.names))[0]
    classes = pd.DataFrame({"rows": target.data.class_counts, "recall": recall.numpy()}).query("rows > 0").dropna()
    means = classes.groupby(np.floor(_STEPS_TO_A_DOUBLING * np.log2(classes["rows"]))).mean()
    with drawing() as axes:
        axes.plot(means["rows"], means["recall"], ".-")
        axes.set(xlabel="training rows of the class", ylabel="mean recall", xscale="log", ylim=(0, 1.02))
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.tick_params(which="minor", labelbottom=False)
        return plot_of(axes, "Recall by the classes' size", "Each point is the mean of the classes of about that size.")


def _reliability(target: Classes, rows: Scored) -> Plot:
    mass, claimed, real = calibration_bins(target.summary(rows), rows.y, rows.weight)
    filled = mass > 0
    with drawing() as axes:
        axes.plot([0, 1], [0, 1], ":", color="0.5")
        axes.plot((claimed / mass)[filled], (real / mass)[filled], ".-")
        axes.set(xlabel="probability of the likeliest class", ylabel="share that is right")
        caption = (
            "The 15 bins of ece. On the dotted line, probabilities mean what they say; bins of few rows are noisy."
        )
        return plot_of(axes, "Calibration", caption)
