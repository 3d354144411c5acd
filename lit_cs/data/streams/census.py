"""From a first pass, or from the user's class counts, to the rows that stand for a stream's targets."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from lit_cs._util.class_names import by_class_number
from lit_cs.data.streams.first_pass import FirstPass
from lit_cs.errors import listed, note, require, warn
from lit_cs.targets import Target

ClassCounts = Mapping[Any, float] | Sequence[float]

_FAR_FEWER = 0.1
_CHANGES_TO_TELL = 20
_RATIO_MATTERS = 2
_BEYOND_CHANCE = 6
"""In standard errors."""


def names_in(counts: ClassCounts, labels: np.ndarray) -> list[str]:
    if not isinstance(counts, Mapping):
        return [str(number) for number in range(len(counts))]
    if labels.dtype.kind not in "UO" and all(str(key).isdecimal() for key in counts):  # JSON's keys are text
        return [str(number) for number in range(max(map(int, counts)) + 1)]
    return [str(name) for name in counts]


def census_of(found: FirstPass, target: type[Target], names: list[str], given: ClassCounts | None) -> dict[str, Any]:
    """Plain values, which a checkpoint keeps, so that a resumed run has the same weights."""
    y = target.read(found.targets.labels, names, "the first pass over train")
    weight = torch.from_numpy(found.targets.weight)
    stands_for = torch.from_numpy(found.targets.stands_for)
    if target.numeric:
        order = y[:, 0].argsort(stable=True)
        y, weight, stands_for = y[order], weight[order], stands_for[order]
    else:
        counts = y.bincount(stands_for, len(names))
        _warn_if_sorted(found, counts)
        weight = (y.bincount(weight * stands_for, len(names)) / counts).nan_to_num(float(weight.mean()))
        counts = counts if given is None else _checked_counts(given, names, counts, is_complete=found.is_complete)
        y = counts.nonzero()[:, 0]
        weight = weight[y]
        stands_for = counts[y]
    if not found.is_complete and given is None:
        advice = "" if target.numeric else ". For the exact ones, give class_counts"
        note(f"The stream is long, and its first {found.rows:,} rows give the weights{advice}")
    about = {"rows_read": found.rows, "is_complete": found.is_complete, "labels_checksum": found.labels_checksum}
    return {"y": y, "weight": weight, "stands_for": stands_for} | about


def _checked_counts(given: ClassCounts, names: list[str], met: torch.Tensor, *, is_complete: bool) -> torch.Tensor:
    if isinstance(given, Mapping):
        keyed = {int(key) if isinstance(key, np.integer) else key: count for key, count in given.items()}
        are_positions = all(isinstance(key, int) and 0 <= key < len(names) for key in keyed)
        numbered = keyed if are_positions else by_class_number(keyed, names, "class_counts")
        given = [numbered.get(number, 0) for number in range(len(names))]
    counts = torch.tensor([float(count) for count in given], dtype=torch.float64)
    require(len(counts) == len(names), f"class_counts has {len(counts):,} counts for {len(names):,} classes")
    require((counts.isfinite() & (counts >= 0)).all(), "class_counts are numbers of rows, 0 or more")
    uncounted = [
        name for name, count, rows in zip(names, counts.tolist(), met.tolist(), strict=True) if rows and not count
    ]
    require(not uncounted, f"the stream has the class {listed(uncounted)}, and class_counts has no rows of it")
    _compare_shares(counts, met, names, is_complete=is_complete)
    return counts


def _compare_shares(given: torch.Tensor, met: torch.Tensor, names: list[str], *, is_complete: bool) -> None:
    expected = given * met.sum() / given.sum()
    errors = ((met - expected).abs() / (met + expected).sqrt()).nan_to_num(0.0)
    errors *= met.maximum(expected) > _RATIO_MATTERS * met.minimum(expected)
    worst = int(errors.argmax())
    if errors[worst] < _BEYOND_CHANCE:
        return
    finding = (
        f"class {names[worst]!r} has {met[worst]:,.0f} of the {met.sum():,.0f} rows that the first pass read, and by "
        f"class_counts it would have {expected[worst]:,.0f}"
    )
    require(not is_complete, f"{finding}. That is the whole train stream: mend class_counts, or leave them out")
    warn(f"{finding}. Either the counts are wrong, or the train stream is sorted: shuffle its shards and its rows")


def _warn_if_sorted(found: FirstPass, counts: torch.Tensor) -> None:
    by_chance = found.rows * float(1 - (counts / counts.sum()).square().sum())
    if by_chance > _CHANGES_TO_TELL and found.changes < _FAR_FEWER * by_chance:
        warn(
            "the train stream comes sorted by class, so a batch holds one class alone. Shuffle its shards and its rows"
        )
