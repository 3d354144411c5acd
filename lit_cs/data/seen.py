"""Whether a model has already learned from the rows that a later run holds out.

A checkpoint keeps digests of a sample of its training rows' inputs, with their folds. A run that starts from it looks
for those among its own held-out rows.
"""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from lit_cs.cross_fit import NO_FOLD
from lit_cs.data.rows import LazyInputs, Rows
from lit_cs.data.table.encoding import TableEncoding
from lit_cs.description import DataDescription
from lit_cs.errors import warn

if TYPE_CHECKING:
    from lit_cs.data.base import WeightedDataModule

Seen = dict[str, Tensor]
"""For each sampled row: its `digest`, the `fold` whose member never saw it, and how many `rows` it stands for."""

_SAMPLE_IN_MEMORY = 1024
_SAMPLE_TO_READ = 256
_VALUES_AT_ONCE = 2**22
# In place of the fold whose member scores a row.
_NOT_SCORED = NO_FOLD
_SCORED_BY_ALL = -2


def seen_in(data: "WeightedDataModule") -> Seen:
    rows = data.splits.train
    size = _SAMPLE_IN_MEMORY if isinstance(rows.x, Tensor) else _SAMPLE_TO_READ
    counting = (data.train_weight > 0).nonzero()[:, 0]
    index = counting[torch.randperm(len(counting), generator=torch.Generator().manual_seed(0))[:size]]
    fold = data.cross_fit.fold[index] if data.cross_fit else torch.full_like(index, NO_FOLD)
    stands_for = torch.full((len(index),), len(counting) / len(index))
    return {"digest": _digests(rows, index, data.description), "fold": fold, "rows": stands_for}


def inherited(seen: Seen | None, earlier: DataDescription, data: "WeightedDataModule") -> Seen | None:
    """What this run's members have seen before they start, with a warning if they are to score any of it."""
    if seen is None:
        if earlier.fingerprint != data.description.fingerprint:
            warn(
                "init_from: that checkpoint is too old to say which rows it learned from, and this run's rows or "
                "split are not the same. If it learned from rows that are now held out, their scores are too good"
            )
        return None
    if earlier.folds != data.description.folds:
        seen = seen | {"fold": torch.full_like(seen["fold"], NO_FOLD)}
    if count := _scored_again(seen, data):
        warn(
            f"init_from: that model learned from about {count:,} of the rows that this run holds out, so the held-out "
            "scores, and the calibration that rests on them, are too good. Keep its rows, classes, folds and "
            "fractions, or hold out rows that it never saw"
        )
    return seen


def joined(own: Seen, earlier: Seen | None) -> Seen:
    if earlier is None:
        return own
    new = ~torch.isin(own["digest"], earlier["digest"])
    return {name: torch.cat([earlier[name], values[new]]) for name, values in own.items()}


def _scored_again(seen: Seen, data: "WeightedDataModule") -> int:
    splits = data.splits
    digests = []
    scorers = []
    for rows in filter(None, (splits.train, splits.val, splits.test)):
        digests.append(_digests(rows, torch.arange(len(rows)), data.description))
        if rows is not splits.train:
            scorers.append(torch.full((len(rows),), _SCORED_BY_ALL))
        else:
            scorers.append(data.cross_fit.fold if data.cross_fit else torch.full((len(rows),), _NOT_SCORED))
    distinct, place, copies = torch.cat(digests).unique(return_inverse=True, return_counts=True)
    scorer = torch.empty_like(distinct).scatter_(0, place, torch.cat(scorers))
    # Where inputs are few and discrete, equal ones prove nothing, and other rows match about as often by chance.
    scorer[copies > 1] = _NOT_SCORED
    by_chance = float((copies[place] > 1).double().mean()) * int((scorer != _NOT_SCORED).sum())

    found = torch.searchsorted(distinct, seen["digest"]).clamp(max=len(distinct) - 1)
    again = (distinct[found] == seen["digest"]) & (scorer[found] != _NOT_SCORED) & (scorer[found] != seen["fold"])
    count = float(seen["rows"][again].sum())
    return round(count) if count > by_chance else 0


def _digests(rows: Rows, index: Tensor, data: DataDescription) -> Tensor:
    x: Any = rows.x
    if isinstance(x, LazyInputs):
        return torch.tensor([int.from_bytes(x.digest(row)[:8], signed=True) for row in index.tolist()])
    factors = torch.randint(2**62, (x[0].numel(),), generator=torch.Generator().manual_seed(0)) * 2 + 1
    for column, span in TableEncoding.from_dict(data.encoding).spans() if data.encoding else ():
        if column.effects:  # they depend on the other rows
            factors[span][column.effect_inputs] = 0
    parts = index.split(max(1, _VALUES_AT_ONCE // len(factors)))
    bits = (x[part].float().reshape(len(part), -1).contiguous().view(torch.int32) for part in parts)
    return torch.cat([(values.long() * factors).sum(1) for values in bits])
