"""Cells that hold plain numbers, cast by Arrow. After the reading itself, that is most of a large file's load."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_ROWS_IN_CACHE = 2**15
_ROWS_WORTH_A_CALL = 2**14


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


class CastAhead:
    """Casts a CSV file's columns on a second thread, while the first reads on. It only ever saves time.

    Read the file inside its `with` block, and ask for the `numbers` after it.

    Args:
        decimal: The file's decimal mark.
        thousands: Its thousands mark.
        wanted: Whether a column of this name may be asked for.
        most_rows: Of a longer file only a sample is kept, so most of the work would be in vain.
    """

    def __init__(
        self, decimal: str | None, thousands: str | None, wanted: Callable[[str], bool], most_rows: int | None
    ) -> None:
        self._marks = decimal, thousands
        self._wanted = wanted
        self._most_rows = most_rows or math.inf
        self._thread = ThreadPoolExecutor(1)
        self._jobs: list[Future[None]] = []
        self._waiting: list[pa.RecordBatch] = []
        self._places: dict[str, int] = {}
        self._doubles: dict[str, bytearray] = {}  # which grows in place, unlike an array
        self._above = 0
        self._rows_read = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._waiting and error is None:
            self._hand_over()
        self._thread.shutdown(wait=False, cancel_futures=error is not None)

    def start(self, names: Sequence[str], above: int) -> None:
        """For a file with these columns, whose data lies under `above` rows."""
        distinct = ~pd.Index(names).duplicated()
        self._places = {name: place for place, name in enumerate(names) if distinct[place] and self._wanted(name)}
        self._doubles = {name: bytearray() for name in self._places}
        self._above = above

    def add(self, batch: pa.RecordBatch) -> None:
        """The file's next rows, from its very first on, with none left out."""
        data = batch[max(0, self._above - self._rows_read) :]
        self._rows_read += len(batch)
        if self._rows_read - self._above > self._most_rows:
            self._doubles = {}
        if self._doubles:
            self._waiting.append(data)
        if sum(map(len, self._waiting)) >= _ROWS_WORTH_A_CALL:
            self._hand_over()

    def numbers(self, column: str, rows: pd.Index) -> np.ndarray | None:
        """The column's values in the rows of these numbers, or None if they are not at hand."""
        for job in self._jobs:
            job.result()
        if column not in self._doubles or rows.empty:
            return None
        values = np.frombuffer(self._doubles[column])
        if rows.max() > self._above + len(values):
            return None
        if len(rows) == len(values) and rows.is_monotonic_increasing and rows.is_unique:
            return values
        return values[rows - (self._above + 1)]

    def _hand_over(self) -> None:
        rows = pa.Table.from_batches(self._waiting)
        self._waiting = []
        self._jobs.append(self._thread.submit(self._append, rows, self._doubles))

    def _append(self, rows: pa.Table, doubles: dict[str, bytearray]) -> None:
        for name in list(doubles):
            values = cast(rows.column(self._places[name]), *self._marks)
            if values is None:
                del doubles[name]
            else:
                doubles[name] += values.data
