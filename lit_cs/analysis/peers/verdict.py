"""Who won, and whether luck could explain it."""

from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor

from lit_cs._util.estimates import stratified_mean
from lit_cs.analysis.luck import Interval
from lit_cs.analysis.wording import decimals, gain, name_of, spoken
from lit_cs.batch import Scored
from lit_cs.metrics.regression import BALANCED_BINS
from lit_cs.model import TrainedModel
from lit_cs.targets import Totals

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
    figure, own_values, strata = _cells(ours)
    name = name_of(figure)
    own = ours.figures[figure]
    interval = intervals.get(figure)
    ends = ""
    if interval:
        ends = f" (95% interval {spoken(figure, interval.low, interval)} to {spoken(figure, interval.high, interval)})"
    verdicts = [f"On the {split} rows, {ours.title}'s {name} is {spoken(figure, own, interval)}{ends}."]
    table = [{"model": ours.title, name: own, "share": 1.0}]
    weight = ours.rows.weight[:, None].expand_as(strata)
    units = ours.rows.units()[:, None].expand_as(strata)
    for peer in peers:
        theirs = peer.figures[figure]
        lead = gain(figure, own - theirs)
        margin = _ERRORS_IN_95 * stratified_mean(own_values - _cells(peer)[1], weight, strata, units).error
        outcome = "a tie within chance"
        if margin and abs(lead) > margin:
            outcome = f"{'worse' if lead > 0 else 'better'} by {abs(lead):,.{decimals(2 * margin)}f}"
        share = f"a share of {peer.share:.0%}" if peer.share else "no share"
        verdicts.append(f"With {peer.title} alone ({share}) it is {spoken(figure, theirs, interval)}: {outcome}.")
        gaps = {"our lead": lead, "95% from": lead - margin, "to": lead + margin}
        table.append({"model": peer.title, name: theirs, "share": peer.share, **gaps})
    return pd.DataFrame(table), verdicts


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
