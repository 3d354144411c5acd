"""What to tell the user about cells that cannot be read. Each flag that is printed must get them further."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from lit_cs.tables.cells import Text
from lit_cs.tables.marks import Marks, better_marks, column_that_needs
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


def no_numbers(table: Table, column: str, cells: Text, bare: pd.Series, marks: Marks, *, feature: bool) -> CellError:
    """The error for a column that these marks cannot read. `bare` has its values without their unit."""
    unreadable = ~marks.can_read(bare)
    better = better_marks(Text(bare, cells.codes), marks)
    if not better:
        return stray_cells(table, column, cells, unreadable, "{} is not a number", feature=feature)
    readable_then = better[0].can_read(bare)
    rows = cells.spread(unreadable & readable_then, False)
    was_given = table.dialect.decimal or table.dialect.thousands
    if was_given and (other := column_that_needs(table, marks, better[0])) not in (None, column):
        problem = f"{{}} is not a number by the marks that column {other!r} has. Write both columns alike"
        if feature:
            return table.error(column, rows, f"{problem}, or give {as_flags(exclude=[column])}", exclude=[column])
        return table.error(column, rows, problem)
    choices = [_options(table, one) for one in better]
    advice = "; ".join(f"{_purpose(one)} give {_flags(one)}" for one in choices)
    words = cells.values[~bare.str.contains(r"\d")]
    missing = missing_values_with(table, words) if len(words) else []
    return table.error(
        column, rows, f"{{}} is not a number as it stands: {advice}", **choices[0], missing_values=missing
    )


def _options(table: Table, marks: Marks) -> dict[str, str]:
    options = {}
    if marks.decimal != (table.dialect.decimal or "."):
        options["decimal"] = marks.decimal
    if marks.thousands:
        options["thousands"] = marks.thousands
    elif table.dialect.thousands == marks.decimal:  # one mark cannot be both
        options["thousands"] = "," if marks.decimal == "." else "."
    return options


def _purpose(options: dict[str, str]) -> str:
    if "decimal" not in options:
        return "for thousands marks"
    return "for decimal commas" if options["decimal"] == "," else "for decimal points"


def _flags(options: dict[str, str]) -> str:
    """The flags that set these marks, in quotes, where a lone mark is easier to see."""
    return " ".join(f"--data.{name} {mark!r}" for name, mark in options.items())
