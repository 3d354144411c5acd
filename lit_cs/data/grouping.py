"""Rows that are not independent, and so must share a split and a fold. Groups are numbers from 0, one for each row."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from lit_cs.errors import warn

FEW_LEVELS = 20
"""A column with more may name people."""

_MOST_IN_ONE_GROUP = 0.5
_ALIKE = 0.15
"""The least correlation between the targets of two rows of one level."""
_STANDARD_ERRORS = 3.0
_ALMOST_PURE = 0.7
"""Of the way from chance to full agreement."""
_BEYOND_CHANCE = 15.0
"""The negative log of the chance that so many levels are pure by luck."""
_LARGEST_PERSON = 0.25


def groups_of(codes: np.ndarray) -> np.ndarray:
    """From a column's codes. A row with an empty cell, whose code is negative, stands alone."""
    return pd.factorize(np.where(codes < 0, -1 - np.arange(len(codes)), codes))[0]


def linked(groups: np.ndarray | None, others: np.ndarray, what: str) -> np.ndarray:
    """Rows that share either kind of group share one, unless that chains most rows together. `what` names `others`."""
    if groups is None:
        return others
    from scipy.sparse import coo_matrix  # here, since predicting needs no SciPy
    from scipy.sparse.csgraph import connected_components

    offset = groups.max() + 1
    size = offset + others.max() + 1
    links = coo_matrix((np.ones(len(groups), bool), (groups, offset + others)), (size, size))
    both = pd.factorize(connected_components(links, directed=False)[1][groups])[0]
    if np.bincount(both).max() > max(_MOST_IN_ONE_GROUP * len(both), np.bincount(groups).max()):
        warn(f"{what} lie in so many groups that no split can keep them together, so the scores may be too good")
        return groups
    return both if both.max() < len(np.unique(groups)) - 1 else groups


def parts_a_group(groups: Tensor | None, places: np.ndarray) -> bool:
    """Whether any group's rows have different places."""
    return groups is not None and bool(pd.Series(places).groupby(groups.numpy()).nunique().max() > 1)


class TargetCodes(NamedTuple):
    """Each row's target as a number from 0, which rows with the same target share."""

    codes: np.ndarray
    shares: np.ndarray
    sizes: np.ndarray
    """Standardized: the rank of a numeric target, and of any other whether it is not the commonest."""

    @classmethod
    def of(cls, y: Tensor, *, numeric: bool) -> "TargetCodes":
        values = pd.DataFrame(y.reshape(len(y), -1).numpy())
        codes = pd.factorize(pd.util.hash_pandas_object(values, index=False))[0]
        shares = np.bincount(codes) / len(codes)
        sizes = values[0].rank().to_numpy() if numeric else (codes != shares.argmax()).astype(float)
        return cls(codes, shares, (sizes - sizes.mean()) / (sizes.std() or 1))


def cluster(levels: np.ndarray, targets: TargetCodes, groups: np.ndarray | None) -> bool:
    """Whether rows of one level have alike targets, far beyond chance. The arguments are those of `are_people`."""
    counts = _counted_once(levels, groups)
    sizes = targets.sizes[counts]
    rows = np.bincount(levels[counts])
    products = np.bincount(levels[counts], sizes) ** 2 - np.bincount(levels[counts], sizes**2)
    pairs = rows @ (rows - 1)
    return bool(products.sum() > max(_ALIKE * pairs, _STANDARD_ERRORS * np.sqrt(products @ products)))


def _counted_once(levels: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    if groups is None:
        return levels >= 0
    return (levels >= 0) & ~pd.Series(levels.astype(np.int64) * len(groups) + groups).duplicated().to_numpy()


def follow_their_order(levels: np.ndarray, targets: TargetCodes) -> bool:
    """Whether neighbouring levels have alike targets, as the values of a quantity do."""
    filled = levels >= 0
    means = np.bincount(levels[filled], targets.sizes[filled]) / np.bincount(levels[filled])
    return bool(np.mean(np.diff(means) ** 2) <= means.var())  # unrelated neighbours would give twice the variance


def are_people(levels: np.ndarray, targets: TargetCodes, groups: np.ndarray | None, least_pure: int = 5) -> bool:
    """Whether a column's many levels each have almost only one target, as the rows of one person do.

    Only rows whose target is not the commonest can show that. A merchant's rows have both labels.

    Args:
        levels: Each row's level, from 0, or -1 if it has none.
        targets: The rows' targets.
        groups: Those that are known. A level's rows within one of them count once.
        least_pure: How many levels must show it.
    """
    if levels.max() < FEW_LEVELS:
        return False
    counts = _counted_once(levels, groups)
    rows = np.bincount(levels[counts])
    telling = np.flatnonzero(counts & (targets.codes != targets.shares.argmax()))
    # A column that is filled only for the rare rows, such as the day of a claim, is known afterwards, and no person.
    usual_levels = np.count_nonzero(rows > np.bincount(levels[telling], minlength=len(rows)))
    has_usual_people = usual_levels >= least_pure or targets.shares.max() < _LARGEST_PERSON
    if not has_usual_people or rows.max() > _LARGEST_PERSON * rows.sum():
        return False

    kinds = len(targets.shares)
    cells, alike = np.unique(levels[telling].astype(np.int64) * kinds + targets.codes[telling], return_counts=True)
    level, code = np.divmod(cells, kinds)
    mates = rows[level] - 1
    purity = (alike - 1) / np.maximum(mates, 1)
    is_pure = purity >= _ALMOST_PURE
    surprise = -(alike - 1) * np.log(targets.shares[code])
    if is_pure.sum() < least_pure or surprise[is_pure].sum() < _BEYOND_CHANCE:
        return False
    weight = alike * (mates > 0)
    by_chance = np.average(targets.shares[code], weights=weight)
    return bool(np.average(purity, weights=weight) - by_chance >= _ALMOST_PURE * (1 - by_chance))
