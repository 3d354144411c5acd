"""Which model won, and whether chance could explain it."""

import math
from typing import NamedTuple

import pandas as pd

from lit_cs.analysis.confidence import Interval
from lit_cs.analysis.differences import Contender, Difference, differences
from lit_cs.analysis.views.base import View
from lit_cs.analysis.wording import comparative, decimals, gain, name_of, spoken
from lit_cs.batch import Scored


class Entry(NamedTuple):
    title: str
    share: float
    view: View
    rows: Scored
    metrics: dict[str, float]

    def as_contender(self) -> Contender:
        return Contender(self.view, self.rows, self.view.measure_for_peers(self.rows))


def compared(
    ours: Entry, peers: list[Entry], metric: str, split: str, interval: Interval | None
) -> tuple[pd.DataFrame, list[str]]:
    """A table of the deciding metric, a sentence on the model, and one for each peer."""
    name = name_of(metric)
    own = ours.metrics[metric]
    ends = ""
    if interval:
        ends = f" (95% interval {spoken(metric, interval.low, interval)} to {spoken(metric, interval.high, interval)})"
    verdicts = [f"On the {split} rows, {ours.title}'s {name} is {spoken(metric, own, interval)}{ends}."]
    table = [{"model": ours.title, name: own, "share": 1.0}]
    contender = ours.as_contender()
    for peer in peers:
        theirs = peer.metrics[metric]
        difference = differences(contender, peer.as_contender()).get(metric, Difference(own - theirs, math.nan))
        outcome = "a tie within chance"
        if difference.is_beyond_chance:
            size = f"{abs(difference.value):,.{decimals(2 * difference.margin)}f}"
            outcome = f"{comparative(metric, -difference.value)} by {size}"
        share = f"a share of {peer.share:.0%}" if peer.share else "no share"
        verdicts.append(f"With {peer.title} alone ({share}) it is {spoken(metric, theirs, interval)}: {outcome}.")
        lead = gain(metric, difference.value)
        gaps = {"our lead": lead, "95% from": lead - difference.margin, "to": lead + difference.margin}
        table.append({"model": peer.title, name: theirs, "share": peer.share, **gaps})
    return pd.DataFrame(table), verdicts
