"""A short cut for a table of a few rows, such as one record: pandas takes milliseconds for a column of any length.

It takes only plain cells: those that `Column.read` would read in the same way, and that need no warning or error.
"""

import datetime as dt
import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from lit_cs.tables.cells import FLAGS, spelled
from lit_cs.tables.columns import Column
from lit_cs.tables.numbers import LARGEST, numbers_among
from lit_cs.tables.table import Dialect, Table

_FEW_ROWS = 64
_SCALARS = str | int | float | np.integer | dt.date | None
_DECIMAL = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")
_ISO_TIME = re.compile(r"[12]\d{3}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d)?(?:Z|[-+]\d\d:\d\d)?)?")
_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)


def plain_values(columns: Sequence[Column], table: Table) -> dict[str, np.ndarray]:
    """What `Column.read` gives, by name, for those columns whose cells are all plain."""
    if len(table) > _FEW_ROWS:
        return {}
    cells = dict(zip(table.frame.columns.tolist(), table.frame.to_numpy(object).T.tolist(), strict=True))
    found = {}
    for column in columns:
        values = [_value(cell, column, table.dialect) for cell in cells.get(column.name, ())]
        if values and None not in values:
            found[column.name] = np.array(values)
    return found


def _value(cell: Any, column: Column, dialect: Dialect) -> float | None:
    if column.kind not in _READERS or not isinstance(cell, _SCALARS):
        return None
    if cell is None or cell == "" or cell != cell:
        empty = -1 if column.kind == "category" else math.nan
        return empty if column.flags_empty else None
    if dialect.missing_values and spelled(cell) in dialect.missing_values:
        return None
    return _READERS[column.kind](cell, column, dialect)


def _position(cell: Any, column: Column, dialect: Dialect) -> int | None:
    return column.position_of.get(cell if isinstance(cell, str) else spelled(cell))


def _flag(cell: Any, column: Column, dialect: Dialect) -> float | None:
    return FLAGS.get(spelled(cell).lower())


def _number(cell: Any, column: Column, dialect: Dialect) -> float | None:
    if isinstance(cell, str) and dialect.decimal != "," and _DECIMAL.fullmatch(cell):
        cell = float(cell)
    if column.unit or isinstance(cell, (str, dt.date)) or abs(cell) > LARGEST:
        return None
    return None if cell in numbers_among(dialect.missing_values) else float(cell)


def _days(cell: Any, column: Column, dialect: Dialect) -> float | None:
    text = spelled(cell) if getattr(cell, "tzinfo", None) is None else cell.isoformat()
    if column.date_format or dialect.date_format or not _ISO_TIME.fullmatch(text):
        return None
    with suppress(ValueError):  # such as the 30th of February
        time = dt.datetime.fromisoformat(text)
        if column.has_zone in (None, time.tzinfo is not None):
            return (time.replace(tzinfo=time.tzinfo or dt.UTC) - _EPOCH) / dt.timedelta(days=1)
    return None


_READERS: dict[str, Callable[[Any, Column, Dialect], float | None]] = {
    "category": _position,
    "boolean": _flag,
    "number": _number,
    "date": _days,
}
