"""The differences between two models' metrics on the same rows, with their paired confidence intervals."""

import math
from typing import NamedTuple

from torch import Tensor

from lit_cs.analysis.confidence import Interval, margins
from lit_cs.analysis.views.base import Measure, View
from lit_cs.batch import Scored

_ROUNDING = 1e-6


class Contender(NamedTuple):
    """One of the two models."""

    view: View
    rows: Scored
    measure: Measure
    """Gives the metrics to compare. It is called for each block of the jackknife."""


class Difference(NamedTuple):
    value: float
    margin: float
    """Half the width of the 95% interval."""

    @property
    def interval(self) -> Interval:
        return Interval(self.value - self.margin, self.value + self.margin)

    @property
    def is_beyond_chance(self) -> bool:
        return abs(self.value) > self.margin


def differences(ours: Contender, theirs: Contender) -> dict[str, Difference]:
    """Our metrics less theirs. One that rests on too few rows for an interval is left out."""

    def of_rows(**changed: Tensor) -> dict[str, float]:
        rows = ours.view.target.reweighted(ours.rows._replace(**changed))
        own = ours.measure(rows)
        others = theirs.measure(theirs.rows._replace(**changed | {"weight": rows.weight}))
        return {name: value - others[name] for name, value in own.items() if name in others and "/" not in name}

    values = of_rows()
    widths = margins(lambda weight: of_rows(weight=weight), ours.rows)
    with_a_case = ours.view.with_one_more_case(ours.rows, theirs.view, theirs.rows)
    shifted = values if with_a_case is None else of_rows(y=with_a_case)
    sizes = ours.measure(ours.rows)
    found = {}
    for name, value in values.items():
        if name in widths:
            margin = math.hypot(widths[name], 2 * (shifted.get(name, value) - value), _ROUNDING * sizes[name])
            found[name] = Difference(value, margin)
    return found
