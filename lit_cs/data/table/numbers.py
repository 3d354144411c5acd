"""From a column's cells to numbers."""

import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lit_cs.data.table.cells import Text, text
from lit_cs.data.table.table import Table

_LARGEST = 1e30
_SYMBOLS = "".join(sign for sign in map(chr, range(0x2100)) if unicodedata.category(sign) == "Sc") + "円元"
_SYMBOL = rf"[A-Z]{{0,2}}[{_SYMBOLS}]"
_CURRENCY = rf"(?:{_SYMBOL}|USD|EUR|GBP|JPY|CNY|CHF|INR|CAD|AUD|BRL|SEK|NOK|DKK|PLN|Rs\.?|kr\.?|zł)"
_DIGITS = r"(?:\d[\d.,'’ ]*|[.,]\d+)(?:[eE][-+]?\d+)?"
_NUMBER_LIKE = (
    rf"[(<>~]?\s?[-+]?\s?(?:{_SYMBOL}\s*\(?)?[-+]?{_DIGITS}(?:\s?(?:%|{_SYMBOL}))?[-)]?|(?i:[-+]?inf(?:inity)?)"
)
_WITH_UNIT = r"(?:[A-Z]{3} )?[-+]?\d[\d.,]*(?: ?[^\W\d]{1,4})?"
_DAYS, _CLOCK = r"(?:-?\d+ days?,? \+?)", r"\d\d?:\d\d:\d\d(?:\.\d+)?"
_COMMA_IS_NO_DECIMAL = ("$", "US$", "£", "¥", "₹", "₩", "円", "元", "USD", "GBP", "JPY", "CNY", "INR")
_FEW_AMOUNTS = 20


def looks_like_numbers(cells: Text) -> pd.Series:
    """Which values are numbers in some spelling, readable or not."""
    return _plain_digits(cells.values).str.fullmatch(f"(?:{_NUMBER_LIKE}|{_DAYS}{_CLOCK})")


def looks_like_quantities(cells: Text) -> pd.Series:
    return cells.values.str.fullmatch(_WITH_UNIT)


def _plain_digits(values: pd.Series) -> pd.Series:
    """Full-width digits, no-break spaces and the typographic minus, as ASCII."""
    return values if values.str.isascii().all() else values.str.normalize("NFKC").str.replace("\N{MINUS SIGN}", "-")


def plain_numbers(table: Table, column: str) -> np.ndarray | None:
    """The values of a column that holds numbers or durations alone, with no sign of a unit; else None."""
    if (key := ("numbers", column)) not in table.examined:
        cells, table.examined[key] = table.frame[column], None
        kind = pd.api.types.infer_dtype(cells)
        if kind in ("timedelta", "timedelta64"):
            table.examined[key] = (pd.to_timedelta(cells) / pd.Timedelta(seconds=1)).to_numpy(float, na_value=np.nan)
        elif pd.api.types.is_numeric_dtype(cells) or kind in ("integer", "floating", "mixed-integer-float", "decimal"):
            table.examined[key] = pd.to_numeric(cells).to_numpy(dtype=np.float64, na_value=np.nan)
        elif kind == "string" and table.dialect.thousands != ".":
            table.examined[key] = _cast(pa.array(cells, from_pandas=True), table.dialect.decimal)
    return table.examined[key]


def _cast(cells: Any, decimal: str | None) -> np.ndarray | None:
    if decimal == ",":
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
    try:
        # pyarrow goes on after a cell that fails, so a column of words is found out on its first rows.
        _, values = (pc.ascii_trim_whitespace(part).cast(pa.float64()) for part in (cells[:100], cells))
    except pa.ArrowInvalid:
        return None
    return values.to_numpy(zero_copy_only=False)


def numbers(table: Table, column: str, *, feature: bool = True, unit: str | None = None) -> np.ndarray:
    """float64, with NaN for empty cells. A percentage is a fraction, and a duration is in seconds.

    `unit` is what `unit_of` gave in training, which has then settled how the column is spelled.
    """
    cells, values = table.frame[column], plain_numbers(table, column)
    if values is None and cells.dtype == object and (stored := cells.map(lambda c: isinstance(c, int | float))).any():
        # Cells that a workbook or DataFrame holds as numbers have no spelling for the dialect to apply to.
        values = cells.where(stored).to_numpy(float, copy=True)
        values[~stored] = _parsed(table.take(~stored.to_numpy(bool)), column, feature, unit)
    values = _parsed(table, column, feature, unit) if values is None else values
    if table.dialect.missing_values:
        markers = pd.to_numeric(pd.Series(table.dialect.missing_values), errors="coerce")
        values = np.where(np.isin(values, markers), np.nan, values)
    if (too_large := np.abs(values) > _LARGEST).any():
        raise table.error(column, too_large, "{} is infinite or too large to compute with")
    return values


def unit_of(table: Table, column: str) -> str:
    """The currency or percent sign that `numbers` found, if any."""
    return table.examined.get(("unit", column), "")


def _parsed(table: Table, column: str, feature: bool, known_unit: str | None) -> np.ndarray:
    cells, dialect = text(table, column).measured(), table.dialect
    if len(cells.values) and cells.values.str.fullmatch(f"{_DAYS}?{_CLOCK}").all():
        return cells.spread(pd.to_timedelta(cells.values.str.replace(",", "")).dt.total_seconds(), np.nan)
    values, unit = _without_unit(table, column, cells, known_unit)
    table.examined["unit", column] = unit
    decimal, is_money = dialect.decimal or ".", unit not in ("", "%")
    # Money seldom has a third decimal, so there the other mark can only set off thousands.
    thousands = dialect.thousands or is_money * {".": ",", ",": "."}[decimal]
    mark, point = re.escape(thousands), re.escape(decimal)
    whole = r"\d+" + rf"|[1-9]\d{{0,2}}(?:{mark}\d{{2,3}})*{mark}\d{{3}}" * bool(thousands)
    valid = values.str.fullmatch(rf"[-+]?(?:(?:{whole})(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d+)?")
    if not valid.all():
        advice, flags = _advice(values[~valid], table, column if feature else None)
        raise table.error(column, cells.spread(~valid, False), f"{{}} is not a number. {advice}", **flags)
    marked = values.str.contains("[.,]") & (
        is_money and known_unit is None and not (dialect.decimal or dialect.thousands)
    )
    doubtful = r"-?[1-9]\d{0,2}\.\d{3}" + r"|-?\d,\d{3}" * (unit not in _COMMA_IS_NO_DECIMAL)
    if marked.any() and values[marked].str.fullmatch(f"(?:{doubtful})").all():
        problem = "{} may have a mark for decimals or thousands. Give --data.decimal '.' or --data.decimal ','"
        raise table.error(column, cells.spread(marked, False), problem)
    values = (values.str.replace(thousands, "") if thousands else values).str.replace(decimal, ".")
    return cells.spread(values.astype(float) / (100 if unit == "%" else 1), np.nan)


def _without_unit(table: Table, column: str, cells: Text, known_unit: str | None) -> tuple[pd.Series, str]:
    """The values without their one currency or percent sign, and with accountants' negatives and zeros spelled out."""
    values = _plain_digits(cells.values)
    bare = values.str.replace(rf"^([-+(\s]*){_CURRENCY}\s*([-+(\d.,])", r"\1\2", regex=True)
    bare = bare.str.replace(rf"([\d.)])\s*(?:{_CURRENCY}|%)([-)]?)$", r"\1\2", regex=True)
    units = values[bare != values].str.extract(f"({_CURRENCY}|%)", expand=False).reindex(values.index)
    unit = (units.notna().any() and known_unit) or str(units.mode().get(0, ""))
    plain = bare.str.fullmatch(r"[-+]?[\d.,]*[1-9][\d.,]*") & units.isna()
    if (other := (units.notna() & (units != unit)) | (plain & (unit == "%"))).any():
        raise table.error(column, cells.spread(other, False), f"{{}} is not in {unit}, as others are. Use one unit")
    bare = bare.mask(units.notna() & (bare == "-"), "0").str.replace(r"^([-+])\s+", r"\1", regex=True)
    # Among a few whole numbers, 2- may as well be a grade, and (2) a code.
    amounts = unit or known_unit is not None or len(bare) > _FEW_AMOUNTS or bare.str.contains("[.,]").any()
    for negative in (r"^\(\s*([\d.,].*?)\s*\)$", r"^([\d.,].*)-$") if amounts else ():
        bare = bare.str.replace(negative, r"-\1", regex=True)
    return bare, unit


def _advice(unreadable: pd.Series, table: Table, feature: str | None) -> tuple[str, dict[str, Any]]:
    """What to do about the first cell, and the flags that are likely to settle them all."""
    first = unreadable.iloc[0]
    if first in table.frame:
        return "It repeats the header: remove that row", {}
    marked = unreadable.str.fullmatch(r"[-+]?[\d.,'’ ]*\d[\d.,'’ ]*(?:[eE][-+]?\d+)?")
    wordless = ~unreadable.str.contains(r"\d") | unreadable.str.startswith("#")  # as a spreadsheet's #DIV/0! does
    flags: dict[str, Any] = {"missing_values": unreadable[wordless].head(5).tolist()} if wordless.any() else {}
    if feature and not (marked | wordless).all():
        flags["categorical"] = [feature]
    if marked.iloc[0]:
        if table.dialect.decimal == "," and re.fullmatch(r"[-+]?\d*\.\d+", first):
            return "For thousands marks give --data.thousands '.'; for decimal points, --data.decimal '.'", flags
        mark = next(
            (mark for mark in " '’" if mark in first), "." if unreadable.str.contains(r"\..*[,.]").any() else ","
        )
        comma = mark == "." or unreadable[marked].str.contains(r",(?:\d\d?|\d{4,})$").any()
        flags |= ({"decimal": ","} if comma else {}) | ({} if comma and mark == "," else {"thousands": mark})
        return f"For decimal commas give --data.decimal ','; for thousands marks, --data.thousands \"{mark}\"", flags
    advice = "Remove units from the column, or mend the cell"
    if wordless.iloc[0]:
        advice = f"If it means that there is no value, give --data.missing_values '[\"{first}\"]'"
    return advice + f"; if the column holds categories, give --data.categorical '[\"{feature}\"]'" * bool(
        feature
    ), flags
