"""Cells that hold plain numbers, cast by Arrow. After the reading itself, that is most of a large file's load."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lit_cs.tables.marks import IN_DOUBT, Marks, allowed_marks, decimal_in_doubt, settle
from lit_cs.tables.table import Table

_ROWS_IN_CACHE = 2**15
_ROWS_TO_GLANCE_AT = 100


def cast_column(table: Table, column: str, trained: str | None) -> np.ndarray | None:
    """A column of text as float64, or None unless every cell is empty or a number with a decimal mark at most."""
    cells = pa.array(table.frame[column], from_pandas=True)
    decimals = dict.fromkeys(marks.decimal for marks in allowed_marks(table, column))
    for decimal in decimals:
        if (values := _cast(cells, decimal)) is None:
            continue
        if not (example := _telling_cell(cells, decimal)):
            return values
        is_in_doubt = len(decimals) > 1 and re.fullmatch(IN_DOUBT, example)
        if is_in_doubt and decimal_in_doubt(table, [example], "", trained) != decimal:
            return None
        settle(table, column, Marks(decimal), example)
        return values
    return None


def _telling_cell(cells: Any, mark: str) -> str | None:
    """A cell in which the mark can only be for decimals; or else any that has it."""
    for cell in cells[:_ROWS_TO_GLANCE_AT].to_pylist():
        if cell and mark in cell and not re.fullmatch(IN_DOUBT, cell):
            return cell
    marked = cells.filter(pc.match_substring(cells, mark))
    proofs = marked.filter(pc.invert(pc.match_substring_regex(marked, f"^{IN_DOUBT}$"))) if len(marked) else marked
    return next((some[0].as_py() for some in (proofs, marked) if len(some)), None)


def _cast(cells: Any, decimal: str) -> np.ndarray | None:
    values = np.empty(len(cells))
    # pyarrow goes on after a cell that fails, so words and spaces are found out on the first rows.
    for trimmed in (False, True):
        with suppress(pa.ArrowInvalid):
            _as_doubles(cells[:_ROWS_TO_GLANCE_AT], decimal, trimmed)
            for start in range(0, len(cells), _ROWS_IN_CACHE):
                rows = slice(start, start + _ROWS_IN_CACHE)
                values[rows] = _as_doubles(cells[rows], decimal, trimmed)
            return values
    return None


def _as_doubles(cells: Any, decimal: str, trimmed: bool) -> np.ndarray:
    digits = pc.ascii_trim_whitespace(cells) if trimmed else cells
    if decimal == ",":
        digits = pc.replace_substring(pc.replace_substring(digits, ".", "?"), ",", ".")
    return digits.cast(pa.float64()).to_numpy(zero_copy_only=False)
