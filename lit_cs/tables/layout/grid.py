"""A file's cells before anything is known of them, and what a cell looks like at a glance."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from lit_cs.tables.names import clean_name

PREVIEW_ROWS = 200
_STARTS_AS_NUMBER = re.compile(r"\W{0,3}\d")
_MOST = 0.8


class Block(NamedTuple):
    """Consecutive rows, by the numbers that a spreadsheet shows."""

    frame: pd.DataFrame
    ragged: dict[int, list[str]]
    """The rows that have more or fewer cells, which the frame lacks."""


class Span(NamedTuple):
    """Cells of one row that are merged."""

    row: int
    first: int
    last: int


class Grid(ABC):
    path: Path
    first_rows: list[list[str]]
    """As trimmed text."""
    separator = ""
    spans: Sequence[Span] = ()

    @abstractmethod
    def blocks(self, width: int, header_row: int) -> Iterator[Block]:
        """All rows, those above the data too. Most have `width` cells; `header_row` is a place in `first_rows`."""


def as_text(frame: pd.DataFrame) -> list[list[str]]:
    return [list(map(clean_name, row)) for row in frame.to_numpy(object).tolist()]


def is_figure(cell: str) -> bool:
    """Whether it looks like a number, an amount or a date."""
    return bool(_STARTS_AS_NUMBER.match(cell))


def are_figures(cells: Iterable[str]) -> bool:
    found = [is_figure(cell) for cell in cells if cell]
    return bool(found) and sum(found) >= _MOST * len(found)


def column_of(rows: Iterable[Sequence[str]], place: int) -> list[str]:
    return [row[place] for row in rows if place < len(row)]


def count_filled(row: Sequence[str]) -> int:
    return len(row) - row.count("")
