"""Excel and OpenDocument workbooks, with their cells as a spreadsheet shows them."""

import json
import pickle
import re
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from lit_cs.errors import listed, note, require, warn
from lit_cs.tables.files import sheet_cells
from lit_cs.tables.files.packed import require_modest_growth
from lit_cs.tables.layout.grid import PREVIEW_ROWS, Block, Grid, Span, count_filled
from lit_cs.tables.names import Wanted, clean_name
from lit_cs.tables.table import Dialect

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_MOST_BYTES = 2_000_000_000
_LEAST_MEMORY = 2**30
_MEMORY_FOR_A_BYTE = 16


class Sheet(Grid):
    """The sheet that is named, or else the visible one that has the wanted columns."""

    def __init__(self, path: Path, dialect: Dialect, wanted: Wanted) -> None:
        self.path = path
        self.dialect = dialect
        book = self._read(dialect.sheet)
        require(
            book["sheets"] and (dialect.sheet in book["names"] or not dialect.binds("sheet")),
            f"{path} has no sheet {dialect.sheet!r}. Its sheets are {listed(book['names'])}",
        )
        name = self._choice(book, wanted)
        sheet = (book if len(book["sheets"]) == 1 else self._read(name))["sheets"][name]
        self._rows = sheet["rows"]
        self._fill_merged_cells(sheet["merged"])
        self.first_rows = self._preview(self._rows)

    def blocks(self, width: int, header_row: int) -> Iterator[Block]:
        numbers = sorted(self._rows)
        yield Block(pd.DataFrame([self._rows[number] for number in numbers], numbers, dtype=object), {})

    def _read(self, sheet: str | None) -> dict[str, Any]:
        memory = _LEAST_MEMORY + _MEMORY_FOR_A_BYTE * _unpacked_size(self.path)
        rows = self.dialect.skip_rows + PREVIEW_ROWS
        options = {"path": str(self.path), "name": sheet, "preview_rows": rows, "memory": memory}
        done = subprocess.run([sys.executable, "-P", sheet_cells.__file__, json.dumps(options)], capture_output=True)
        require(done.returncode != sheet_cells.HAS_PASSWORD, f"{self.path} has a password: save a copy without it")
        require(
            not (done.returncode and re.search(rb"(?i)memory|cell limit", done.stderr)),
            f"{self.path} has a sheet that spans too many cells, mostly empty ones or over the limit of "
            f"{sheet_cells.MOST_CELLS:,}. Delete any stray cell that lies far from the table, or save it as CSV",
        )
        require(not done.returncode, f"{self.path} is not an {self.path.suffix[1:].lower()} workbook, or it is damaged")
        return pickle.loads(done.stdout)

    def _choice(self, book: dict[str, Any], wanted: Wanted) -> str:
        merits = {name: self._merit(self._preview(sheet["rows"]), wanted) for name, sheet in book["sheets"].items()}
        best = max(merits.values())
        name = next(name for name, merit in merits.items() if merit == best or merit[0] == best[0] > 0)
        if rivals := [other for other in merits if other != name and merits[other][0] == merits[name][0] > 0]:
            warn(f"{self.path}: reading the sheet {name!r}, and not {listed(rivals)}. Choose one with --data.sheet")
        elif len(book["names"]) > 1 and name != self.dialect.sheet:
            note(f"{self.path}: reading the sheet {name!r}. For another, give --data.sheet")
        return name

    def _merit(self, rows: list[list[str]], wanted: Wanted) -> tuple[int, int, int]:
        """The wanted names in a row that may be the header; those in any row; and the sheet's width.

        Notes that explain the columns name them too, but under a header of their own.
        """
        if self.dialect.header is False:
            return 0, 0, bool(rows)
        in_header = 0
        anywhere = 0
        width = 0
        for row in rows:
            anywhere = max(anywhere, wanted.count_in(row))
            if count_filled(row) > width:
                in_header = max(in_header, wanted.count_in(row))
                width = count_filled(row)
        return in_header, anywhere, width

    def _preview(self, rows: dict[int, list[Any]]) -> list[list[str]]:
        last = min(max(rows, default=0), self.dialect.skip_rows + PREVIEW_ROWS)
        return [list(map(clean_name, rows.get(number, []))) for number in range(1, last + 1)]

    def _fill_merged_cells(self, merged: list[Any]) -> None:
        """Down a column, all cells have the value. Across a row, it is more often a heading or a note."""
        if _merges_rows_in_ods(self.path):
            warn(f"{self.path} has cells merged down a column, which are read as empty but for the first. Save as xlsx")
        if merged and self.dialect.legacy:
            warn(f"{self.path} has merged cells, which are empty but for their first to a model this old. Unmerge them")
            return
        self.spans = []
        last_row = max(self._rows, default=0)
        for (top, left), (bottom, right) in merged:
            first = self._rows.get(top + 1, [])
            if left >= len(first) or first[left] is None:
                continue
            for number in range(top + 2, min(bottom + 1, last_row) + 1):
                self._rows.setdefault(number, [None] * len(first))[left] = first[left]
            if right > left:
                self.spans.append(Span(bottom + 1, left, right))


def _unpacked_size(path: Path) -> int:
    size = path.stat().st_size
    unpacked = size
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
    require(unpacked <= _MOST_BYTES, f"{path} unpacks to {unpacked:,} bytes, and the limit is {_MOST_BYTES:,}")
    require_modest_growth(path, size, unpacked)
    return unpacked


def _merges_rows_in_ods(path: Path) -> bool:
    """calamine does not tell which cells of an ods file are merged."""
    if path.suffix.lower() != ".ods":
        return False
    return bool(re.search(rb'number-rows-spanned="(?!1")', zipfile.Path(path, "content.xml").read_bytes()))
