"""Who won, and whether luck could explain it."""

import math
from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor

from lit_cs._util.estimates import Estimate, stratified_mean
from lit_cs.analysis.confidence import Interval, with_one_more_case
from lit_cs.analysis.wording import decimals, gain, name_of, spoken
from lit_cs.batch import Scored
from lit_cs.metrics.regression import BALANCED_BINS
from lit_cs.model import TrainedModel
from lit_cs.tables.totals.target import Totals
from lit_cs.targets import Classes

_ERRORS_IN_95 = 1.96


class Entry(NamedTuple):
    title: str
    share: float
    model: TrainedModel
    rows: Scored
    figures: dict[str, float]


def compared(
    ours: Entry, peers: list[Entry], split: str, intervals: dict[str, Interval]
) -> tuple[pd.DataFrame, list[str]]:
    """A table of the deciding figure, a sentence on the model, and one for each peer."""
    figure = _cells(ours)[0]
    name = name_of(figure)
    own = ours.figures[figure]
    interval = intervals.get(figure)
    ends = ""
    if interval:
        ends = f" (95% interval {spoken(figure, interval.low, interval)} to {spoken(figure, interval.high, interval)})"
    verdicts = [f"On the {split} rows, {ours.title}'s {name} is {spoken(figure, own, interval)}{ends}."]
    table = [{"model": ours.title, name: own, "share": 1.0}]
    for peer in peers:
        theirs = peer.figures[figure]
        lead = gain(figure, own - theirs)
        margin = _margin(ours, peer)
        outcome = "a tie within chance"
        if margin and abs(lead) > margin:
            outcome = f"{'worse' if lead > 0 else 'better'} by {abs(lead):,.{decimals(2 * margin)}f}"
        share = f"a share of {peer.share:.0%}" if peer.share else "no share"
        verdicts.append(f"With {peer.title} alone ({share}) it is {spoken(figure, theirs, interval)}: {outcome}.")
        gaps = {"our lead": lead, "95% from": lead - margin, "to": lead + margin}
        table.append({"model": peer.title, name: theirs, "share": peer.share, **gaps})
    return pd.DataFrame(table), verdicts


def _margin(ours: Entry, peer: Entry) -> float:
    """Half the width of the difference's 95% interval."""
    found = _difference(ours, peer, ours.rows.y)
    target = ours.model.target
    if not isinstance(target, Classes):
        return _ERRORS_IN_95 * found.error
    their_answers = peer.model.predictions(peer.rows.scores, peer.rows.amounts)["prediction"]
    unlucky = _difference(ours, peer, with_one_more_case(target, ours.rows, their_answers))
    return _ERRORS_IN_95 * math.hypot(found.error, unlucky.value - found.value)


def _difference(ours: Entry, peer: Entry, y: Tensor) -> Estimate:
    _, own, strata = _cells(ours._replace(rows=ours.rows._replace(y=y)))
    _, theirs, _ = _cells(peer._replace(rows=peer.rows._replace(y=y)))
    weight = ours.rows.weight[:, None].expand_as(strata)
    units = ours.rows.units()[:, None].expand_as(strata)
    return stratified_mean(own - theirs, weight, strata, units)


def _cells(entry: Entry) -> tuple[str, Tensor, Tensor]:
    """The deciding figure, and (rows, targets) values and strata. It is the mean of the strata's weighted means."""
    rows = entry.rows
    target = entry.model.target
    answers = entry.model.predictions(rows.scores, rows.amounts)["prediction"]
    one_stratum = torch.zeros(len(answers), 1, dtype=torch.long)
    if isinstance(target, Totals):
        return "tweedie_deviance", target.errors(rows, answers)[:, None], one_stratum
    if target.rule is None:
        low, high = rows.y[rows.weight > 0].double().aminmax(dim=0)
        bins = (BALANCED_BINS * (rows.y - low) / (high - low)).nan_to_num(0.0).clamp(0, BALANCED_BINS - 1).long()
        return "balanced_mae", (answers - rows.y).abs(), bins + BALANCED_BINS * torch.arange(len(low))
    if target.costs.given:
        return "expected_cost", target.costs.incurred(rows.y, rows.amounts).gather(1, answers[:, None]), one_stratum
    return "balanced_accuracy", (answers == rows.y)[:, None].double(), rows.y[:, None]
