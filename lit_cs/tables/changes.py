"""Noticing that a new table spells a column otherwise than training did, where that changes what its cells mean."""

import numpy as np

from lit_cs.errors import warn
from lit_cs.tables.clocks import CLOCK_UNIT
from lit_cs.tables.dates import has_zone
from lit_cs.tables.numbers import unit_of
from lit_cs.tables.table import Table

_MULTIPLES = ("k", "K", "M", "B", "mn", "bn", "thousand", "million", "billion", "Lakh", "lakh", "万")
_HALFWAY = 10
"""By ratio, between a fraction and the same number in percent."""


def magnitude_of(values: np.ndarray) -> float:
    """The median size of the values that are neither 0 nor empty, or 0 if there are none."""
    sizes = np.abs(values)
    sizes = sizes[sizes > 0]
    return float(np.median(sizes)) if len(sizes) else 0.0


def check_unit(table: Table, column: str, values: np.ndarray, trained: str, magnitude: float, median: float) -> None:
    """Refuse, or warn of, values whose unit seems to differ from training's.

    A spreadsheet stores 6.5% as 0.065, and a person may type it as 6.5. Only their size tells which is meant.
    """
    found = unit_of(table, column)
    if found == trained or not (size := magnitude_of(values)):
        return
    filled = np.abs(values) > 0
    where = f"{table.name}, column {column!r}"
    if trained == "%":
        largest_fraction = _HALFWAY * magnitude or max(1, _HALFWAY * abs(median))
        if size > largest_fraction:
            problem = "{} has no percent sign, and training's cells had one. Write 6.5 percent as 6.5% or as 0.065"
            raise table.error(column, np.abs(values) > largest_fraction, problem)
        warn(f"{where}: training's cells had a percent sign. These have none, and are read as fractions: 0.5 is 50%")
    elif found == "%" and size * _HALFWAY < (magnitude or abs(median)):
        problem = "{} has a percent sign, which makes it a hundredth, and training's cells had none. Remove the signs"
        raise table.error(column, filled, problem)
    elif trained in _MULTIPLES and size > _HALFWAY * magnitude:
        raise table.error(column, filled, f"{{}} has no unit, and training's cells were in {trained}. Add the unit")
    elif trained == CLOCK_UNIT:
        warn(f"{where}: training's cells were times such as 22:20. These are bare numbers, and are read as seconds")
    elif found == CLOCK_UNIT and magnitude:
        warn(f"{where}: training's cells were bare numbers. These are times such as 22:20, and are read as seconds")


def check_zone(table: Table, column: str, trained_with_zone: bool | None) -> None:
    found = has_zone(table, column)
    if None in (found, trained_with_zone) or found == trained_with_zone:
        return
    change = "had a time zone, and these have none" if trained_with_zone else "had no time zone, and these have one"
    warn(
        f"{table.name}, column {column!r}: training's times {change}. Times without a zone are taken as UTC, so "
        "these may be hours off. Give them as in training"
    )
