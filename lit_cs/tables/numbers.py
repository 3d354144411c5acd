"""From a column's cells to numbers."""

from contextlib import suppress

import numpy as np
import pandas as pd

from lit_cs.tables import advice, clocks, units
from lit_cs.tables.casting import cast_column
from lit_cs.tables.cells import Text, text
from lit_cs.tables.marks import find_marks
from lit_cs.tables.table import Table, as_flags

LARGEST = 1e30
_NUMERIC_KINDS = ("integer", "floating", "mixed-integer-float", "decimal", "empty")
"""As pandas infers them."""
_DIGITS = r"(?:\d[\d.,'’ ]*|[.,]\d+)(?:[eE][-+]?\d+)?"
_NUMBER_LIKE = (
    rf"[(<>~]?\s?[-+]?\s?(?:{units.SYMBOL}\s*\(?)?[-+]?{_DIGITS}(?:\s?(?:%|{units.SYMBOL}))?[-)]?"
    r"|(?i:[-+]?inf(?:inity)?)"
)
_WITH_UNIT = r"(?:[A-Z]{3} )?[-+]?\d[\d.,]*(?: ?[^\W\d]{1,4})?"


def looks_like_numbers(cells: Text) -> pd.Series:
    """Which values are numbers in some spelling, readable or not."""
    values = units.plain_digits(cells.values)
    return values.str.fullmatch(f"(?:{_NUMBER_LIKE})") | clocks.looks_like_days_and_hours(values)


def looks_like_quantities(cells: Text) -> pd.Series:
    return cells.values.str.fullmatch(_WITH_UNIT)


def plain_numbers(table: Table, column: str, marks: str | None = None) -> np.ndarray | None:
    """The values of a column that holds numbers or durations alone, with no sign of a unit; else None."""
    if (key := ("numbers", column)) not in table.examined:
        cells = table.cells(column)
        table.examined[key] = None
        kind = pd.api.types.infer_dtype(np.asarray(cells) if type(cells) is pd.arrays.NumpyExtensionArray else cells)
        if kind in ("timedelta", "timedelta64"):
            seconds = pd.to_timedelta(table.frame[column]) / pd.Timedelta(seconds=1)
            table.examined[key] = seconds.to_numpy(float, na_value=np.nan)
            table.examined["unit", column] = clocks.CLOCK_UNIT
        elif kind in _NUMERIC_KINDS or pd.api.types.is_numeric_dtype(cells):
            table.examined[key] = cells.to_numpy(np.float64, na_value=np.nan)
        elif kind == "string":
            table.examined[key] = cast_column(table, column, marks)
    return table.examined[key]


def numbers(
    table: Table, column: str, *, feature: bool = True, unit: str | None = None, marks: str | None = None
) -> np.ndarray:
    """float64, with NaN for empty cells. A percentage is a fraction, and a duration is in seconds.

    `unit` and `marks` are what the column had in training, which settles what its own cells leave open.
    """
    feature = feature and unit is None  # once a model is trained, the column cannot become categories
    values = plain_numbers(table, column, marks)
    if values is None:
        values = _stored_or_parsed(table, column, feature, unit, marks)
    if table.dialect.missing_values:
        values = np.where(np.isin(values, numbers_among(table.dialect.missing_values)), np.nan, values)
    if (too_large := (values > LARGEST) | (values < -LARGEST)).any():
        missing = advice.missing_values_with(table, map(str, np.unique(values[too_large])))
        problem = "{} is infinite or too large to compute with. To take it as empty, give "
        raise table.error(column, too_large, problem + as_flags(missing_values=missing), missing_values=missing)
    return values


def numbers_among(cells: tuple[str, ...]) -> list[float]:
    found = []
    for cell in cells:
        with suppress(ValueError):
            found.append(float(cell))
    return found


def unit_of(table: Table, column: str) -> str:
    """The unit that `numbers` found, if any."""
    return table.examined.get(("unit", column), "")


def _stored_or_parsed(
    table: Table, column: str, feature: bool, known_unit: str | None, known_marks: str | None
) -> np.ndarray:
    """A column's numbers. Text is parsed, and cells that a workbook or DataFrame holds as numbers are kept."""
    cells = table.frame[column]
    if cells.dtype != object or not (stored := cells.map(lambda cell: isinstance(cell, int | float))).any():
        return _parsed(table, column, feature, known_unit, known_marks)
    values = cells.where(stored).to_numpy(float, copy=True)
    bare = np.abs(values) > 0
    spelled = table.take(~stored.to_numpy(bool))
    values[~stored] = _parsed(spelled, column, feature, known_unit, known_marks)
    unit = unit_of(spelled, column)
    # A workbook stores 6.5% as 0.065. Beside a record's '7%', nothing says that its 6.5 is not meant as 6.5%.
    if (units.is_measure(unit) or (unit == "%" and table.of_records)) and bare.any():
        raise units.other_unit(table, column, bare, unit, trained=known_unit is not None, feature=feature)
    table.examined["unit", column] = unit
    return values


def _parsed(table: Table, column: str, feature: bool, known_unit: str | None, known_marks: str | None) -> np.ndarray:
    cells = text(table, column).measured()
    digits = Text(units.plain_digits(cells.values), cells.codes)
    are_clocks = clocks.looks_like_clocks(digits.values)
    if are_clocks.any() and (known_unit == clocks.CLOCK_UNIT or cells.mostly(are_clocks)):
        if not are_clocks.all():
            raise advice.stray_cells(table, column, cells, ~are_clocks, "{} is not a time", feature=feature)
        table.examined["unit", column] = clocks.CLOCK_UNIT
        return cells.spread(clocks.seconds(table, column, digits), np.nan)
    values, unit = units.without_unit(table, column, cells, known_unit, feature=feature)
    table.examined["unit", column] = unit
    marks = find_marks(table, column, cells, values, unit, known_marks, feature=feature)
    return cells.spread(marks.read(values) / (100 if unit == "%" else 1), np.nan)
