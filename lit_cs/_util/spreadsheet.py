"""CSV output in which users' text stays text."""

import re
from typing import IO

import pandas as pd

# A spreadsheet runs a cell that starts so, unless it is just a number.
_FORMULA = re.compile(r"(?![-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?\Z)(?:\s*[=+\-@]|[\t\r])")


def write_csv(table: pd.DataFrame, file: IO[str], *, header: bool = True, separator: str = ",") -> int:
    """Write the table with a ' before each cell that would run as a formula, and return how many there were."""
    marked = 0

    def as_text(cell: object) -> object:
        nonlocal marked
        if isinstance(cell, str) and _FORMULA.match(cell):
            marked += 1
            return f"'{cell}"
        return cell

    text_columns = table.select_dtypes(exclude=["number", "bool", "datetime", "datetimetz"])
    table = table.assign(**{name: pd.Series(map(as_text, table[name]), table.index, object) for name in text_columns})
    table = table.rename(columns=as_text) if header else table
    # With CRLF as the line end, a lone CR inside a cell is quoted too.
    table.to_csv(file, sep=separator, header=header, index=False, lineterminator="\r\n")
    return marked
