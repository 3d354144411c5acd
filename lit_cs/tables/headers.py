"""Finding and cleaning a table's column names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from lit_cs.errors import listed, require, warn
from lit_cs.tables.table import Dialect

PREVIEW_ROWS = 200


def clean_name(name: object) -> str:
    return "" if name is None or name != name else unicodedata.normalize("NFC", str(name)).strip()


def unnamed(position: int) -> str:
    return f"Unnamed: {position}"  # as pandas names it, so that a file and its DataFrame agree


def is_unnamed(name: str) -> bool:
    """Whether a column had no name. That includes an index that pandas has saved, read, and saved again."""
    return bool(re.fullmatch(r"Unnamed: \d+(\.\d+)*", name))


def column_names(cells: Iterable[Any]) -> list[str]:
    return [clean_name(cell) or unnamed(position) for position, cell in enumerate(cells)]


def distinct_names(names: Iterable[str], source: object, unique: Collection[str]) -> list[str]:
    """The names, with repeats numbered.

    A second `a` is `a.1`, as pandas names it. Those in `unique` must not repeat: a target's copy gives it away.
    """
    names = list(names)
    repeated = [name for name, times in Counter(names).items() if times > 1]
    barred = [name for name in repeated if name in unique]
    require(not barred, f"{source} has several columns named {listed(barred)}: rename all but the one that is meant")
    for name in repeated:
        free = (new for number in count(1) if (new := f"{name}.{number}") not in names)
        places = [place for place, other in enumerate(names) if other == name][1:]
        for place in places:
            names[place] = next(free)
        new_names = listed(names[place] for place in places)
        warn(f"{source} has several columns named {name!r}. After the first, they are named {new_names}")
    return names


def find_header(rows: list[list[Any]], path: Path, dialect: Dialect, expected: Sequence[str]) -> tuple[int, list[str]]:
    """How many of a file's first `rows` lie above the data, and the header's cells."""
    rows = [[clean_name(cell) for cell in row] for row in rows]
    filled = [number for number, row in enumerate(rows) if number >= dialect.skip_rows and any(row)]
    require(filled, f"{path} is empty" + (f" after {dialect.skip_rows} skipped rows" if dialect.skip_rows else ""))
    first, *others = (rows[number] for number in filled)
    if dialect.header is False:
        return filled[0], [str(number + 1) for number in range(len(first))]
    require(
        dialect.header or not _is_data(first, others),
        f"{path}: row {filled[0] + 1} looks like data. If there is no header, give --data.header false, and the "
        "columns are named 1, 2, ... If it is the header, give --data.header true",
    )
    matches = [len(set(expected) & set(row)) for row in rows]
    best = max(range(len(rows)), key=lambda number: (matches[number], number == filled[0]))
    require(
        best == filled[0] or dialect.header,
        f"{path}: the header seems to be in row {best + 1}. To start there, give --data.skip_rows {best}"
        + (". If there is none, give --data.header false" if all(map(str.isdigit, expected)) else ""),
    )
    return filled[0] + 1, first


def _is_data(first: list[str], others: list[list[str]]) -> bool:
    """Whether each cell is a number or recurs in its column. Rising numbers, such as years, may well be names."""
    below = {(place, cell) for row in others if row != first for place, cell in enumerate(row)}
    numbers = {place: float(cell) for place, cell in enumerate(first) if re.fullmatch(r"[-+]?\d*\.?\d+", cell)}
    if len(numbers) == len(first) and list(numbers.values()) == sorted(set(numbers.values())):
        return False
    words = [(place, cell) for place, cell in enumerate(first) if cell and place not in numbers]
    return bool(below) and all(word in below for word in words) and (len(words) > 1 or bool(numbers))
