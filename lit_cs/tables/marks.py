"""The marks for decimals and thousands, and which of them would make a column readable."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from lit_cs.tables.cells import Text
from lit_cs.tables.table import Table

_SAMPLE_ROWS = 200


class Marks(NamedTuple):
    decimal: str
    thousands: str = ""

    def can_read(self, values: pd.Series) -> pd.Series:
        whole = r"\d+"
        if mark := re.escape(self.thousands):
            whole += rf"|[1-9]\d{{0,2}}(?:{mark}\d{{2,3}})*{mark}\d{{3}}"
        point = re.escape(self.decimal)
        return values.str.fullmatch(rf"[-+]?(?:(?:{whole})(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d+)?")

    def read(self, values: pd.Series) -> pd.Series:
        if self.thousands:
            values = values.str.replace(self.thousands, "")
        return values.str.replace(self.decimal, ".").astype(float)


_USUAL = [Marks(decimal, thousands) for decimal in ".," for thousands in ("", *",. '’") if thousands != decimal]


def looks_like_grouped_codes(values: pd.Series) -> pd.Series:
    """Groups of digits that are no number by any marks, such as a version, an IP address or a phone number."""
    codes = values.str.fullmatch(r"\+?\d+(?:(?:[., ]|, )\d+)+")
    for marks in _USUAL:
        if codes.any():
            codes &= ~marks.can_read(values)
    return codes


def better_marks(cells: Text, present: Marks) -> list[Marks]:
    """The marks that read the most rows, if those are more than now. Several read the same cells differently."""
    shares = {marks: cells.share(marks.can_read(cells.values)) for marks in _USUAL}
    best = max(shares.values())
    if best <= cells.share(present.can_read(cells.values)):
        return []
    simplest: dict[str, Marks] = {}
    for marks in _USUAL:
        if shares[marks] == best:
            simplest.setdefault(marks.decimal, marks)
    return sorted(simplest.values(), key=lambda marks: marks.decimal != present.decimal)


def column_that_needs(table: Table, present: Marks, other: Marks) -> str | None:
    """A column whose first rows the `present` marks can read, and the `other` ones cannot."""
    for name, cells in table.frame.head(_SAMPLE_ROWS).items():
        typed = cells[np.array([isinstance(cell, str) for cell in cells], bool)].astype(str).str.strip()
        if (present.can_read(typed) & ~other.can_read(typed)).any() and present.can_read(typed).mean() > 0.5:
            return name
    return None
