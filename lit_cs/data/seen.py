"""Which rows a model has learned from, so that neither a test nor a later run scores it on them.

A checkpoint keeps a digest of each row's inputs, never of its target, and where that row lay. They are sorted, so that
nothing links a digest to anything else in the checkpoint.
"""

import math
from collections.abc import Sequence
from typing import Any, TypedDict

import pandas as pd
import torch
from torch import Tensor

from lit_cs._util.nested import parts_of, row_count
from lit_cs.cross_fit import NO_FOLD
from lit_cs.data.rows import LazyInputs, Rows, Splits
from lit_cs.description import DataDescription

# A row's place is its fold, NO_FOLD if every member learned from it, or one of these.
VAL = -2
TEST = -3
UNKNOWN = -4

_SAMPLE_TO_READ = 512
_MOST_ROWS_TO_READ = 2**16
_MOST_VALUES_TO_READ = 2**26
_TESTED_TO_READ = 1024
_OVERLAP_MATTERS = 0.025
_VALUES_AT_ONCE = 2**22


class Seen(TypedDict):
    digest: Tensor
    place: Tensor
    equals: Tensor
    """How many training rows have this digest, up to 3. Copies count once."""
    share: float
    """Of the training rows that are listed. It is under 1 where they were too many to read again."""


def seen_in(splits: Splits, fold: Tensor | None, data: DataDescription) -> Seen:
    train = splits.train
    is_whole = _can_read_again(train)
    index = torch.arange(len(train)) if is_whole else _sample(len(train), _SAMPLE_TO_READ)
    digest = digests_of(train, data, index)
    place = torch.full_like(index, NO_FOLD) if fold is None else fold[index]
    equals = _equals(digest, None if train.group is None else train.group[index])
    parts = [(digest, place, equals)]
    numbers = [index]
    for name, rows, held_out in (("val", splits.val, VAL), ("test", splits.test, TEST)):
        if is_whole and rows and data.split and len(data.split.get(name, ())) == len(rows):
            parts.append((digests_of(rows, data), torch.full((len(rows),), held_out), torch.zeros(len(rows))))
            numbers.append(data.split[name])
    digest, place, equals = map(torch.cat, zip(*parts, strict=True))
    # Equal rows stay in the order of their source, by which a later run tells them apart.
    if data.split and len(numbers) > 1:
        order = torch.cat([data.split["train"], *numbers[1:]]).argsort(stable=True)
        digest, place, equals = digest[order], place[order], equals[order]
    return _sorted(digest, place, equals, len(index) / len(train))


def _can_read_again(rows: Rows) -> bool:
    if isinstance(rows.x, Tensor) or len(rows) <= _SAMPLE_TO_READ:
        return True
    if rows.x.digest(0):
        return True
    return len(rows) <= _MOST_ROWS_TO_READ and len(rows) * rows.x.values_per_row() <= _MOST_VALUES_TO_READ


def _sample(rows: int, size: int) -> Tensor:
    return torch.randperm(rows, generator=torch.Generator().manual_seed(0))[:size]


def _equals(digest: Tensor, group: Tensor | None) -> Tensor:
    table = pd.DataFrame({"digest": digest.numpy(), "group": range(len(digest)) if group is None else group.numpy()})
    counts = table.groupby("digest", sort=False)["group"].transform("size" if group is None else "nunique")
    return torch.tensor(counts.to_numpy()).clamp(max=3)


def _sorted(digest: Tensor, place: Tensor, equals: Tensor, share: float) -> Seen:
    order = digest.argsort(stable=True)
    return Seen(digest=digest[order], place=place[order].char(), equals=equals[order].char(), share=share)


def joined(own: Seen, earlier: Seen | None) -> Seen:
    """With the rows that only an earlier run, or an earlier part of this one, has learned from."""
    if earlier is None:
        return own
    earlier = on_cpu(earlier)
    gone = (earlier["place"] >= NO_FOLD) & ~torch.isin(earlier["digest"], own["digest"])
    return _sorted(
        torch.cat([own["digest"], earlier["digest"][gone]]),
        torch.cat([own["place"], earlier["place"][gone]]),
        torch.cat([own["equals"], earlier["equals"][gone]]),
        min(own["share"], earlier["share"]),
    )


def by_every_member(seen: Seen) -> Seen:
    """For a model with other folds, any of whose members may start from one that has learned a row."""
    return seen | {"place": seen["place"].clamp(max=NO_FOLD)}


def on_cpu(seen: Seen) -> Seen:
    return seen | {"digest": seen["digest"].cpu(), "place": seen["place"].cpu(), "equals": seen["equals"].cpu()}


def places_of(seen: Seen, digests: Tensor, *, learned_only: bool = False) -> Tensor:
    """Where each of these rows lay. Of equal rows, the first is taken for the earlier first, and so on."""
    listed = seen["place"] >= (NO_FOLD if learned_only else TEST)
    known = seen["digest"][listed]
    turn = torch.tensor(pd.Series(digests.numpy()).groupby(digests.numpy()).cumcount().to_numpy())
    found = torch.searchsorted(known, digests) + turn
    is_known = found < torch.searchsorted(known, digests, right=True)
    return seen["place"][listed].long()[found.clamp(max=len(known) - 1)].where(is_known, UNKNOWN)


def sampled_digests(rows: Rows, data: DataDescription) -> Tensor:
    return digests_of(rows, data, _sample(len(rows), _TESTED_TO_READ) if isinstance(rows.x, LazyInputs) else None)


def trained_on(seen: Seen | None, digests: Tensor, rows: int) -> str | None:
    """A warning, if more of these test rows equal a training row than chance explains. They stand for `rows`."""
    count = overlap(seen, digests, rows)
    if not (seen and count):
        return None
    about = "" if seen["share"] == 1 and rows == len(digests) else "about "
    return (
        f"{about}{count:,} of the {rows:,} test rows are rows that the model trained on, or copies of them, so the "
        "scores are too good. Test on rows that it has never seen"
    )


def overlap(seen: Seen | None, digests: Tensor, rows: int) -> int:
    """How many of `rows` the model has learned from, by a sample's digests; or 0, if chance explains the matches."""
    if seen is None:
        return 0
    seen = on_cpu(seen)
    learned = seen["place"] >= NO_FOLD
    lone_matches = int(torch.isin(digests, seen["digest"][seen["equals"] == 1]).sum())
    # Good and Turing: a new row equals one that occurred once about as often as a row has exactly one equal.
    by_chance = len(digests) * (int((seen["equals"] == 2).sum()) + 1) / int(learned.sum())
    excess = (lone_matches - by_chance) / seen["share"] / len(digests)
    if lone_matches <= 1.5 * by_chance + 4 * math.sqrt(by_chance) or excess < _OVERLAP_MATTERS:
        return 0
    matches = int(torch.isin(digests, seen["digest"][learned]).sum())
    return min(rows, round(matches / seen["share"] * rows / len(digests)))


def digests_of(rows: Rows, data: DataDescription, index: Tensor | None = None) -> Tensor:
    """One number for each of the rows, or of those that `index` numbers. Their inputs are as `data` describes."""
    index = torch.arange(len(rows)) if index is None else index
    x: Any = rows.x
    if isinstance(x, LazyInputs) and x.digest(0):
        return torch.tensor([int.from_bytes((x.digest(row) or b"")[:8], signed=True) for row in index.tolist()])
    is_plain = isinstance(x, Tensor) or x.is_fixed
    size = max(1, _VALUES_AT_ONCE // x[index[:1]].numel()) if is_plain or x.stacks else 1
    with torch.random.fork_rng(devices=[]):
        parts = [
            digests_of_values(x[part] if is_plain else _each_alike(x, part), data.derived_inputs)
            for part in index.split(size)
        ]
    digests = torch.cat(parts)
    return digests if rows.text_digest is None else digests + rows.text_digest[index]


def _each_alike(x: LazyInputs, rows: Tensor) -> Any:
    """Random transforms do the same to each of these rows."""
    found = []
    for row in rows.split(1):
        torch.default_generator.manual_seed(0)
        found.append(x[row])
    return torch.cat(found) if x.stacks else found[0]


def digests_of_values(x: Any, derived_inputs: Sequence[int] | None) -> Tensor:
    """One number for each row of a batch's raw inputs."""
    rows = row_count(x)
    parts = [part.detach().cpu().float() for part in parts_of(x)]
    values = torch.cat([part.reshape(rows, -1) for part in parts if part.numel() % rows == 0], 1)
    factors = torch.randint(2**62, values.shape[1:], generator=torch.Generator().manual_seed(0)) * 2 + 1
    factors[list(derived_inputs or ())] = 0
    return (values.view(torch.int32).long() * factors).sum(1)
