"""The held-out rows that a checkpoint keeps, so that a threshold can be tuned again without the data."""

import torch
from torch import Tensor

from lit_cs._util.stats import heavy_row_sample
from lit_cs.batch import Scored

_MOST_ROWS = 16_384
_LEAST_ROWS = 1024
_MOST_SCORES = 2**18


def rare_rows_first(rows: Scored, strata: Tensor, boost: Tensor | None = None) -> Scored:
    """A bounded sample that is weighted to stand for all rows. The strata share it equally, so a small one stays whole.

    Within its stratum, a row is the likelier to be kept the heavier it is, and the larger its `boost`.
    """
    size = min(max(_MOST_SCORES // rows.scores.shape[1], _LEAST_ROWS), _MOST_ROWS)
    counting = rows.weight > 0
    mean_weight = strata.bincount(rows.weight) / strata.bincount(counting.double())
    importance = (rows.weight / mean_weight[strata]).clamp(min=1) * (1 if boost is None else boost)
    importance = importance.where(counting, 0.0)
    importance = (importance / strata.bincount(importance)[strata]).nan_to_num(0.0)
    chosen, scaled = heavy_row_sample(importance, size)
    sample = rows.take(chosen)
    return sample._replace(weight=(sample.weight * scaled / importance[chosen]).nan_to_num(0.0), amounts=None)


def packed(rows: Scored) -> dict[str, Tensor]:
    """Scores, targets, weights and group numbers alone, and not in the file's order: nothing by which to know a row."""
    rows = rows.take(rows.scores[:, -1].argsort(stable=True))
    found = {"scores": rows.scores.float(), "y": rows.y, "weight": rows.weight.float()}
    if rows.group is not None:
        found["group"] = rows.group.unique(return_inverse=True)[1].int()
    return found


def unpacked(saved: dict[str, Tensor]) -> Scored:
    index = torch.arange(len(saved["y"]))
    group = saved["group"].long().cpu() if "group" in saved else None
    return Scored(saved["scores"].cpu().double(), saved["y"].cpu(), saved["weight"].cpu().double(), index, group)
