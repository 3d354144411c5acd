"""How many must share a value before it may leave the run folder. With fewer, it would give their targets away."""

import numpy as np

CROWD = 10
"""For a level of a column with many, and for a segment or a prototype that goes to a tracker."""

CROWD_OF_A_TERM = 5
"""For a word or a run of letters, which is stored as a hash, and is only a part of its cell."""


def least_groups(crowd: int, groups: np.ndarray) -> int:
    """How many of the rows' `groups` must share a value too. Where they are few, they are hospitals and not people."""
    return int(np.clip(len(np.unique(groups)) // 10, 2, crowd))
