"""Which of a column's marks are for decimals, and which for thousands."""

import re
from functools import cache
from typing import NamedTuple

import pandas as pd

from lit_cs.tables import advice, units
from lit_cs.tables.cells import Text
from lit_cs.tables.table import Dialect, Table

IN_DOUBT = r"\s*[-+]?[1-9]\d{0,2}[.,]\d{3}\s*"
"""A number whose one mark may be either."""
_COMMA_IS_NO_DECIMAL = ("$", "US$", "£", "¥", "₹", "₩", "円", "元", "USD", "GBP", "JPY", "CNY", "INR")
_AROUND_A_NUMBER = "$€£¥%()+-\N{MINUS SIGN} \xa0"
_IP_ADDRESS = r"(?:[12]?\d?\d\.){3}[12]?\d?\d"
_NO_PROOF = re.compile(rf"[1-9],[1-9]|{_IP_ADDRESS}")
"""Two choices of a survey are no decimal."""
_CELLS_AS_PROOF = 50_000
_TYPOS = 0.05


class Marks(NamedTuple):
    decimal: str
    thousands: str = ""

    def can_read(self, values: pd.Series) -> pd.Series:
        return values.str.fullmatch(_pattern(self))

    def read(self, values: pd.Series) -> pd.Series:
        if self.thousands:
            values = values.str.replace(self.thousands, "")
        return values.str.replace(self.decimal, ".").astype(float)


@cache
def _pattern(marks: Marks) -> str:
    whole = r"\d+"
    if mark := re.escape(marks.thousands):
        whole += rf"|[1-9]\d{{0,2}}(?:{mark}\d{{2,3}})*{mark}\d{{3}}"
    point = re.escape(marks.decimal)
    return rf"[-+]?(?:(?:{whole})(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d+)?"


_USUAL = [Marks(decimal, thousands) for decimal in ".," for thousands in ("", *",. '’") if thousands != decimal]


def looks_like_grouped_codes(values: pd.Series) -> pd.Series:
    """Groups of digits that are no number by any marks, such as a version, an IP address or a phone number."""
    codes = values.str.fullmatch(r"\+?\d+(?:(?:[., ]|, )\d+)+")
    for marks in _USUAL:
        if codes.any():
            codes &= ~marks.can_read(values)
    return codes | values.str.fullmatch(_IP_ADDRESS)


def allowed_marks(table: Table, column: str) -> list[Marks]:
    """Those that the options, and the column's earlier chunks, leave."""
    dialect = table.dialect
    given = dialect.thousands
    found = [*_USUAL, *(Marks(decimal, given) for decimal in ".," if given and given != decimal)]
    if dialect.binds("thousands"):
        found = [marks for marks in found if marks.thousands in ("", given) and marks.decimal != given]
    decimal = dialect.decimal if dialect.binds("decimal") else table.spelling.marks.get(column, "")[:1]
    return [marks for marks in found if marks.decimal == (decimal or marks.decimal)]


def find_marks(
    table: Table, column: str, cells: Text, bare: pd.Series, unit: str, trained: str | None, *, feature: bool
) -> Marks:
    """The marks that read all values, which are `bare` of their unit. `trained` is as for `decimal_in_doubt`."""
    allowed = allowed_marks(table, column)
    readers = _readers(bare, allowed)
    if len(readers) == 1 and _rests_on_typos(table, cells, bare, *readers.values()):
        allowed = [marks for marks in allowed if marks.decimal not in readers] or allowed
        readers = _readers(bare, allowed)
    if not readers:
        best = max(allowed, key=lambda marks: cells.share(marks.can_read(bare)))
        unreadable = ~best.can_read(bare)
        if _readers(bare, _USUAL) and len(allowed) < len(_USUAL) and cells.share(unreadable) > _TYPOS:
            problem = "{} is not a number by the marks of the rows before, or of --data.decimal and --data.thousands"
            raise table.error(column, cells.spread(unreadable, False), f"{problem}. Leave those options out")
        raise advice.stray_cells(table, column, cells, unreadable, "{} is not a number", feature=feature)
    marked = bare.str.contains("[.,]")
    marks = next(iter(readers.values()))
    if len(readers) > 1 and marked.any():
        decimal = decimal_in_doubt(table, bare[marked], unit, trained)
        if decimal is None:
            problem = "{} may have a mark for decimals or thousands. Give --data.decimal '.' or --data.decimal ','"
            raise table.error(column, cells.spread(marked, False), problem)
        marks = readers[decimal]
    if marked.any():
        settle(table, column, marks, cells.values[marked].iloc[0])
    return marks


def settle(table: Table, column: str, marks: Marks, example: str) -> None:
    """Keep the marks for the column's later chunks, and for the model."""
    if len(table.spelling.marks.get(column, "")) <= len(marks.thousands):
        table.spelling.marks[column] = "".join(marks)
    for option, mark in marks._asdict().items():
        if mark not in ("", getattr(table.dialect, option)) and mark in example and (option, mark) != ("decimal", "."):
            what = "decimals" if option == "decimal" else "thousands"
            table.spelling.tell(option, f"{mark!r} marks {what}, as in {example!r} of column {column!r}")


def _readers(values: pd.Series, allowed: list[Marks]) -> dict[str, Marks]:
    """For each decimal mark, the simplest marks that read all the values."""
    found: dict[str, Marks] = {}
    for marks in allowed:
        if marks.decimal not in found and marks.can_read(values.head(100)).all() and marks.can_read(values).all():
            found[marks.decimal] = marks
    return found


def _rests_on_typos(table: Table, cells: Text, bare: pd.Series, marks: Marks) -> bool:
    """One 1,5 among many such as 1.234 must not make thousands of those, in a file that has decimal points."""
    if marks.thousands not in (".", ","):
        return False
    are_in_doubt = bare.str.fullmatch(IN_DOUBT) & bare.str.contains(marks.thousands, regex=False)
    proofs = cells.share(bare.str.contains("[.,]") & ~are_in_doubt)
    return proofs < _TYPOS * cells.share(are_in_doubt) and marks.thousands in _decimals_shown(table)


def decimal_in_doubt(table: Table, marked: pd.Series | list[str], unit: str, trained: str | None) -> str | None:
    """The decimal mark of a column whose `marked` values are all such as 1,976; or None if nothing tells.

    `trained` has the marks that the column had in training, and is None before training.
    """
    mark = "," if "," in next(iter(marked)) else "."
    shown = _decimals_shown(table)
    if len(shown) == 1:
        return next(iter(shown))
    earlier = [_given_marks(table.dialect, unit), trained or ""]
    if alike := [marks for marks in earlier if mark in marks]:
        return alike[0][0]
    if shown or any(marks.startswith(",") for marks in earlier):
        return None
    if mark == ".":
        return None if table.spelling.has_semicolons or (unit not in ("", "%") and trained is None) else "."
    # Money seldom has a third decimal, but a price of fuel does.
    is_no_price = trained is not None or unit in _COMMA_IS_NO_DECIMAL or any(len(value) > 5 for value in marked)
    return "." if units.is_currency(unit) and is_no_price else None


def _given_marks(dialect: Dialect, unit: str) -> str:
    if not (dialect.decimal or dialect.thousands):
        return ""
    decimal = dialect.decimal or ("," if dialect.thousands == "." else ".")
    of_money = ",.".replace(decimal, "") if units.is_currency(unit) else ""
    return decimal + (dialect.thousands or of_money)


def _decimals_shown(table: Table) -> set[str]:
    """The decimal marks that the first rows of any columns of numbers prove."""
    spelling = table.spelling
    if spelling.decimals_shown is None:
        spelling.decimals_shown = set()
        frame = table.frame.head(max(20, _CELLS_AS_PROOF // table.frame.shape[1]))
        for name, cells in zip(frame, frame.to_numpy(object).T, strict=True):
            texts = [cell for cell in cells if isinstance(cell, str)] if spelling.wanted.may_hold_numbers(name) else []
            values = {" ".join(cell.strip(_AROUND_A_NUMBER).split()) for cell in texts if re.search(r"\d", cell)}
            readers = {one.decimal for one in _USUAL if all(re.fullmatch(_pattern(one), value) for value in values)}
            marked = [value for value in values if re.search("[.,]", value)]
            if len(readers) == 1 and (spelling.has_semicolons or not all(map(_NO_PROOF.fullmatch, marked))):
                spelling.decimals_shown |= readers
    return spelling.decimals_shown
