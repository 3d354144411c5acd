"""Cells that hold plain numbers, cast by Arrow. After the reading itself, that is most of a large file's load."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_ROWS_IN_CACHE = 2**15


def cast(cells: Any, decimal: str | None, thousands: str | None) -> np.ndarray | None:
    """An Arrow array of text as float64, or None unless every cell is empty or a plain number."""
    if thousands == ".":
        return None
    if decimal == ",":
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
    values = np.empty(len(cells))
    # pyarrow goes on after a cell that fails, so words and spaces are found out on the first rows.
    for trimmed in (False, True):
        with suppress(pa.ArrowInvalid):
            _as_doubles(cells[:100], trimmed)
            for start in range(0, len(cells), _ROWS_IN_CACHE):
                rows = slice(start, start + _ROWS_IN_CACHE)
                values[rows] = _as_doubles(cells[rows], trimmed)
            return values
    return None


def _as_doubles(cells: Any, trimmed: bool) -> np.ndarray:
    digits = pc.ascii_trim_whitespace(cells) if trimmed else cells
    return digits.cast(pa.float64()).to_numpy(zero_copy_only=False)
