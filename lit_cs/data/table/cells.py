"""From a column's cells to text, numbers or dates. What is ambiguous is an error that names the option to give.

Text is examined once for each distinct cell, so the cost hardly grows with the number of rows.
"""

import datetime as dt
import re
import unicodedata
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from lit_cs.data.table.table import Table

TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
# Among numbers or dates these can only mean "no value". Among labels and categories they are text like any other.
_NO_VALUE = ["na", "n/a", "#n/a", "nan", "nat", "null", "none", "<na>"]
_LARGEST = 1e30
_ISO = "ISO8601"
_NUMBER_LIKE = r"[(<>~]?\s?[-+]?\s?(?:[$€£¥₹]\s?)?[-+]?(?:\d[\d.,'’ ]*|[.,]\d+)(?:[eE][-+]?\d+)?(?:\s?[%$€£¥₹円])?[-)]?"
_WITH_UNIT = r"(?:[A-Z]{3} )?[-+]?\d[\d.,]*(?: ?[^\W\d]{1,4})?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE_LIKE = (
    rf"(?i)(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d{{4}}|\d\d)|\d{{4}}-(?:0[1-9]|1[0-2])|\d{{4}}年\d\d?月\d\d?日"
    rf"|\d\d?[- ]{_MONTH}[- ,]+\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})(?:,?[ T]\d\d?:\d\d.*)?"
)
_FORMATS_THAT_PANDAS_CANNOT_GUESS = [
    *(
        mark.join(order) + time
        for mark in "/.-"
        for order in (("%d", "%m", "%y"), ("%m", "%d", "%y"))
        for time in ("", " %H:%M")
    ),
    *("%d-%b-%y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%Y年%m月%d日"),
]


@dataclass(frozen=True)
class Text:
    """A column as its distinct cleaned `values`, and each row's position among them: -1 for an empty cell."""

    values: pd.Series
    codes: np.ndarray

    def spread(self, per_value: Any, empty: Any) -> np.ndarray:
        """One entry for each row, from one for each distinct value."""
        return np.append(np.asarray(per_value), empty)[self.codes]

    def share(self, per_value: Any) -> float:
        """The share of the filled cells that are marked."""
        return float(self.spread(per_value, False).sum() / max(1, (self.codes >= 0).sum()))

    def without(self, per_value: Any) -> "Text":
        codes, values = pd.factorize(self.values.mask(per_value))
        if len(values) == len(self.values):
            return self
        return Text(pd.Series(values, dtype=str), np.append(codes, -1)[self.codes])

    def measured(self) -> "Text":
        """As cells of numbers or dates: with words such as NA taken for empty."""
        return self.without(self.values.str.lower().isin(_NO_VALUE))


def spelled(cell: Any) -> str:
    """A cell as a CSV file would hold it: 1.0 in a DataFrame, or TRUE in a workbook, is the label 1 or True."""
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    if isinstance(cell, dt.datetime) and cell.time() == dt.time():
        return str(cell.date())
    return unicodedata.normalize("NFC", str(cell)).strip()


def text(table: Table, column: str) -> Text:
    if column in table.texts:
        return table.texts[column]
    cells = table.frame[column]
    try:
        codes, distinct = pd.factorize(cells)
    except TypeError as error:
        raise table.error(
            column, cells.map(np.ndim).gt(0) | cells.map(type).eq(dict), "{} is not a single value"
        ) from error
    values = pd.Series([spelled(cell) for cell in distinct], dtype=str)
    table.texts[column] = Text(values, codes).without(values.isin(["", *table.dialect.missing_values]))
    return table.texts[column]


def looks_like_numbers(cells: Text) -> pd.Series:
    """Which values are numbers in some spelling, readable or not."""
    values = _plain_digits(cells.values)
    return values.str.fullmatch(_NUMBER_LIKE) | values.str.fullmatch(r"(?i)[-+]?inf(?:inity)?")


def looks_like_quantities(cells: Text) -> pd.Series:
    return cells.values.str.fullmatch(_WITH_UNIT)


def looks_like_dates(cells: Text) -> pd.Series:
    return cells.values.str.fullmatch(_DATE_LIKE)


def _plain_digits(values: pd.Series) -> pd.Series:
    """Full-width digits, no-break spaces and the typographic minus, as ASCII."""
    return values.str.normalize("NFKC").str.replace("\N{MINUS SIGN}", "-")


def numbers(table: Table, column: str, *, feature: bool = True) -> np.ndarray:
    """float64, with NaN for empty cells."""
    cells, dialect = table.frame[column], table.dialect
    if cells.dtype == object and pd.api.types.infer_dtype(cells) in (
        "integer",
        "floating",
        "mixed-integer-float",
        "decimal",
    ):
        cells = pd.to_numeric(cells)
    if pd.api.types.is_numeric_dtype(cells):
        values = cells.to_numpy(dtype=np.float64, na_value=np.nan)
        if dialect.missing_values:
            markers = pd.to_numeric(pd.Series(dialect.missing_values), errors="coerce")
            values = np.where(np.isin(values, markers), np.nan, values)
    else:
        # Cells that a workbook or DataFrame holds as numbers have no spelling for the dialect to apply to.
        stored = (
            cells.map(lambda cell: isinstance(cell, int | float)).to_numpy(bool)
            if cells.dtype == object
            else np.zeros(len(cells), bool)
        )
        values = np.full(len(cells), np.nan)
        if stored.any():
            values[stored] = numbers(Table(cells[stored].astype(float).to_frame(), table.name, dialect), column)
        values[~stored] = _parsed_numbers(Table(cells[~stored].to_frame(), table.name, dialect), column, feature)
    if (too_large := np.abs(values) > _LARGEST).any():
        raise table.error(column, too_large, "{} is infinite or too large to compute with")
    return values


def _parsed_numbers(table: Table, column: str, feature: bool) -> np.ndarray:
    cells, thousands, decimal = text(table, column).measured(), table.dialect.thousands, table.dialect.decimal or "."
    values = _plain_digits(cells.values)
    whole = r"\d+" + (
        rf"|[1-9]\d{{0,2}}(?:{re.escape(thousands)}\d{{2,3}})*{re.escape(thousands)}\d{{3}}" if thousands else ""
    )
    point = re.escape(decimal)
    valid = values.str.fullmatch(rf"[-+]?(?:(?:{whole})(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d+)?")
    if not valid.all():
        advice = _number_advice(values[~valid], table, column if feature else None)
        raise table.error(column, cells.spread(~valid, False), f"{{}} is not a number. {advice}")
    values = values.str.replace(thousands, "") if thousands else values
    return cells.spread(values.str.replace(decimal, ".").astype(float), np.nan)


def _number_advice(unreadable: pd.Series, table: Table, feature: str | None) -> str:
    first = unreadable.iloc[0]
    if re.fullmatch(r"[-+]?[\d.,'’ ]*\d[\d.,'’ ]*(?:[eE][-+]?\d+)?", first):
        if table.dialect.decimal == "," and re.fullmatch(r"[-+]?\d*\.\d+", first):
            return "For thousands marks give --data.thousands '.'; for decimal points, --data.decimal '.'"
        mark = next((mark for mark in " '’" if mark in first), "." if re.search(r"\..*[,.]", first) else ",")
        return f"For decimal commas give --data.decimal ','; for thousands marks, --data.thousands \"{mark}\""
    if first == feature or first in table.frame:
        return "It repeats the header: remove that row"
    if re.search(r"\d", first) and not first.startswith("#"):  # as a spreadsheet's #DIV/0! does
        advice = "Remove currency signs, percent signs and units from the column"
    else:
        advice = f"If it means that there is no value, give --data.missing_values '[\"{first}\"]'"
    return advice + (f"; if the column holds categories, give --data.categorical '[\"{feature}\"]'" if feature else "")


def booleans(table: Table, column: str) -> np.ndarray:
    cells = text(table, column).measured()
    values = cells.values.str.lower().map(TRUTH | {"1": 1.0, "0": 0.0}).astype(float)
    if values.isna().any():
        raise table.error(column, cells.spread(values.isna(), False), "{} is not true, false, yes, no, 1 or 0")
    return cells.spread(values, np.nan)


def days(table: Table, column: str, known_format: str | None = None) -> tuple[np.ndarray, str | None]:
    """Days since 1970 in UTC, and the format of the cells unless they are ISO dates or real date values."""
    if pd.api.types.is_datetime64_any_dtype(table.frame[column]):
        return _since_1970(table.frame[column]), None
    cells = text(table, column).measured()
    year_first = cells.values.str.match(r"\d{4}[-/.]\d").to_numpy(bool)
    readings = {}
    for date_format in _date_formats(cells.values[~year_first], table.dialect.date_format, known_format):
        read = _since_1970(pd.to_datetime(cells.values, format=date_format, errors="coerce", utc=True))
        iso = _since_1970(pd.to_datetime(cells.values.where(year_first), format=_ISO, errors="coerce", utc=True))
        readings[date_format] = np.where(np.isnan(read), iso, read)
    best = min(readings, key=lambda date_format: np.isnan(readings[date_format]).sum())
    if (unread := np.isnan(readings[best])).any():
        raise table.error(
            column,
            cells.spread(unread, False),
            "{} is not a date like the others. Give --data.date_format, such as '%d/%m/%Y', "
            "or list it in --data.missing_values",
        )
    for other, read in readings.items():
        if not np.isnan(read).any() and (differs := read != readings[best]).any():
            raise table.error(
                column,
                cells.spread(differs, False),
                f"{{}} may put the day or the month first. Give --data.date_format '{best}' or '{other}'",
            )
    return cells.spread(readings[best], np.nan), None if best == _ISO else best


def _date_formats(values: pd.Series, given: str | None, known: str | None) -> list[str]:
    if given or known or values.empty:
        return [given or known or _ISO]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # that a guess goes against `dayfirst`
        guesses = [guess_datetime_format(value, dayfirst=first) for value in values.head(20) for first in (True, False)]
    return list(dict.fromkeys([*filter(None, guesses), *_FORMATS_THAT_PANDAS_CANNOT_GUESS]))


def _since_1970(times: pd.Series) -> np.ndarray:
    return ((pd.to_datetime(times, utc=True) - pd.Timestamp("1970-01-01", tz="UTC")) / pd.Timedelta(days=1)).to_numpy(
        float
    )


def _folded(value: str) -> str:
    return unicodedata.normalize("NFKC", value).casefold().removesuffix(".")


def merged_cases(table: Table, column: str, cells: Text) -> Text:
    """With `ignore_case`, values that differ only in case take the commonest spelling. Unset, they are an error."""
    folded = cells.values.map(_folded)
    if table.dialect.ignore_case is False or not folded.duplicated().any():
        return cells
    by_frequency = np.argsort(-np.bincount(cells.codes[cells.codes >= 0]), kind="stable")
    usual = cells.values.iloc[by_frequency].groupby(folded).transform("first").sort_index()
    if table.dialect.ignore_case is None:
        odd = usual != cells.values
        raise table.error(
            column,
            cells.spread(odd, False),
            f"{{}} and {usual[odd].iloc[0]!r} differ only in case, width or a last full stop. "
            "Give --data.ignore_case true to merge them, or false to keep them apart",
        )
    return Text(usual, cells.codes).without(np.zeros(len(usual), bool))


def positions(table: Table, cells: Text, known: list[str]) -> np.ndarray:
    """Each row's position in `known`: -1 for an empty cell, and -2 for a value that is not there."""
    key = _folded if table.dialect.ignore_case else str
    # Workbooks, DataFrames and CSV files spell one truth value TRUE, True or true, and one whole number 1 or 1.0.
    lookup = {_neutral(name): number for number, name in enumerate(known)} | {
        key(name): number for number, name in enumerate(known)
    }
    found = [lookup.get(key(value), lookup.get(_neutral(value), -2)) for value in cells.values]
    return cells.spread(np.array(found, dtype=int), -1)


def _neutral(value: str) -> str:
    return value.lower() if value.lower() in ("true", "false") else re.sub(r"^(-?\d+)\.0+$", r"\1", value)
