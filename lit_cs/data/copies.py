"""Copies of a row, which must share a split and a fold: a model would otherwise be scored on rows that it has seen."""

import logging
import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from lit_cs.data.grouping import linked
from lit_cs.errors import note, warn

log = logging.getLogger(__name__)

_MATTERS = 0.05
"""The share of a class's rows from which copies may sway the scores."""
_SOME_BY_CHANCE = 0.02
_CROWD_SHARE = 0.05
_CROWD_ROWS = 20
_ROWS_TO_COUNT_LEVELS = 4096
_TELLING_COLUMNS = 4
_ROWS_IN_CACHE = 2**15
_ODD = np.uint64(0x9E3779B97F4A7C15)


def copies_among_rows(columns: Sequence[np.ndarray], strata: np.ndarray, name: str) -> np.ndarray | None:
    """A group number for each row, the same for rows with equal columns; or None if chance explains those.

    A few discrete columns make equal rows natural. New rows will equal them too, so they need no protection.
    """
    groups = _beyond_chance(columns, strata)
    return None if groups is None else _told(groups, strata, f"rows of {name} have the same features as an earlier row")


def with_copies(groups: np.ndarray | None, copies: np.ndarray | None, strata: np.ndarray) -> np.ndarray | None:
    """The groups, joined where they share copies. A stray one is not worth joining two hospitals for."""
    if groups is None or copies is None:
        return copies if groups is None else groups
    return linked(groups, copies, "copies") if _matter(_are_parted(copies, groups), strata) else groups


def _are_parted(copies: np.ndarray, units: np.ndarray) -> np.ndarray:
    return units != pd.Series(units).groupby(copies).transform("first").to_numpy()


def warn_of_parted_copies(columns: Sequence[np.ndarray], strata: np.ndarray, times: np.ndarray) -> None:
    """Where each row's time decides the split."""
    groups = _beyond_chance(columns, strata)
    if groups is None:
        return
    is_parted = _are_parted(groups, times)
    if _matter(is_parted, strata):
        warn(
            f"{is_parted.sum():,} of the {len(groups):,} rows have the same features as a row of another time, which "
            "decides the split. If they are copies, remove them, or the scores and any promise are too good"
        )


def _beyond_chance(columns: Sequence[np.ndarray], strata: np.ndarray) -> np.ndarray | None:
    if _all_differ(columns):
        return None
    groups = _groups(_digests(columns))
    if not _count(groups):
        return None
    # Shuffling one column parts true copies, and leaves about as many rows that are equal by chance.
    rng = np.random.default_rng(0)
    sample = rng.permutation(len(groups))[:_ROWS_TO_COUNT_LEVELS]
    varied = min(range(len(columns)), key=lambda number: _chance_of_a_tie(columns[number][sample]))
    shuffled = [rng.permutation(column) if number == varied else column for number, column in enumerate(columns)]
    by_chance = _groups(_digests(shuffled))
    may_be_natural = _count(by_chance) > _SOME_BY_CHANCE * _count(groups)
    if may_be_natural and not _agree_in_target(groups, strata):
        return None
    return groups if _exceed_chance(groups, by_chance, strata) else None


def copies_by_digest(digests: np.ndarray, strata: np.ndarray, what: str) -> np.ndarray | None:
    """For rows that cannot be equal by chance. The note says that so many of `what`."""
    groups = _groups(digests)
    return _told(groups, strata, what) if _count(groups) else None


def _told(groups: np.ndarray, strata: np.ndarray, what: str) -> np.ndarray:
    message = f"{_count(groups):,} of the {len(groups):,} {what}. Copies stay together, in one split and one fold"
    if _matter(pd.Series(groups).duplicated().to_numpy(), strata):
        note(f"{message}. Each still counts in training and in the scores: if they are there by mistake, remove them")
    else:
        log.info(message)
    return groups


def _matter(is_copy: np.ndarray, strata: np.ndarray) -> bool:
    return bool((np.bincount(strata, is_copy) >= np.maximum(_MATTERS * np.bincount(strata), 3)).any())


def _all_differ(columns: Sequence[np.ndarray]) -> bool:
    """Whether the few most varied columns already tell all rows apart, as in most tables. False says nothing."""
    step = 1 + len(columns[0]) // _ROWS_TO_COUNT_LEVELS
    varied = sorted(columns, key=lambda column: -len(np.unique(column[::step])))
    digests = np.sort(_digests(varied[:_TELLING_COLUMNS]))
    return bool((digests[1:] != digests[:-1]).all())


def _digests(columns: Sequence[np.ndarray]) -> np.ndarray:
    digests = np.zeros(len(columns[0]), np.uint64)
    for start in range(0, len(digests), _ROWS_IN_CACHE):
        rows = slice(start, start + _ROWS_IN_CACHE)
        for column in columns:
            digests[rows] *= _ODD
            digests[rows] += pd.util.hash_array(column[rows] + 0)  # adding 0 turns -0.0 into 0.0
    return digests


def _groups(digests: np.ndarray) -> np.ndarray:
    """Each row of a crowd stands alone. That is a common kind of row, such as an empty one, which no split may lack."""
    groups = pd.factorize(digests)[0]
    in_crowd = np.bincount(groups)[groups] > max(_CROWD_ROWS, _CROWD_SHARE * len(groups))
    return pd.factorize(np.where(in_crowd, -1 - np.arange(len(groups)), groups))[0] if in_crowd.any() else groups


def _count(groups: np.ndarray) -> int:
    return len(groups) - int(groups.max()) - 1


def _has_an_equal(groups: np.ndarray) -> np.ndarray:
    return np.bincount(groups)[groups] > 1


def _chance_of_a_tie(values: np.ndarray) -> float:
    return float((pd.Series(values).value_counts(normalize=True, dropna=False) ** 2).sum())


def _exceed_chance(groups: np.ndarray, by_chance: np.ndarray, strata: np.ndarray) -> bool:
    """In all rows or in one stratum, as where only the rare rows were copied."""
    found = np.bincount(strata, _has_an_equal(groups))
    expected = np.bincount(strata, _has_an_equal(by_chance))
    pairs = [(found.sum(), expected.sum()), *zip(found, expected, strict=True)]
    usual = expected.sum() > 0
    return any(rows > 1.5 * due + 4 * math.sqrt(2 * due + usual) for rows, due in pairs)


def _agree_in_target(groups: np.ndarray, strata: np.ndarray) -> bool:
    """Copies mostly have one target. Rows that are equal by nature have various ones, as the rarer rows show."""
    telling = _has_an_equal(groups) & (strata != np.bincount(strata).argmax())
    is_pure = pd.Series(strata).groupby(groups).transform("nunique").to_numpy() == 1
    return bool(is_pure[telling].sum() >= telling.sum() / 2 - 2)
