"""What to tell the user about cells that cannot be read. Each flag that is printed must get them further."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from lit_cs.tables.cells import Text
from lit_cs.tables.table import CellError, Table, as_flags

_MOST_LISTED = 5


def categories_advice(column: str) -> str:
    return f"; if the column holds categories, give {as_flags(categorical=[column])}"


def missing_values_with(table: Table, cells: Iterable[str]) -> list[str]:
    """The list for `--data.missing_values`: the values that were given, and these."""
    return [*table.dialect.missing_values, *list(dict.fromkeys(cells))[:_MOST_LISTED]]


def stray_cells(table: Table, column: str, cells: Text, stray: pd.Series, problem: str, *, feature: bool) -> CellError:
    """The error for values that no other spelling of the column would make readable."""
    values = cells.values[stray]
    rows = cells.spread(stray, False)
    if values.iloc[0] in table.frame:
        return table.error(column, rows, f"{problem}. It repeats the header: remove that row")
    wordless = ~values.str.contains(r"\d") | values.str.startswith("#")  # as a spreadsheet's #DIV/0! does
    missing = missing_values_with(table, values[wordless] if wordless.iloc[0] else values)
    if wordless.iloc[0]:
        advice = f"If it means that there is no value, give {as_flags(missing_values=missing)}"
    else:
        advice = f"Mend the cell, or to take it as empty, give {as_flags(missing_values=missing)}"
    options: dict[str, Any] = {"missing_values": missing}
    if feature:
        advice += categories_advice(column)
        is_typo = len(values) <= _MOST_LISTED and cells.share(stray) < 0.05
        if not (wordless.all() or is_typo):
            options = {"categorical": [column]}
    return table.error(column, rows, f"{problem}. {advice}", **options)
