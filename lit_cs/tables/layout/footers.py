"""Remarks below the data, such as a source or a count of rows."""

import re
from collections.abc import Collection

import pandas as pd

from lit_cs.tables.layout.grid import PREVIEW_ROWS, as_text, column_of, count_filled

_MOST_ROWS = 300
_FENCE = re.compile(r"```|~~~|\x1a")
_HEADED = re.compile(r"\w+: ")
_REMARK = re.compile(r"^[#*(©]|:$|\S\s+\S|^[-=_+]{3}")


def count_remarks(frame: pd.DataFrame, short_lines: Collection[int]) -> int:
    """How many of the last rows are no data. A row of data may be nearly empty too, but is like those above it."""
    width = frame.shape[1]
    sparse = 0
    for position in range(len(frame) - 1, max(0, len(frame) - 1 - _MOST_ROWS), -1):
        if count_filled(as_text(frame.iloc[[position]])[0]) > (2 if width > 2 else 1):
            break
        sparse += 1
    if not sparse:
        return 0
    tail = frame.tail(sparse + PREVIEW_ROWS)
    rows = as_text(tail)
    above = rows[:-sparse]

    for count in range(sparse):
        row = rows[-1 - count]
        number = tail.index[-1 - count]
        place, first = next((place, cell) for place, cell in enumerate(row) if cell)
        is_foreign = width > 1 and _REMARK.search(first) and not any(map(_REMARK.search, column_of(above, place)))
        is_set_off = number - tail.index[len(above) - 1] > sparse - count
        is_alone = width > 2 and count_filled(row) == 1 and not place
        is_note = is_set_off and (is_alone or (width > 1 and _HEADED.match(first)))
        if not (_FENCE.fullmatch(first) or is_foreign or is_note or (is_alone and number in short_lines)):
            return count
    return sparse
