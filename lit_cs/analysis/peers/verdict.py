"""Who won on the test rows, and whether luck could explain it."""

import numpy as np
import pandas as pd

from lit_cs._util.formatting import formatted
from lit_cs.batch import Scored
from lit_cs.metrics.regression import BALANCED_BINS
from lit_cs.model import TrainedModel

Entry = tuple[TrainedModel, Scored]
_DRAWS, _MOST_UNITS = 2000, 1000


def compared(ours: Entry, peers: dict[str, Entry]) -> tuple[pd.DataFrame, list[str]]:
    """A table of the deciding figure, and a sentence for each peer."""
    figure, own, strata = _row_values(*ours)
    rows, sign = ours[1], 1 if figure == "balanced accuracy" else -1
    values = np.stack([own, *(_row_values(*entry)[1] for entry in peers.values())])
    group = None if rows.group is None else rows.group.numpy()
    draws = np.mean([bootstrap(values[..., i], rows.weight.numpy(), s, group) for i, s in enumerate(strata.T)], 0)
    table, verdicts = [{"model": "this model", figure: draws[0, 0]}], []
    for name, theirs in zip(peers, draws[1:], strict=True):
        lead = sign * (draws[0] - theirs)
        low, high = np.nanquantile(lead[1:], [0.025, 0.975])
        table.append({"model": name, figure: theirs[0], "our lead": lead[0], "95% from": low, "to": high})
        ahead, behind = ("this model", name) if lead[0] >= 0 else (name, "this model")
        outcome = f"{ahead} beats {behind}" if low > 0 or high < 0 else f"this model and {name} tie within chance"
        gap, least, most = map(formatted, (lead[0], low, high) if lead[0] >= 0 else (-lead[0], -high, -low))
        verdicts.append(
            f"In {figure}, {outcome}: ours is {formatted(draws[0, 0])} against {formatted(theirs[0])}, "
            f"{'better' if lead[0] >= 0 else 'worse'} by {gap} (95% interval {least} to {most})."
        )
    return pd.DataFrame(table), verdicts


def _row_values(model: TrainedModel, rows: Scored) -> tuple[str, np.ndarray, np.ndarray]:
    """The deciding figure is the mean, over strata and targets, of the weighted means of these values."""
    answers, y = model.predictions(rows.scores, rows.amounts)["prediction"], rows.y.numpy()
    if model.target.rule is None:
        counting = y[rows.weight.numpy() > 0].astype(float)
        edges = np.linspace(counting.min(0), counting.max(0), BALANCED_BINS + 1)
        return "balanced MAE", np.abs(answers.numpy() - y), (y[:, None] >= edges[1:-1]).sum(1)
    if model.target.costs.given:
        costs = model.target.costs.incurred(rows.y, rows.amounts).gather(1, answers[:, None]).numpy()
        return "expected cost", costs, np.zeros((len(y), 1), int)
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
