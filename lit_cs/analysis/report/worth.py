"""The report's first pictures: what a review finds and saves, and which columns count."""

from collections.abc import Iterator

import numpy as np

from lit_cs._util.plotting import drawing, short
from lit_cs.analysis.findings import DetailedFindings
from lit_cs.analysis.report.common import legend, plot_of
from lit_cs.analysis.report.plot import Plot

_COLUMNS_SHOWN = 12
_CAPTIONS = {
    "cases found": "The most promising rows come first. A case is a row where it pays to depart from {baseline}.",
    "money saved": "Against {baseline}, when each reviewed row gets its best other answer. Past the peak, that loses.",
}
_BARS = {
    "importance": (
        "rise in the held-out loss",
        "What the scores lose when a column is shuffled, apart from costs.",
    ),
    "relevance": ("scale, over the largest", "How much each column counts in the distance to a prototype."),
}


def plots(findings: DetailedFindings) -> Iterator[Plot]:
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
            baseline = findings.task.evaluations[findings.split or ""].baseline_name
            plot = plot_of(axes, name.capitalize(), _CAPTIONS[name].format(baseline=baseline))
        yield plot
    for name, (label, caption) in _BARS.items():
        if name in findings.tables:
            shown = findings.tables[name].head(_COLUMNS_SHOWN)
            with drawing() as axes:
                axes.barh(-np.arange(len(shown)), shown[name], tick_label=[short(one) for one in shown["column"]])
                axes.set_xlabel(label)
                plot = plot_of(axes, name.capitalize(), caption)
            yield plot
