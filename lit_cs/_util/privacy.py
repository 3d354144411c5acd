"""How many must share a value before it may leave the run folder. With fewer, it would give their targets away."""

import numpy as np

CROWD = 10
"""For a level of a column with over 100, and for a segment or a prototype that goes to a tracker."""

SMALL_CROWD = 5
"""For a level of a column with fewer, and for a word or a run of letters, which is only a part of its cell."""


def least_groups(crowd: int, groups: np.ndarray) -> int:
    """How many of the rows' `groups` must share a value too. Where they are few, they are hospitals and not people."""
    return int(np.clip(len(np.unique(groups)) // 10, 2, crowd))
