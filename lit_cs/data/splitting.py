"""Dividing row numbers into training, validation and test rows."""

from typing import Any, NamedTuple

import numpy as np

from lit_cs._util.strata import group_strata
from lit_cs.errors import require


class Parts(NamedTuple):
    """Ascending row numbers."""

    train: np.ndarray
    val: np.ndarray
    test: np.ndarray


def check_fractions(val_fraction: float | None, test_fraction: float) -> None:
    val_fraction = val_fraction or 0.0
    require(
        min(val_fraction, test_fraction) >= 0 and val_fraction + test_fraction < 1,
        f"val_fraction ({val_fraction}) and test_fraction ({test_fraction}) must be 0 or more, and under 1 together",
    )


def random_parts(
    strata: np.ndarray, groups: Any, val_fraction: float, test_fraction: float, rng: np.random.Generator
) -> Parts:
    """Stratified, and of whole groups if there are any."""
    if groups is None:
        return stratified(strata, val_fraction, test_fraction, rng)
    return grouped(strata, np.unique(groups, return_inverse=True)[1], val_fraction, test_fraction, rng)


def stratified(strata: np.ndarray, val_fraction: float, test_fraction: float, rng: np.random.Generator) -> Parts:
    """Keep each stratum's share. Its first row goes to training, its second to test, and its third to validation."""
    check_fractions(val_fraction, test_fraction)
    sizes = np.bincount(strata)
    test = _allotted(sizes, test_fraction, room=sizes - 1 - ((sizes >= 3) & (val_fraction > 0)))
    val = _allotted(sizes, val_fraction, room=sizes - 1 - test)
    shuffled = rng.permutation(len(strata))
    narrow = strata.astype(np.min_scalar_type(len(sizes)))  # NumPy sorts up to 16 bits in linear time
    order = shuffled[np.argsort(narrow[shuffled], kind="stable")]
    part = np.empty(len(strata), dtype=np.int8)
    part[order] = np.repeat(np.tile([0, 1, 2], len(sizes)), np.stack([sizes - val - test, val, test], 1).ravel())
    return parts_from(part)


def _allotted(sizes: np.ndarray, fraction: float, room: np.ndarray) -> np.ndarray:
    """Round by largest remainder, so that the total is exact, then give each stratum a row if it has room."""
    exact = sizes * fraction
    counts = np.floor(exact + 1e-9).astype(int)
    counts[np.argsort(counts - exact, kind="stable")[: max(0, round(exact.sum()) - counts.sum())]] += 1
    return np.minimum(np.maximum(counts, fraction > 0), np.maximum(room, 0))


def grouped(
    strata: np.ndarray, groups: np.ndarray, val_fraction: float, test_fraction: float, rng: np.random.Generator
) -> Parts:
    """Split whole groups, each stratified by the rarest stratum it holds, and keep every stratum in training."""
    part = np.zeros(groups.max() + 1, dtype=np.int8)
    _, val, test = stratified(group_strata(strata, groups), val_fraction, test_fraction, rng)
    part[val] = 1
    part[test] = 2
    for stratum in np.setdiff1d(strata, strata[part[groups] == 0]):
        part[groups[np.argmax(strata == stratum)]] = 0
    return parts_from(part[groups])


def time_ordered(
    times: np.ndarray, val_fraction: float, test_fraction: float, stands_for: np.ndarray | None = None
) -> Parts:
    """Train on the earliest rows and test on the latest. Rows of one time stay together."""
    check_fractions(val_fraction, test_fraction)
    moment = np.unique(times, return_inverse=True)[1]
    rows = np.bincount(moment, stands_for)
    earlier = (rows.cumsum() - rows)[moment]
    ends = np.round(rows.sum() * np.array([1 - val_fraction - test_fraction, 1 - test_fraction]))
    return parts_from(np.searchsorted(ends, earlier, side="right"))


def parts_from(part: np.ndarray) -> Parts:
    """From each row's 0 for training, 1 for validation or 2 for the test."""
    return Parts(*(np.flatnonzero(part == number) for number in range(3)))


def part_of_each_row(parts: Parts) -> np.ndarray:
    part = np.empty(sum(map(len, parts)), np.int8)
    for number, rows in enumerate(parts):
        part[rows] = number
    return part
