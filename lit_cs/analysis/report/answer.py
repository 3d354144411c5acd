"""The top of the report: what the model is worth, in words and in a few pictures."""

from collections.abc import Iterator

import numpy as np

from lit_cs._util.plotting import drawing, short
from lit_cs.analysis.findings import Findings, classes_of
from lit_cs.analysis.report.common import Plot, legend, plot_of
from lit_cs.targets import Classes, Labels, Pixels

_COLUMNS_SHOWN = 12
_CAPTIONS = {
    "cases found": "Rows are reviewed in the order of predict --top. A case is a row that calls for action.",
    "money saved": "Against acting on no row, when each reviewed row is acted on. Past the peak, acting loses money.",
}
_BARS = {
    "importance": ("rise in the held-out loss", "What is lost when a column is shuffled. importance.csv has them all."),
    "relevance": ("scale, over the largest", "How much each column counts in the distance to a prototype."),
}


def sentences(findings: Findings) -> list[str]:
    if not findings.split:
        return []
    model, (rows, figures, baseline, baseline_name) = findings.task.model, findings.task.evaluations[findings.split]
    found, rarest = [], model.names[model.target.rarest] if isinstance(model.target, Classes) else ""

    def beside(key: str, words: str) -> None:
        if key in baseline:
            own, other = _amount(figures[key]), _amount(baseline[key])
            found.append(f"{words.format(own)}, against {other} for {baseline_name}.")

    if model.target.costs.given:
        beside("expected_cost", "The model's decisions cost {} a row")
        if "savings" in figures:
            change = "a saving" if figures["savings"] >= 0 else "a loss"
            found.append(f"That is {change} of {abs(figures['savings']):.1%} over the cheapest single answer.")
    elif isinstance(model.target, Classes):
        beside("balanced_accuracy", "The model's balanced accuracy is {}")
    elif isinstance(model.target, Labels):
        beside("average_precision", "Over the labels, the mean average precision is {}")
    elif isinstance(model.target, Pixels):
        if "dice" in figures:
            found.append(f"Over all pixels, the Dice score is {figures['dice']:.3f}, and the IoU {figures['iou']:.3f}.")
        found.append(model.target.of_pixel.rule.describe())
    else:
        beside("mae", "The model is off by {} on average")
        beside("balanced_mae", "With rare values counting as much as common ones, it is off by {}")
    if f"recall/{rarest}" in figures:
        count = int((rows.y == classes_of(model).rarest).sum())
        found.append(
            f"It finds {figures[f'recall/{rarest}']:.0%} of the {count:,} scored "
            f"{rarest!r} rows, and is right "
            f"{figures[f'precision/{rarest}']:.0%} of the times that it answers {rarest!r}."
        )
    return found


def _amount(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def plots(findings: Findings) -> Iterator[Plot]:
    review = findings.tables.get("review")
    for name in [] if review is None else review.columns[1:]:
        assert review is not None
        with drawing() as axes:
            (ours,) = axes.plot(review["rows reviewed"], review[name])
            (chance,) = axes.plot(review["rows reviewed"].iloc[[0, -1]], review[name].iloc[[0, -1]], ":", color="0.5")
            legend(axes, [(ours, "best rows first"), (chance, "at random")])
            axes.set(xlabel="rows reviewed", ylabel=name)
            if review[name].min() < -review[name].max() < 0:  # acting on every row would dwarf the part that pays
                axes.set_ylim(-0.5 * review[name].max(), 1.1 * review[name].max())
            plot = plot_of(axes, name.capitalize(), _CAPTIONS[name])
        yield plot
    for name, (label, caption) in _BARS.items():
        if name in findings.tables:
            shown = findings.tables[name].head(_COLUMNS_SHOWN)
            with drawing() as axes:
                axes.barh(-np.arange(len(shown)), shown[name], tick_label=[short(one) for one in shown["column"]])
                axes.set_xlabel(label)
                plot = plot_of(axes, name.capitalize(), caption)
            yield plot
