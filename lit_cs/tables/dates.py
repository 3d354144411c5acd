"""From a column's cells to days since 1970, in UTC."""

import calendar
import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from lit_cs.tables.advice import stray_cells
from lit_cs.tables.cells import Text, text
from lit_cs.tables.table import Table

_ISO = "ISO8601"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_EXACT_MONTH = f"(?:{'|'.join([*calendar.month_abbr[1:], *calendar.month_name[1:]])})"
_DATE_LIKE = (
    rf"(?i)(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d{{4}}|\d\d)|\d{{4}}-(?:0[1-9]|1[0-2])|\d{{4}}年\d\d?月\d\d?日"
    rf"|\d\d?[- ]{_MONTH}[- ,]+\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}}|\d\d?{_EXACT_MONTH}(?:\d\d){{1,2}}"
    rf"|{_EXACT_MONTH}(?:[-/ ]?\d{{4}}|-\d\d)|(?:0[1-9]|1[0-2])/(?:19|20)\d\d)(?:,?[ T]\d\d?:\d\d.*)?"
)
_FORMATS_THAT_PANDAS_CANNOT_GUESS = [
    *(
        mark.join(order) + time
        for mark in "/.-"
        for order in (("%d", "%m", "%y"), ("%m", "%d", "%y"))
        for time in ("", " %H:%M", " %H:%M:%S", " %I:%M %p")
    ),
    *("%d-%b-%y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%Y年%m月%d日", "%d%b%y", "%d%b%Y"),
    *(f"{month}{mark}%Y" for month in ("%b", "%B") for mark in ("-", "/", " ", "")),
    *("%m/%Y", "%b-%y", "%b-%d"),
]
_YEARS_AHEAD = 10
_ZONE = r":\d\d(?:\.\d+)? ?(?:[AP]M ?)?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)$"


def looks_like_dates(cells: Text, date_format: str | None) -> pd.Series:
    alike = cells.values.str.fullmatch(_DATE_LIKE)
    return alike | _times(cells.values, date_format).notna() if date_format else alike


def has_zone(table: Table, column: str) -> bool | None:
    """Whether the column's times say their zone. None if it is empty."""
    if pd.api.types.is_datetime64_any_dtype(table.frame[column]):
        filled = table.frame[column].dropna()
        return getattr(filled.iloc[0], "tzinfo", None) is not None if len(filled) else None
    values = text(table, column).sample().measured().values
    return bool(values.str.contains(_ZONE).any()) if len(values) else None


def days(
    table: Table, column: str, known_format: str | None = None, first_year: int | None = None, *, feature: bool = False
) -> tuple[np.ndarray, str | None]:
    """The days, and the format of the cells unless they are ISO dates or real date values."""
    if pd.api.types.is_datetime64_any_dtype(table.frame[column]):
        return _since_1970(table.frame[column]), None
    cells = text(table, column).measured()
    first_year = table.dialect.first_year or first_year
    year_first = cells.values.str.match(r"\d{4}[-/.]\d").to_numpy(bool)
    iso = _since_1970(_times(cells.values.where(year_first), _ISO))
    readings = {}
    for date_format in _formats(cells.values, year_first, table.dialect.date_format, known_format):
        read = _since_1970(_times(cells.values, date_format, first_year))
        readings[date_format] = np.where(np.isnan(read), iso, read)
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
    if "%y" in best and not first_year:
        years = _times(cells.values, best).dt.year
        now = pd.Timestamp.now().year
        if (late := years > now + _YEARS_AHEAD).any():
            raise table.error(
                column,
                cells.spread(late, False),
                f"{{}} has a two-digit year, and the years would be read as {years.min():.0f} to {years.max():.0f}. "
                f"Give the earliest that can be meant, such as --data.first_year {now - 99} for dates in the past",
                first_year=now - 99,
            )
    return cells.spread(readings[best], np.nan), None if best == _ISO else best


def _formats(values: pd.Series, year_first: np.ndarray, given: str | None, known: str | None) -> list[str]:
    if given and _times(values, given).notna().any():  # else it is another column's
        return [given]
    if known or year_first.all():
        return [known or _ISO]
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # that a guess goes against `dayfirst`
        guesses = [
            guess_datetime_format(one, dayfirst=first) for one in values[~year_first][:20] for first in (True, False)
        ]
    return list(dict.fromkeys([*filter(None, guesses), *_FORMATS_THAT_PANDAS_CANNOT_GUESS]))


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
