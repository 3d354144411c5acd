"""Strata: the kinds of rows that a split or a fold must get its share of."""

import numpy as np

_MOST_STRATA = 10


def quantile_strata(y: np.ndarray) -> np.ndarray:
    """Up to ten equal-count bins, so that every part of a split gets some of the tails."""
    bins = int(np.clip(len(y) // 10, 1, _MOST_STRATA))
    return np.digitize(y, np.quantile(y, np.linspace(0, 1, bins + 1)[1:-1]))


def group_strata(strata: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each group, the place of its rarest stratum in the order of rarity."""
    rarity = np.bincount(strata).argsort(kind="stable").argsort()
    rarest = np.full(groups.max() + 1, rarity.max())
    np.minimum.at(rarest, groups, rarity[strata])
    return rarest
