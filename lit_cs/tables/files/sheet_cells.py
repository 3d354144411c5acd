"""A program that reads a workbook's cells. It imports nothing of lit_cs, so it starts at once.

calamine holds the whole rectangle of a sheet, and aborts its process where that does not fit. One stray cell far from
the table makes that gigabytes for a small file, so it runs apart, under a cap on its memory.
"""

import datetime as dt
import json
import pickle
import sys
from contextlib import suppress
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, PasswordError, SheetTypeEnum, SheetVisibleEnum

MOST_CELLS = 50_000_000
HAS_PASSWORD = 3


def read(path: str, name: str | None, preview_rows: int) -> dict[str, Any]:
    """The names of all sheets; and the cells of the one that is named or visible, or else the start of each."""
    with CalamineWorkbook.from_path(path) as book:
        sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        names = [sheet.name for sheet in sheets]
        visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
        chosen = [name] if name in names else visible
        rows = None if len(chosen) == 1 else preview_rows
        tells_merges = not path.lower().endswith(".ods")
        return {"names": names, "sheets": {one: _sheet(book, one, rows, tells_merges) for one in chosen}}


def _sheet(book: CalamineWorkbook, name: str, most_rows: int | None, tells_merges: bool) -> dict[str, Any]:
    sheet = book.get_sheet_by_name(name, load_merged_cells=tells_merges)
    last_row, last_column = sheet.end or (0, 0)
    if (last_row + 1) * (last_column + 1) > MOST_CELLS:
        raise MemoryError
    rows = sheet.to_python(skip_empty_area=False, nrows=most_rows, empty_as_none=True) if sheet.end else []
    filled = {number: list(map(_plain, row)) for number, row in enumerate(rows, 1) if row.count(None) < len(row)}
    return {"rows": filled, "merged": sheet.merged_cell_ranges if tells_merges else []}


def _plain(cell: Any) -> Any:
    """A cell in the type that pandas gives it, so that a workbook and its DataFrame agree."""
    if type(cell) is float and cell.is_integer():
        return int(cell)
    if type(cell) is dt.date:
        return dt.datetime.combine(cell, dt.time())
    return None if cell == "" else cell


def main() -> None:
    options = json.loads(sys.argv[1])
    memory = options.pop("memory")
    with suppress(ImportError, ValueError):  # Windows has no such cap, and a lower one may be in force
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        pickle.dump(read(**options), sys.stdout.buffer)
    except PasswordError:
        sys.exit(HAS_PASSWORD)
    except (CalamineError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
