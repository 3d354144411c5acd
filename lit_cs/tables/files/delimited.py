"""CSV and TSV files, with every cell as text: a column's kind is decided once, for all its chunks."""

import csv
import io
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from lit_cs.errors import require
from lit_cs.tables.files.packed import LONGEST_ROW, Lines, blocks_of_lines
from lit_cs.tables.files.quotes import Quotes
from lit_cs.tables.layout.grid import PREVIEW_ROWS, Block, Grid
from lit_cs.tables.names import Wanted, clean_name
from lit_cs.tables.table import Dialect

MOST_COLUMNS = 100_000
_SEPARATORS = "\t;,|"
_BLOCK_CHARACTERS = 2**22
_PREVIEW_CHARACTERS = 2**20
_PREVIEW_LINES = 10 * PREVIEW_ROWS
"""A cell may have many."""
_MOST_ABSENT_CELLS = 2**26
_MOST_THREADS = 3
"""More would only wait for the one that decodes the text."""


class Delimited(Grid):
    separator: str

    def __init__(self, path: Path, dialect: Dialect, wanted: Wanted) -> None:
        self.path = path
        self.dialect = dialect
        start = next(blocks_of_lines(path, dialect.encoding, _PREVIEW_CHARACTERS), Lines("", 1))
        self._lines = list(islice(io.StringIO(start.text, newline=""), dialect.skip_rows + _PREVIEW_LINES))
        previews = {mark: self._preview(mark) for mark in self._separators()}
        self.separator = max(previews, key=lambda mark: self._merit(mark, previews[mark], wanted))
        self.first_rows = previews[self.separator]

    def _separators(self) -> str:
        given = self.dialect.separator or ""
        if self.dialect.binds("separator") or (given and self.dialect.header is False):
            return given
        first_line = "".join(self._lines[:1]).rstrip("\r\n")
        declared = first_line[4:] if first_line[:-1].lower() == "sep=" else ""
        start = "".join(self._lines)
        return declared or given + "".join(mark for mark in _SEPARATORS if mark == "\t" or mark in start)

    def _preview(self, separator: str) -> list[list[str]]:
        text = Quotes(separator, self.dialect.quotes).of_preview(Lines("".join(self._lines), 1))
        rows = islice(_split(text, separator), self.dialect.skip_rows + PREVIEW_ROWS)
        return [list(map(clean_name, row[: MOST_COLUMNS + 1])) for row in rows]

    def _merit(self, mark: str, rows: list[list[str]], wanted: Wanted) -> tuple[int, int, bool]:
        """The best separator shows the most of the wanted columns, and then the widest header."""
        if self.dialect.header is False:
            return 0, len(next((row for row in rows[self.dialect.skip_rows :] if row), [])), mark == "\t"
        found, width = 0, 0
        for row in rows:
            if found < len(wanted.needed) or len(row) > width:
                found, width = max((found, width), (wanted.count_in(row), len(row)))
        if not found:  # the message will list the columns, and a few cells full of marks must not decide those
            width = int(np.median([len(row) for row in rows if row] or [0]))
        return found, width, mark == (self.dialect.separator or "\t")

    def blocks(self, width: int, header_row: int) -> Iterator[Block]:
        require(width <= MOST_COLUMNS, f"{self.path} has more columns than the limit of {MOST_COLUMNS:,}")
        quotes = Quotes(self.separator, self.dialect.quotes)
        done = 0
        texts = filter(None, quotes.of_file(self._blocks_of_lines(width), self.path, self._lines[header_row], width))
        for frame, ragged in _mapped_ahead(partial(self._parsed, width=width), texts):
            yield Block(frame.set_axis(frame.index + done), {done + row: cells for row, cells in ragged.items()})
            done += len(frame) + len(ragged)

    def _blocks_of_lines(self, width: int) -> Iterator[Lines]:
        for lines in blocks_of_lines(self.path, self.dialect.encoding, _BLOCK_CHARACTERS):
            require(
                lines.count * width < len(lines.text) + _MOST_ABSENT_CELLS,
                f"{self.path} has very many lines with fewer cells than its header, from line {lines.first} on",
            )
            yield lines

    def _parsed(self, text: str, width: int) -> Block:
        """Its rows are numbered from 1. pyarrow reads those of this width, and hands over the others."""
        data = text.encode()
        ragged: dict[int, list[str]] = {}

        def set_aside(row: Any) -> str:
            ragged[row.number] = next(_split(row.text, self.separator), [])
            return "skip"

        names = [str(place) for place in range(width)]
        known_to_arrow = self.separator if self.separator.isascii() else "\x1f"  # under which every row is ragged
        frame = pa.csv.read_csv(
            pa.BufferReader(data),
            # Only on one thread does pyarrow know a row's number.
            pa.csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
            pa.csv.ParseOptions(
                delimiter=known_to_arrow,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pa.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        ).to_pandas()
        numbers = 1 + np.arange(len(frame) + len(ragged))
        frame.index = np.setdiff1d(numbers, list(ragged), assume_unique=True) if ragged else numbers
        frame.columns = range(width)
        return Block(frame, ragged)


def _mapped_ahead(parse: Callable[[str], Block], texts: Iterable[str]) -> Iterator[Block]:
    """`map` on threads. An executor's own would first read the whole file."""
    threads = min(pa.cpu_count(), _MOST_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        started: deque[Future[Block]] = deque()
        for text in texts:
            started.append(pool.submit(parse, text))
            if len(started) > threads:
                yield started.popleft().result()
        yield from (future.result() for future in started)


def _split(text: str, separator: str) -> Iterator[list[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * LONGEST_ROW))
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator)
