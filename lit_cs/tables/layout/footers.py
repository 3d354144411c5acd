"""Remarks below the data, such as a source or a count of rows."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from lit_cs.tables.layout.grid import are_figures, as_text, column_of, count_filled, is_figure

_MOST_ROWS = 300
_ROWS_TO_COMPARE = 100
_LEAST_TO_COMPARE = 4
_FENCE = re.compile(r"```|~~~|\x1a")
_HEADED = re.compile(r"[^\W\d][\w ]{0,20}:(?: |$)")
_REMARK = re.compile(r"^[#*(©] ?.*[^\W\d]{3}|[^\W\d]:(?: |$)|\S\s+[^\W\d]+\s+\S|^[-=_+]{3}")


def count_remarks(frame: pd.DataFrame, short_lines: Collection[int]) -> int:
    """How many of the last rows are no data. A row of data may be nearly empty too, but is like those above it."""
    count = _set_off(frame)
    return count + _alone_on_their_lines(frame.iloc[: len(frame) - count], short_lines)


def _set_off(frame: pd.DataFrame) -> int:
    """The last rows that lie below an empty one, and of which none looks like data."""
    numbers = frame.index[-_MOST_ROWS:].to_numpy()
    count = 0
    for start in (len(frame) - len(numbers) + 1 + np.flatnonzero(np.diff(numbers) > 1))[::-1]:
        above = as_text(frame.iloc[max(0, start - _ROWS_TO_COMPARE) : start])
        of_figures = [place for place in range(frame.shape[1]) if are_figures(column_of(above, place))]
        if not all(_is_no_data(row, of_figures) for row in as_text(frame.iloc[start : len(frame) - count])):
            break
        count = len(frame) - start
    return count


def _is_no_data(row: list[str], of_figures: list[int]) -> bool:
    first = next(filter(None, row))
    if _FENCE.fullmatch(first) or (len(row) > 2 and count_filled(row) == 1 and not is_figure(first)):
        return True
    among_figures = [row[place] for place in of_figures if row[place]]
    has_figures = any(map(is_figure, among_figures))
    if _HEADED.match(first):
        return len(row) > 1 and (not has_figures or not row[-1])
    return not has_figures and any(re.search(r"[^\W\d]{3}", cell) for cell in among_figures) and not all(row)


def _alone_on_their_lines(frame: pd.DataFrame, short_lines: Collection[int]) -> int:
    """The last rows of one cell, or of a heading such as `Source:` and a few more, that are unlike their column."""
    width = frame.shape[1]
    rows: list[list[str]] = []
    for position in range(len(frame) - 1, max(0, len(frame) - 1 - _MOST_ROWS), -1):
        (row,) = as_text(frame.iloc[position : position + 1])
        if count_filled(row) > 1 and not (_HEADED.match(row[0]) and not row[-1]):
            break
        rows.append(row)
    above = as_text(frame.iloc[: len(frame) - len(rows)].tail(_ROWS_TO_COMPARE)) if rows else []

    for count, row in enumerate(rows):
        place, first = next((place, cell) for place, cell in enumerate(row) if cell)
        column = column_of(above, place)
        is_foreign = len(column) >= _LEAST_TO_COMPARE and _REMARK.search(first) and not any(map(_REMARK.search, column))
        is_cut_short = width > 2 and count_filled(row) == 1 and frame.index[-1 - count] in short_lines
        if not (_FENCE.fullmatch(first) or is_foreign or is_cut_short):
            return count
    return len(rows)
