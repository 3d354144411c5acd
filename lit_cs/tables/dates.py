"""From a column's cells to days since 1970, in UTC."""

import calendar
import re
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from lit_cs.tables.advice import stray_cells
from lit_cs.tables.cells import Text, text
from lit_cs.tables.table import Table

_ISO = "ISO8601"
_COMPACT = "%Y%m%d"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_EXACT_MONTH = f"(?:{'|'.join([*calendar.month_abbr[1:], *calendar.month_name[1:]])})"
_ENDS_OF_MONTHS = "|".join(name[3:] for name in calendar.month_name[1:] if name[3:])
_LONG_MONTH = rf"(?i)\b({'|'.join(calendar.month_abbr[1:])})(?:{_ENDS_OF_MONTHS}|t)?\b\.?"
_WEEKDAY = r"(?i)^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +"
_DATE_LIKE = (
    rf"(?i)(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|(?:(?:0?[1-9]|[1-3]\d)[-/.]){{2}}(?:\d{{4}}|\d\d)"
    rf"|\d{{4}}-(?:0[1-9]|1[0-2])|\d{{4}}年\d\d?月\d\d?日"
    rf"|\d{{4}}-{_EXACT_MONTH}-\d\d?|\d\d?[-/ ]{_MONTH}[-/ ,]+\d{{2,4}}"
    rf"|{_MONTH} +\d\d?,? (?:[\d:]{{8}} (?:\S+ )?)?\d{{4}}"
    rf"|\d\d?{_EXACT_MONTH}(?:\d\d){{1,2}}"
    rf"|{_EXACT_MONTH}(?:[-/ ]?\d{{4}}|-\d\d)|(?:0[1-9]|1[0-2])/(?:19|20)\d\d)(?:[ T]\d\d?:\d\d.*)?"
)
_USUAL_DAYS = [
    *(mark.join([*order, year]) for mark in "/.-" for order in (("%d", "%m"), ("%m", "%d")) for year in ("%Y", "%y")),
    *("%d-%b-%y", "%d/%b/%Y", "%Y-%b-%d", "%d %b %Y", "%b %d, %Y", "%Y年%m月%d日", "%d%b%y", "%d%b%Y"),
    *(f"{month}{mark}%Y" for month in ("%b", "%B") for mark in ("-", "/", " ", "")),
    *(f"%b %d %H:%M:%S {zone}%Y" for zone in ("", "%z ", "%Z ")),
    *("%m/%Y", "%b-%y", "%b-%d"),
]
_USUAL_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_VALUES_TO_GUESS_BY = 20
_LEAST_COMPACT_DATES = 10
_YEARS_AHEAD = 10
_ZONE = r":\d\d(?:\.\d+)? ?(?:[AP]M ?)?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)(?: \d{4})?$"
_SERIAL_OF_1970 = 25569
"""A spreadsheet counts days from the end of 1899."""


def looks_like_dates(cells: Text, date_format: str | None) -> pd.Series:
    alike = _tidied(cells.values).str.fullmatch(_DATE_LIKE)
    return alike | _times(cells.values, date_format).notna() if date_format else alike


def are_compact_dates(table: Table, column: str, values: np.ndarray) -> bool:
    """Whether whole numbers such as 20201217 are dates: by the option, or else if all are days of recent centuries."""
    given = table.dialect.date_format or ""
    date_format = given if re.fullmatch("(%[a-zA-Z])+", given) else _COMPACT
    first = values[:100][~np.isnan(values[:100])]
    if date_format == _COMPACT and not ((first > 1900_00_00) & (first < 2100_00_00)).all():
        return False
    cells = text(table, column).measured().values
    are_dates = _times(cells, date_format).dt.strftime(date_format) == cells
    if date_format == given:
        return bool(are_dates.mean() > 0.5)
    return bool(len(cells) >= _LEAST_COMPACT_DATES and are_dates.all())


def has_zone(table: Table, column: str) -> bool | None:
    """Whether the column's times say their zone. None if it is empty."""
    if pd.api.types.is_datetime64_any_dtype(table.frame[column]):
        filled = table.frame[column].dropna()
        return getattr(filled.iloc[0], "tzinfo", None) is not None if len(filled) else None
    values = text(table, column).sample().measured().values
    return bool(values.str.contains(_ZONE).any()) if len(values) else None


def days(
    table: Table,
    column: str,
    known_format: str | None = None,
    first_year: int | None = None,
    *,
    feature: bool = False,
    typical_day: float | None = None,
) -> tuple[np.ndarray, str | None]:
    """The days, and the format of the cells unless they are ISO dates or real date values.

    `known_format` and `typical_day` are the column's in training. The day tells a spreadsheet's serial numbers.
    """
    if pd.api.types.is_datetime64_any_dtype(table.frame[column]):
        return _since_1970(table.frame[column]), None
    cells = text(table, column).measured()
    first_year = table.dialect.first_year or first_year
    tidied = _tidied(cells.values)
    year_first = tidied.str.match(r"\d{4}[-/.]\d").to_numpy(bool)
    plain = _since_1970(_times(tidied.where(year_first), _ISO))
    if typical_day is not None and np.isnan(plain).any():
        plain = np.where(np.isnan(plain), _serial_days(cells.values, typical_day), plain)

    readings: dict[str, np.ndarray] = {}
    for formats in _formats(table, column, cells.values, tidied[np.isnan(plain)], known_format):
        for date_format in formats:
            read = plain if date_format == _ISO else _days(cells.values, tidied, date_format, first_year)
            readings[date_format] = np.where(np.isnan(read), plain, read)
        if any(not np.isnan(read).any() for read in readings.values()):
            break
    best = min(readings, key=lambda date_format: np.isnan(readings[date_format]).sum())
    if (unread := np.isnan(readings[best])).any():
        problem = "{} is not a date like the others"
        if cells.share(unread) >= 0.5 or looks_like_dates(cells, None)[unread].any():
            problem += ". Their spelling can be given as --data.date_format, such as '%d/%m/%Y'"
        raise stray_cells(table, column, cells, pd.Series(unread), problem, feature=feature)
    for other, read in readings.items():
        if not np.isnan(read).any() and (differs := read != readings[best]).any():
            problem = f"{{}} can be read in two ways. Give --data.date_format '{best}' or '{other}'"
            raise table.error(column, cells.spread(differs, False), problem, date_format=best)
    if re.match(r"%[dm].%[dm].%y", best) and not (known_format or table.dialect.date_format):
        _check_order(table, column, cells, best)
    if "%y" in best and not first_year:
        _check_century(table, column, cells, readings[best])
    if np.isnan(plain).any():
        table.spelling.date_formats[column] = best
    return cells.spread(readings[best], np.nan), None if best == _ISO else best


def _formats(table: Table, column: str, values: pd.Series, unread: pd.Series, known: str | None) -> Iterator[list[str]]:
    """The formats to try, in groups. The next group is asked for only if no format so far reads every value."""
    given = table.dialect.date_format
    if settled := table.spelling.date_formats.get(column):
        yield [settled]
        return
    if given and _times(values, given).notna().any():  # else it is another column's
        yield [given]
        if table.dialect.binds("date_format"):
            return
    yield [known or _ISO]
    sample = unread[:_VALUES_TO_GUESS_BY]
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # that a guess goes against `dayfirst`
        guesses = [guess_datetime_format(one, dayfirst=first) for one in sample for first in (True, False)]
    # pandas would take 2020 for a date, and 20200102 for the first of February too.
    guessed = [guess for guess in guesses if guess and not re.match("%Y($|%d)", guess)]
    yield [one for one in dict.fromkeys([*guessed, *_USUAL_DAYS]) if not np.isnan(_days(sample, sample, one)).all()]


def _days(values: pd.Series, tidied: pd.Series, date_format: str, first_year: int | None = None) -> np.ndarray:
    """The values by this format or else, since midnight and whole minutes are often left off, with another time."""
    found = _since_1970(_times(values, date_format, first_year)).copy()
    day = re.sub(r"[-, T]*%[HI].*", "", date_format)
    for other in dict.fromkeys([date_format, *(day + time for time in _USUAL_TIMES)]):
        if (unread := np.isnan(found)).any() and (other == date_format or "%Y" in day or "%y" in day):
            found[unread] = _since_1970(_times(tidied[unread], other, first_year))
    return found


def _tidied(values: pd.Series) -> pd.Series:
    """Without a weekday, with a month of three letters and a plain day, and with a space before the time."""
    if values.str.contains("[A-Za-z]{3}").any():
        values = values.str.replace(_WEEKDAY, "", regex=True)
        values = values.str.replace(_LONG_MONTH, r"\1", regex=True)
        values = values.str.replace(r"\b(\d\d?)(?:st|nd|rd|th)\b", r"\1", regex=True)
    return values.str.replace(r"^([^:]*\d\d)(?:, | - | at |[-_])(\d\d?:\d\d)", r"\1 \2", regex=True)


def _serial_days(values: pd.Series, typical_day: float) -> np.ndarray:
    """A spreadsheet's numbers for days, or NaN. They must lie nearer to training's than days since 1970 would."""
    serials = values.where(values.str.fullmatch(r"\d{5}(?:[.,]\d+)?")).str.replace(",", ".").astype(float)
    found = (serials.to_numpy() - _SERIAL_OF_1970).round(8)
    is_near = serials.notna().any() and abs(np.nanmedian(found) - typical_day) < _SERIAL_OF_1970 / 2
    return found if is_near else np.full(len(values), np.nan)


def _check_order(table: Table, column: str, cells: Text, date_format: str) -> None:
    """Refuse dates such as 24-02-10 whose first numbers are as few as years, and whose last are as many as days."""
    parts = cells.values.str.extract(r"^(\d\d)\D(\d\d?)\D(\d\d)\b").dropna().astype(int)
    could_be = len(parts) == len(cells.values) and parts[2].between(1, 31).all() and parts[1].max() <= 12
    if could_be and parts[2].nunique() > max(12, 2 * parts[0].nunique()):
        year_first = date_format[2].join(["%y", "%m", "%d"]) + date_format[8:]
        problem = f"{{}} may have its year first. Give --data.date_format '{year_first}' or '{date_format}'"
        raise table.error(column, cells.codes >= 0, problem, date_format=year_first)


def _check_century(table: Table, column: str, cells: Text, found: np.ndarray) -> None:
    years = pd.to_datetime(found, unit="D").year
    now = pd.Timestamp.now().year
    if (late := years > now + _YEARS_AHEAD).any():
        raise table.error(
            column,
            cells.spread(late, False),
            f"{{}} has a two-digit year, and the years would be read as {years.min():.0f} to {years.max():.0f}. "
            f"Give the earliest that can be meant, such as --data.first_year {now - 99} for dates in the past",
            first_year=now - 99,
        )


def _times(values: pd.Series, date_format: str, first_year: int | None = None) -> pd.Series:
    times = pd.to_datetime(values, format=date_format, errors="coerce", utc=True)
    if first_year and "%y" in date_format:
        shifts = (first_year + 99 - times.dt.year) // 100 * 100
        for shift in shifts.dropna().unique():
            times = times.mask(shifts == shift, times + pd.DateOffset(years=int(shift)))
    return times


def _since_1970(times: pd.Series) -> np.ndarray:
    elapsed = pd.to_datetime(times, utc=True) - pd.Timestamp("1970-01-01", tz="UTC")
    return (elapsed / pd.Timedelta(days=1)).to_numpy(float)
