"""The rows above the data: titles, the header, and the rows that explain it."""

import re
from itertools import zip_longest
from typing import NamedTuple

from lit_cs.errors import require
from lit_cs.tables.cells import MAY_MEAN_NO_VALUE
from lit_cs.tables.layout.grid import Grid, are_figures, column_of, count_filled, is_figure
from lit_cs.tables.names import Wanted
from lit_cs.tables.table import Dialect

_MOST_EXPLAINING_ROWS = 3
_UNITS_FOR_A_VALUE = 4
_RULE = re.compile(r"[-=:+| ]{3,}|:?-+:?")
_NO_UNIT = re.compile(rf"[-–—?.]*|{MAY_MEAN_NO_VALUE}", re.IGNORECASE)
_YEAR = re.compile(r"\b(?:19|20)\d\d\b")
_IN_BRACKETS = re.compile(r"[(\[].*[)\]]")


class Header(NamedTuple):
    cells: list[str]
    row: int
    """Its place among the file's rows, from 0."""
    above_data: int
    """The number of rows above the first of the data."""
    findings: list[str]


def find_header(grid: Grid, dialect: Dialect, wanted: Wanted) -> Header:
    rows = grid.first_rows
    skipped = _skipped(rows, dialect, wanted)
    filled = [number for number in range(skipped, len(rows)) if any(rows[number])]
    require(filled, f"{grid.path} is empty" + (f" after {skipped} skipped rows" if skipped else ""))
    if dialect.header is False:
        return Header([str(number + 1) for number in range(len(rows[filled[0]]))], filled[0], filled[0], [])

    place = filled[0] if dialect.binds("header") else _likeliest(rows, filled, wanted)
    require(
        dialect.header or not _is_data(rows[place], rows[place + 1 :]),
        f"{grid.path}: row {place + 1} looks like data. If there is no header, give --data.header false, and the "
        "columns are named 1, 2, ... If it is the header, give --data.header true",
    )
    cells = rows[place]
    findings = [f"the header is row {place + 1}"] if place > filled[0] else []
    if place > filled[0] and _names_more_columns(rows[place - 1], cells):
        cells = _joined(rows[place - 1], cells)
        findings = [f"the header is rows {place} and {place + 1}"]
    elif not dialect.all_rows and _goes_on_below(cells, rows[place + 1 :], wanted):
        place += 1
        cells = _joined(cells, rows[place])
        findings = [f"the header is rows {place} and {place + 1}"]

    above_data = place + 1
    last = min(len(rows), above_data + (0 if dialect.all_rows else _MOST_EXPLAINING_ROWS))
    respelled = wanted.respelled(cells)
    of_numbers = {at for at, cell in enumerate(cells) if wanted.may_hold_numbers(respelled.get(cell, cell))}
    while above_data < last and _explains(rows[above_data:], of_numbers):
        above_data += 1
        findings.append(f"row {above_data} explains the columns")
    return Header(_spread(cells, grid, place), place, above_data, findings)


def _skipped(rows: list[list[str]], dialect: Dialect, wanted: Wanted) -> int:
    """A new file need not have the title that the training file had."""
    if dialect.binds("skip_rows") or dialect.header is False or not dialect.skip_rows:
        return dialect.skip_rows
    found = [wanted.count_in(row) for row in rows]
    return dialect.skip_rows if max(found[dialect.skip_rows :], default=0) == max(found, default=0) else 0


def _likeliest(rows: list[list[str]], filled: list[int], wanted: Wanted) -> int:
    """The row with the most of the wanted names. A row of data may hold one too, as the class `spam` of `spam`."""
    best = filled[0]
    most_found = wanted.count_in(rows[best])
    most_filled = count_filled(rows[best])
    for number in filled[1:]:
        row = rows[number]
        is_fuller = count_filled(row) > most_filled
        most_filled = max(most_filled, count_filled(row))
        found = wanted.count_in(row) if is_fuller or most_found < len(wanted.needed) else 0
        if found < most_found or (found == most_found and not is_fuller):
            continue
        values = _count_values(row, rows[number + 1 :])
        if not values or (found > most_found and (found > 1 or (is_fuller and values < count_filled(row)))):
            best = number
            most_found = found
    return best


def _count_values(row: list[str], below: list[list[str]]) -> int:
    """How many of the cells are figures, or recur in their column."""
    others = [other for other in below if other != row]
    return sum(is_figure(cell) or cell in column_of(others, place) for place, cell in enumerate(row) if cell)


def _is_data(row: list[str], below: list[list[str]]) -> bool:
    """Whether each cell is a number or recurs in its column. Rising numbers, such as years, may well be names."""
    others = [other for other in below if other != row and any(other)]
    numbers = {place: float(cell) for place, cell in enumerate(row) if re.fullmatch(r"[-+]?\d*\.?\d+", cell)}
    if len(numbers) == len(row) and list(numbers.values()) == sorted(set(numbers.values())):
        return False
    words = [(place, cell) for place, cell in enumerate(row) if cell and place not in numbers]
    recur = all(cell in column_of(others, place) for place, cell in words)
    return bool(others) and recur and (len(words) > 1 or bool(numbers))


def _names_more_columns(upper: list[str], lower: list[str]) -> bool:
    """Whether the upper row names a column that the lower leaves blank, and is no title or remark."""
    fills_a_blank = any(above and not below for above, below in zip(upper, lower, strict=False))
    is_remark = any(is_figure(cell) or cell.endswith(":") or cell.startswith("#") for cell in upper)
    return fills_a_blank and count_filled(upper) > 1 and not is_remark


def _goes_on_below(upper: list[str], rows: list[list[str]], wanted: Wanted) -> bool:
    """Whether the next row names the columns under a group's name, beside wanted ones that belong to no group."""
    if not rows:
        return False
    pairs = list(zip_longest(upper, rows[0], fillvalue=""))
    keeps_wanted = wanted.count_in(_joined(upper, rows[0])) >= max(1, wanted.count_in(upper))
    names_a_blank = any(below and not above and not _RULE.fullmatch(below) for above, below in pairs)
    no_years = ["" if _YEAR.fullmatch(cell) else cell for cell in rows[0]]
    return keeps_wanted and names_a_blank and not _count_values(no_years, rows[1:])


def _joined(upper: list[str], lower: list[str]) -> list[str]:
    return [below or above for above, below in zip_longest(upper, lower, fillvalue="")]


def _explains(rows: list[list[str]], of_numbers: set[int]) -> bool:
    """Whether the first row is a rule, or has words such as units wherever the others have figures."""
    row, *below = rows
    if any("---" in cell or "===" in cell for cell in row) and all(_RULE.fullmatch(cell) for cell in row if cell):
        return True
    units = 0
    other_words = 0
    values = 0
    others = [other for other in below if other != row]
    for place, cell in enumerate(row):
        if _NO_UNIT.fullmatch(cell):
            continue
        column = column_of(others, place)
        has_figures = (
            place in of_numbers and len(row) > 1 and are_figures(column[_MOST_EXPLAINING_ROWS - 1 :] or column)
        )
        if is_figure(cell) or cell in column or (has_figures and _YEAR.search(cell)):
            values += 1
        elif has_figures:
            units += 1
        elif not _IN_BRACKETS.fullmatch(cell):
            other_words += 1
    # A survey's row of questions is long, and one of them may well start with a number.
    return units > _UNITS_FOR_A_VALUE * values + bool(other_words)


def _spread(cells: list[str], grid: Grid, row: int) -> list[str]:
    """The header, in which a name that is merged over several columns is the name of each."""
    names = list(cells)
    for span in (span for span in grid.spans if span.row == row + 1):
        for place in range(span.first, min(span.last + 1, len(names))):
            names[place] = names[span.first]
    return names
