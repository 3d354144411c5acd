"""Who won, and whether luck could explain it."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from lit_cs.batch import Scored
from lit_cs.metrics.regression import BALANCED_BINS
from lit_cs.model import TrainedModel
from lit_cs.targets import Totals

_DRAWS = 2000
_MOST_UNITS = 1000


class Entry(NamedTuple):
    title: str
    share: float
    model: TrainedModel
    rows: Scored


def compared(ours: Entry, peers: list[Entry], split: str) -> tuple[pd.DataFrame, list[str]]:
    """A table of the deciding figure, a sentence on the model, and one for each peer."""
    figure, own, strata = _row_values(ours)
    rows = ours.rows
    sign = 1 if figure == "balanced accuracy" else -1
    values = np.stack([own, *(_row_values(peer)[1] for peer in peers)])
    group = None if rows.group is None else rows.group.numpy()
    draws = np.mean([bootstrap(values[..., i], rows.weight.numpy(), s, group) for i, s in enumerate(strata.T)], 0)
    low, high = np.nanquantile(draws[0, 1:], [0.025, 0.975])
    digits = _decimals(high - low)
    verdicts = [
        f"On the {split} rows, {ours.title}'s {figure} is {draws[0, 0]:,.{digits}f} "
        f"(95% interval {low:,.{digits}f} to {high:,.{digits}f})."
    ]
    table = [{"model": ours.title, figure: draws[0, 0], "share": 1.0}]
    for peer, theirs in zip(peers, draws[1:], strict=True):
        lead = sign * (draws[0] - theirs)
        low, high = np.nanquantile(lead[1:], [0.025, 0.975])
        outcome = "a tie within chance"
        if low > 0 or high < 0:
            outcome = f"{'worse' if low > 0 else 'better'} by {abs(lead[0]):,.{_decimals(high - low)}f}"
        score = f"{theirs[0]:,.{digits}f}"
        share = f"a share of {peer.share:.0%}" if peer.share else "no share"
        verdicts.append(f"With {peer.title} alone ({share}) it is {score}: {outcome}.")
        gaps = {"our lead": lead[0], "95% from": low, "to": high}
        table.append({"model": peer.title, figure: theirs[0], "share": peer.share, **gaps})
    return pd.DataFrame(table), verdicts


def _decimals(width: float) -> int:
    """As many as show an interval of this width in one digit, or two."""
    return max(0, math.ceil(-math.log10(width / 4))) if width > 0 else 2


def _row_values(entry: Entry) -> tuple[str, np.ndarray, np.ndarray]:
    """The deciding figure is the mean, over strata and targets, of the weighted means of these values."""
    rows = entry.rows
    target = entry.model.target
    answers = entry.model.predictions(rows.scores, rows.amounts)["prediction"]
    y = rows.y.numpy()
    one_stratum = np.zeros((len(y), 1), int)
    if isinstance(target, Totals):
        return "Tweedie deviance", target.errors(rows, answers)[:, None].numpy(), one_stratum
    if target.rule is None:
        counting = y[rows.weight.numpy() > 0].astype(float)
        edges = np.linspace(counting.min(0), counting.max(0), BALANCED_BINS + 1)
        return "balanced MAE", np.abs(answers.numpy() - y), (y[:, None] >= edges[1:-1]).sum(1)
    if target.costs.given:
        costs = target.costs.incurred(rows.y, rows.amounts).gather(1, answers[:, None]).numpy()
        return "expected cost", costs, one_stratum
    return "balanced accuracy", (answers.numpy() == y)[:, None].astype(float), y[:, None]


def bootstrap(values: np.ndarray, weight: np.ndarray, strata: np.ndarray, group: np.ndarray | None) -> np.ndarray:
    """For each model's row values: the figure, and then its value on each resample. All get the same resamples.

    Whole groups are drawn. Many rows are first pooled into units at random, which keeps the variance and saves time.
    """
    rng = np.random.default_rng(0)
    unit = np.arange(len(weight)) if group is None else np.unique(group, return_inverse=True)[1]
    unit = (rng.permutation(unit.max() + 1) % _MOST_UNITS)[unit]
    units, size = unit.max() + 1, strata.max() + 1
    counts = np.vstack([np.ones(units), rng.multinomial(units, np.full(units, 1 / units), _DRAWS)])
    total, *sums = (
        counts @ np.bincount(unit * size + strata, weight * each, units * size).reshape(units, size)
        for each in (1, *values)
    )
    return np.nansum(np.stack(sums) / np.where(total > 0, total, np.nan), 2) / np.maximum((total > 0).sum(1), 1)
