"""What a model of free text learns to predict."""

from typing import NamedTuple

import numpy as np


class TextSubtask(NamedTuple):
    """One output to learn from the training rows: one of some `classes` or, with none, a number."""

    names: list[str]
    """The scores' names: one for a number, one for the second of two classes, or one for each of more."""
    y: np.ndarray
    weight: np.ndarray
    """0 where y is unknown."""
    classes: int = 0
