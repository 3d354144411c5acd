"""The report's plots for numeric targets."""

from collections.abc import Iterator

import numpy as np

from lit_cs._util.plotting import drawing, short
from lit_cs.analysis.report.common import legend, plot_of
from lit_cs.analysis.report.plot import Plot
from lit_cs.batch import Scored
from lit_cs.data import WeightedDataModule
from lit_cs.metrics.regression import binned_means
from lit_cs.model import TrainedModel

_TARGETS_SHOWN = 4
_DENSITY_BINS = 30
_POINTS_IN_SCATTER = 1000


def number_plots(
    model: TrainedModel, trained_on: WeightedDataModule | None, rows: Scored, shows_rows: bool
) -> Iterator[Plot]:
    found = model.predictions(rows.scores, rows.amounts)
    predicted = found["prediction"].numpy()
    for column, name in enumerate(model.names[:_TARGETS_SHOWN]):
        y = rows.y[:, column].double().numpy()
        label = short(name)
        if trained_on and not model.description.learns_spread:
            trained_y = trained_on.splits.train.y[:, column].double().numpy()
            yield _density_and_weight(trained_y, trained_on.train_weight.numpy(), label)
        yield _error(y, predicted[:, column], model.description.target_median[column], rows.weight.numpy(), label)
        if coverage := model.target.decisions.coverage:
            lower, upper = (found[name][:, column].numpy() for name in ("lower", "upper"))
            yield _coverage(y, lower, upper, rows.weight.numpy(), coverage, label)
        if shows_rows:
            yield _scatter(y, predicted[:, column], label)


def _density_and_weight(y: np.ndarray, weight: np.ndarray, label: str) -> Plot:
    edges, mean_weight = binned_means(y, weight, np.ones_like(y), _DENSITY_BINS)
    with drawing() as axes:
        axes.hist(y, edges.tolist(), color="0.8")
        axes.set(xlabel=label, ylabel="training rows")
        twin = axes.twinx()
        twin.plot((edges[:-1] + edges[1:]) / 2, mean_weight, "o", color="C1", markersize=4)
        twin.set_ylim(bottom=0)
        twin.set_ylabel("mean weight", color="C1")
        return plot_of(axes, "Density and weights", "How many training rows have each value, and how much they weigh.")


def _error(y: np.ndarray, predicted: np.ndarray, median: float, weight: np.ndarray, label: str) -> Plot:
    entries = []
    with drawing() as axes:
        for answer, style, name in ((predicted, "o-", "model"), (median, ".:", "always median")):
            edges, error = binned_means(y, np.abs(answer - y), weight)
            filled = ~np.isnan(error)
            entries.append((axes.plot(((edges[:-1] + edges[1:]) / 2)[filled], error[filled], style)[0], name))
        legend(axes, entries)
        axes.set(xlabel=label, ylabel="mean absolute error", ylim=(0, None))
        return plot_of(
            axes, "Error along the target", "In ten equal-width bins; balanced MAE is the mean of these points."
        )


def _coverage(
    y: np.ndarray, lower: np.ndarray, upper: np.ndarray, weight: np.ndarray, asked: float, label: str
) -> Plot:
    fifths = [rows for rows in np.array_split(np.argsort(upper - lower), 5) if weight[rows].any()]
    is_inside = (lower <= y) & (y <= upper)
    widths, shares = (
        [np.average(one[rows], weights=weight[rows]) for rows in fifths] for one in (upper - lower, is_inside)
    )
    with drawing() as axes:
        (found,) = axes.plot(widths, shares, "o-")
        legend(axes, [(found, "in the range"), (axes.axhline(asked, color="0.5", linestyle=":"), "asked for")])
        axes.set(xlabel=f"width of the range of {label}", ylabel="share of the rows", ylim=(0, 1.02))
        return plot_of(axes, "Does the range hold?", "In fifths of the rows, from the narrowest ranges to the widest.")


def _scatter(y: np.ndarray, predicted: np.ndarray, label: str) -> Plot:
    rows = np.argsort(y)[np.unique(np.linspace(0, len(y) - 1, _POINTS_IN_SCATTER).astype(int))]
    with drawing() as axes:
        axes.plot(y[rows], predicted[rows], ".", alpha=0.4, markersize=4, rasterized=True)
        axes.plot([y.min(), y.max()], [y.min(), y.max()], ":", color="0.4")
        axes.set(xlabel=label, ylabel="prediction")
        return plot_of(axes, "Prediction against truth", f"At most {_POINTS_IN_SCATTER:,} rows are shown.")
