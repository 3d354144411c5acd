"""A bounded sample in which all strata share equally, and which can be drawn from rows as they pass."""

import pandas as pd
import torch
from torch import Tensor


def equal_shares(strata: Tensor, index: Tensor, size: int) -> Tensor:
    """The ascending positions of at most `size` rows. A small stratum stays whole.

    The choice follows from the rows' `index` and strata alone. So it is the same whether all rows come at once, or
    in parts whose samples are joined and sampled again.
    """
    if len(index) <= size:
        return torch.arange(len(index))
    by_lot = _lots(index).argsort(stable=True)
    order = by_lot[_lots(strata)[by_lot].argsort(stable=True)]
    counts = strata[order].unique_consecutive(return_counts=True)[1]
    turn = torch.arange(len(order)) - (counts.cumsum(0) - counts).repeat_interleave(counts)
    return order[turn.argsort(stable=True)[:size]].sort().values


def standing_for_strata(chosen: Tensor, strata: Tensor, weight: Tensor) -> Tensor:
    """Weights for the `chosen` positions, under which each of their strata weighs what it does in all rows."""
    own = strata[chosen]
    factor = strata.bincount(weight)[own] / own.bincount(weight[chosen])[own]
    return (weight[chosen] * factor).nan_to_num(0.0, posinf=0.0)


def _lots(values: Tensor) -> Tensor:
    return torch.from_numpy(pd.util.hash_array(values.numpy()).view("int64"))
