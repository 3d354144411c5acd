"""Whether a model has already learned from the rows that a test, or a later run, holds out.

A checkpoint keeps digests of a sample of its training rows' inputs, with their folds. A test, or a run that starts from
it, looks for those among its own held-out rows.
"""

import math
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from lit_cs._util.nested import parts_of, row_count
from lit_cs.cross_fit import NO_FOLD
from lit_cs.data.rows import LazyInputs, Rows
from lit_cs.data.table.encoding import TableEncoding
from lit_cs.description import DataDescription
from lit_cs.errors import warn

if TYPE_CHECKING:
    from lit_cs.data.base import WeightedDataModule

Seen = dict[str, Tensor]
"""For each sampled row: its `digest`, the `fold` whose member never saw it, and how many `rows` it stands for; and
how many `equals` it has in the sample, itself included and its copies apart."""

_SAMPLE_IN_MEMORY = 16_384
_SAMPLE_TO_READ = 512
_TESTED_TO_READ = 1024
_OVERLAP_MATTERS = 0.025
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
    digests = _digests(rows, index, data.description)
    units = index if rows.group is None else rows.group[index].long()
    distinct, counts = torch.stack([digests, units], 1).unique(dim=0)[:, 0].unique(return_counts=True)
    equals = counts[torch.searchsorted(distinct, digests)].clamp(max=3)
    return {"digest": digests, "fold": fold.to(torch.int8), "rows": stands_for, "equals": equals.to(torch.int8)}


def sampled_digests(rows: Rows, data: DataDescription) -> Tensor:
    index = torch.arange(len(rows))
    if isinstance(rows.x, LazyInputs):
        index = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:_TESTED_TO_READ]
    return _digests(rows, index, data)


def trained_on(seen: Seen | None, digests: Tensor, rows: int) -> str | None:
    """A warning, if more of these test rows equal a training row than chance explains. They stand for `rows`."""
    if seen is None or "equals" not in seen:
        return None
    seen = {name: values.cpu() for name, values in seen.items()}
    lone_matches = int(torch.isin(digests, seen["digest"][seen["equals"] == 1]).sum())
    # Good and Turing: a new row equals one that occurred once about as often as a row has exactly one equal.
    by_chance = len(digests) * (int((seen["equals"] == 2).sum()) + 1) / len(seen["equals"])
    stands_for = float(seen["rows"].mean())
    excess = (lone_matches - by_chance) * stands_for / len(digests)
    if lone_matches <= 1.5 * by_chance + 4 * math.sqrt(by_chance) or excess < _OVERLAP_MATTERS:
        return None
    factor = stands_for * rows / len(digests)
    count = min(rows, round(int(torch.isin(digests, seen["digest"]).sum()) * factor))
    return (
        f"{'' if factor == 1 else 'about '}{count:,} of the {rows:,} test rows are rows that the model trained on, or "
        "copies of them, so the scores are too good. Test on rows that it has never seen"
    )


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
    earlier = {"equals": torch.ones_like(earlier["fold"])} | earlier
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
    if isinstance(x, Tensor):
        parts = index.split(max(1, _VALUES_AT_ONCE // x[0].numel()))
        digests = torch.cat([digests_of_values(x[part], data) for part in parts])
        return digests if rows.text_digest is None else digests + rows.text_digest[index]
    return torch.tensor([_digest(x, row, data) for row in index.tolist()])


def _digest(x: LazyInputs, row: int, data: DataDescription) -> int:
    if digest := x.digest(row):
        return int.from_bytes(digest[:8], signed=True)
    with torch.random.fork_rng(devices=[]):  # random transforms then do the same to every row
        torch.default_generator.manual_seed(0)
        return int(digests_of_values(x[torch.tensor([row])], data))


def digests_of_values(x: Any, data: DataDescription) -> Tensor:
    """One number for each row of a batch's raw inputs."""
    rows = row_count(x)
    parts = [part.detach().cpu().float() for part in parts_of(x)]
    values = torch.cat([part.reshape(rows, -1) for part in parts if part.numel() % rows == 0], 1)
    factors = torch.randint(2**62, values.shape[1:], generator=torch.Generator().manual_seed(0)) * 2 + 1
    for column, span in TableEncoding.from_dict(data.encoding).spans() if data.encoding else ():
        if column.effects or column.kind == "text":  # they depend on the other rows
            factors[span][column.effect_inputs] = 0
    return (values.view(torch.int32).long() * factors).sum(1)
