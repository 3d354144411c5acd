"""From a grid of cells to frames of data, under the header's names."""

from collections.abc import Iterable, Iterator
from statistics import mode

import numpy as np
import pandas as pd

from lit_cs.errors import listed, note, require, warn
from lit_cs.tables.layout.footers import count_remarks
from lit_cs.tables.layout.grid import Grid, as_text
from lit_cs.tables.layout.header import find_header
from lit_cs.tables.layout.ragged import Ragged
from lit_cs.tables.layout.summaries import Summaries
from lit_cs.tables.names import Wanted, column_names, folded_name, unnamed
from lit_cs.tables.table import Dialect, is_blank

_HELD_BACK = 1000
"""The rows that stay together with the last ones, by which those are judged."""
_ROWS_NAMED = 5
_BOM = "\ufeff"


def laid_out(grid: Grid, dialect: Dialect, wanted: Wanted, chunk_rows: int) -> Iterator[pd.DataFrame]:
    """The rows of data by their numbers, at least `chunk_rows` at a time. One line tells what was passed over."""
    reading = _Reading(grid, dialect, wanted)
    held: list[pd.DataFrame] = []
    for frame in reading.rows():
        if sum(map(len, held)) >= chunk_rows + _HELD_BACK:
            earlier = pd.concat(held)
            yield reading.data(earlier.iloc[:-_HELD_BACK], is_end=False)
            held = [earlier.iloc[-_HELD_BACK:]]
        held.append(frame)
    yield reading.data(pd.concat(held), is_end=True)
    reading.tell()


class _Reading:
    def __init__(self, grid: Grid, dialect: Dialect, wanted: Wanted) -> None:
        self.grid = grid
        self.takes_all_rows = dialect.all_rows
        self.header = find_header(grid, dialect, wanted)
        cells = self.header.cells
        width = max(place + 1 for place, cell in enumerate(cells) if cell or unnamed(place) in wanted.names)
        self.names = column_names(cells[:width])
        self.ragged = Ragged(grid, width, len(cells))
        self.passed_over: dict[str, list[int]] = {"a repeated header": [], "totals": [], "remarks": []}
        self.blank_rows = 0
        self._top: list[pd.Series] = []
        self._is_start = True

    def rows(self) -> Iterator[pd.DataFrame]:
        """The rows below the header that are not blank, and do not repeat what is above the data."""
        width = len(self.names)
        lengths = [len(row) for row in self.grid.first_rows[self.header.above_data :] if len(row) >= width]
        last_row = self.header.above_data
        for block in self.grid.blocks(mode(lengths or [width]), self.header.row):
            frame = self.ragged.padded(block)
            above = frame.index.searchsorted(self.header.above_data + 1)
            if above:
                self._top += [row for _, row in frame.iloc[:above].iterrows() if width > 1 and not self.takes_all_rows]
                frame = frame.iloc[above:]
            filled = _without(frame, _blank_rows(frame))
            if len(frame):
                self.blank_rows += frame.index[-1] - last_row - len(filled)
                last_row = frame.index[-1]
            yield self._pass_over("a repeated header", filled, self._repeats(filled))

    def data(self, frame: pd.DataFrame, *, is_end: bool) -> pd.DataFrame:
        """Consecutive ones of those rows, without remarks and totals."""
        if not self.takes_all_rows:
            remarks = count_remarks(frame, self.ragged.short) if is_end else 0
            frame = self._pass_over("remarks", frame, frame.index[len(frame) - remarks :])
            summaries = Summaries(frame, is_start=self._is_start, is_end=is_end).positions()
            frame = self._pass_over("totals", frame, frame.index[summaries])
        self.ragged.check(frame)
        self._is_start = False
        return frame.set_axis(self.names, axis=1)

    def tell(self) -> None:
        path = self.grid.path
        findings = list(self.header.findings)
        findings += [f"passed over {what} in {_rows(rows)}" for what, rows in self.passed_over.items() if rows]
        if self.ragged.count:
            findings.append(f"{self.ragged.count:,} rows leave out their last cells, which are read as empty")
        if any(any(row[len(self.names) :]) for row in self.grid.first_rows[self.header.above_data :]):
            findings.append("the last columns have no name, and are left out")
        if any(self.passed_over.values()) or self.header.above_data > self.header.row + 1:
            findings[-1] += ". To take every row under the header as data, give --data.all_rows true"
        if findings:
            note(f"{path}: {'; '.join(findings)}")
        if self.blank_rows:
            warn(f"{path}: passed over {self.blank_rows:,} empty {'rows' if self.blank_rows > 1 else 'row'}")
        no_data = {row for rows in self.passed_over.values() for row in rows}
        if across := sorted({span.row for span in self.grid.spans if span.row > self.header.above_data} - no_data):
            warn(f"{path}: cells in {_rows(across)} are merged across columns, and count for their first column alone")

    def _pass_over(self, what: str, frame: pd.DataFrame, rows: pd.Index) -> pd.DataFrame:
        self.passed_over[what] += rows.tolist()
        return _without(frame, rows)

    def _repeats(self, frame: pd.DataFrame) -> pd.Index:
        """The rows that repeat the title or the header, as where files were joined or pages printed."""
        starts: dict[int, list[str]] = {}
        for row in self._top:
            if (place := row.first_valid_index()) is not None:
                starts.setdefault(place, []).extend([*row.dropna(), f"{_BOM}{row[place]}", f'{_BOM}"{row[place]}"'])
        is_alike = np.zeros(len(frame), bool)
        for place, cells in starts.items():
            is_alike |= frame[place].isin(cells).to_numpy(bool)
        if not is_alike.any():
            return frame.index[:0]
        top = {_key(row.tolist()) for row in self._top}
        alike = frame[is_alike]
        keys = [_key(row) for row in as_text(alike)]
        header = sorted(_key(self.header.cells[: len(self.names)]))
        for number, key in zip(alike.index, keys, strict=True):
            require(
                key in top or sorted(key) != header,
                f"{self.grid.path}, row {number} is the header again, with the columns in another order: "
                f"{listed(key)}. Put the parts into one folder as files of their own",
            )
        return alike.index[[key in top for key in keys]]


def _key(cells: Iterable[object]) -> tuple[str, ...]:
    return tuple(folded_name(cell).strip(f'{_BOM}"') for cell in cells)


def _without(frame: pd.DataFrame, rows: pd.Index) -> pd.DataFrame:
    return frame.drop(index=rows) if len(rows) else frame


def _blank_rows(frame: pd.DataFrame) -> pd.Index:
    """The index of the rows whose cells are all blank. The first column usually shows that there are none."""
    for name in frame:
        blank = is_blank(frame[name])
        if not blank.any():
            return frame.index[:0]
        frame = frame[blank]
    return frame.index


def _rows(numbers: list[int]) -> str:
    more = f" and {len(numbers) - _ROWS_NAMED:,} more" if len(numbers) > _ROWS_NAMED else ""
    return f"{'rows' if len(numbers) > 1 else 'row'} {', '.join(map(str, numbers[:_ROWS_NAMED]))}{more}"
