"""What a column's cells roughly say, before it is known which marks they have."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np

_TOLERANCE = 1e-3
_ROUNDING = 0.01
_LEAST_IN_PART = 20
STATISTICS: dict[str, list[Callable[[np.ndarray], Any]]] = {
    "average|avg|mean|overall": [np.mean],
    "median": [np.median],
    "min|minimum": [np.min],
    "max|maximum": [np.max],
    "sd|std|st ?dev": [np.std, partial(np.std, ddof=1)],
    "count": [len],
}


def rough_number(cell: Any, decimal: str) -> float:
    """With any unit and marks. NaN if the cell says no number."""
    if decimal == "." or not isinstance(cell, str):
        with suppress(TypeError, ValueError):
            return float(cell)
    text = str(cell).strip()
    with suppress(ValueError):
        size = float(re.sub(rf"[^\d{decimal}]", "", text).replace(decimal, "."))
        return -size if re.search(r"^\D*[-−(]|-$", text) else size
    return np.nan


class Figures:
    """A column's numbers under one decimal mark. `is_data` marks the rows that another may sum up."""

    def __init__(self, cells: list[Any], decimal: str, is_data: np.ndarray) -> None:
        self.values = np.array([rough_number(cell, decimal) for cell in cells])
        self._is_data = is_data & np.isfinite(self.values)
        terms = np.where(self._is_data, self.values, 0)
        self._running = np.pad(np.stack([terms, abs(terms), terms != 0]).cumsum(1), [(0, 0), (1, 0)])

    @cached_property
    def _data(self) -> np.ndarray:
        return self.values[self._is_data]

    def terms_in(self, position: int, start: int, stop: int, *, is_whole: bool) -> int:
        """How many numbers other than 0 add up to this cell; or -1 if those rows do not.

        Rows that are not `is_whole` go on before `start`, so the cell need only reach their sum.
        """
        total, size, terms = self._running[:, stop] - self._running[:, start]
        value = self.values[position]
        if is_whole:
            return int(terms) if abs(value - total) <= _TOLERANCE * abs(total) else -1
        return int(terms) if terms >= _LEAST_IN_PART and value >= size else -1

    def is_statistic(self, position: int, functions: list[Callable[[np.ndarray], Any]]) -> bool:
        found = [function(self._data) for function in functions] if len(self._data) > 1 else []
        return bool(np.isclose(self.values[position], found, rtol=_ROUNDING, atol=_ROUNDING).any())

    def is_beyond_all(self, position: int) -> bool:
        return len(self._data) > 0 and bool(self.values[position] > 2 * abs(self._data).max())
