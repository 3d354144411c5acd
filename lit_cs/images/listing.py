"""Images' paths with their targets, from class folders or from a labels file."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch import Tensor


class Listing(NamedTuple):
    paths: list[Path]
    y: np.ndarray
    class_names: list[str]
    rows: np.ndarray
    """The images' numbers in the table, or in the folder."""
    weight: Tensor | None = None
    groups: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Listing":
        weight = None if self.weight is None else self.weight[rows]
        groups = None if self.groups is None else self.groups[rows]
        return Listing(
            [self.paths[row] for row in rows], self.y[rows], self.class_names, self.rows[rows], weight, groups
        )
