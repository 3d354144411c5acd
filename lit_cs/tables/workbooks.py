"""xlsx files, with their cells as a spreadsheet shows them."""

import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from lit_cs.errors import UserError, listed, require, warn
from lit_cs.tables.headers import PREVIEW_ROWS, column_names, find_header
from lit_cs.tables.table import Dialect


def sheet_frame(path: Path, dialect: Dialect, expected: Sequence[str]) -> pd.DataFrame:
    cells, merged = _cells(path, dialect)
    if merged and dialect.legacy:
        warn(f"{path} has merged cells, which are empty but for their first to a model this old. Unmerge them")
        merged = []
    for area in merged:
        rows = slice(area.min_row - 1, area.max_row)
        cells.iloc[rows, area.min_col - 1] = cells.iat[area.min_row - 1, area.min_col - 1]
    first_rows = cells.head(dialect.skip_rows + PREVIEW_ROWS).to_numpy().tolist()
    above, header = find_header(first_rows, path, dialect, expected)
    if dialect.header is not False:
        header = _merged_header(header, above, merged, path)
    # Across a row it is a heading or a note more often than the value of each column.
    if across := sorted(area.coord for area in merged if area.min_row > above and area.max_col > area.min_col):
        warn(f"{path}: the cells {listed(across)} are merged across columns, and count for their first column alone")
    frame = cells.iloc[above:].set_axis(column_names(header), axis=1)
    return frame.set_axis(frame.index + 1)


def _cells(path: Path, dialect: Dialect) -> tuple[pd.DataFrame, list[Any]]:
    """The sheet's cells, and those of its merged areas that hold a value."""
    options = {"read_only": False}  # or else openpyxl does not tell which cells are merged
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and validation rules
            with pd.ExcelFile(path, engine="openpyxl", engine_kwargs=options) as book:
                sheets = [str(name) for name in book.sheet_names]
                require(
                    dialect.sheet in (None, *sheets),
                    f"{path} has no sheet {dialect.sheet!r}. Its sheets are {listed(sheets)}",
                )
                name = dialect.sheet or sheets[0]
                cells = pd.read_excel(book, name, header=None, dtype=object, keep_default_na=False, na_values=[""])
                sheet = book.book[name]
    except (zipfile.BadZipFile, KeyError) as error:
        raise UserError(f"{path} is not an xlsx workbook, or it is damaged or has a password") from error
    if len(sheets) > 1 and dialect.sheet is None:
        warn(f"{path} has the sheets {listed(sheets)}; reading the first. Choose one with --data.sheet")
    return cells, [area for area in sheet.merged_cells.ranges if area.start_cell.value not in (None, "")]


def _merged_header(header: list[str], row: int, merged: list[Any], path: Path) -> list[str]:
    """The header, in which a name that lies over several columns is the name of each."""
    names = list(header)
    for area in (area for area in merged if area.min_row <= row <= area.max_row):
        require(
            area.max_row == row,
            f"{path}: the header takes several rows. To use its last, give --data.skip_rows {area.max_row - 1}",
        )
        for place in range(area.min_col, min(area.max_col, len(names))):
            names[place] = names[area.min_col - 1]
    return names
