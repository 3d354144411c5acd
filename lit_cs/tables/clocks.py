"""From times of day and durations to seconds."""

import numpy as np
import pandas as pd

from lit_cs.tables.cells import Text
from lit_cs.tables.table import Table

CLOCK_UNIT = "h:mm:ss"
_DAYS = r"-?\d+ days?,? \+?"
_FULL_CLOCK = r"\d\d?:\d\d:\d\d(?:\.\d+)?"
_PYTHON_DURATION = f"(?:{_DAYS})?{_FULL_CLOCK}"
_SECONDS = r"(?::[0-5]\d(?:\.\d+)?)?"
_HOURS_AND_MINUTES = rf"\d{{1,3}}:[0-5]\d{_SECONDS}"
_TWELVE_HOURS = rf"(?:0?\d|1[0-2]):[0-5]\d{_SECONDS} ?[AaPp]\.?[Mm]\.?"
_PARTS = r"(?P<hours>\d+):(?P<minutes>\d+)(?::(?P<seconds>[\d.]+))? ?(?P<half>[AaPp])?"


def looks_like_days_and_hours(values: pd.Series) -> pd.Series:
    return values.str.fullmatch(_DAYS + _FULL_CLOCK)


def looks_like_clocks(values: pd.Series) -> pd.Series:
    return values.str.fullmatch(f"(?:{_PYTHON_DURATION}|{_HOURS_AND_MINUTES}|{_TWELVE_HOURS})")


def seconds(table: Table, column: str, cells: Text) -> pd.Series:
    """Each clock time in seconds. Two parts are hours and minutes, as they are to a spreadsheet."""
    is_full = cells.values.str.fullmatch(_PYTHON_DURATION)
    full = pd.to_timedelta(cells.values.where(is_full).str.replace(",", "")).dt.total_seconds()
    if is_full.all():
        return full
    parts = cells.values.str.extract(_PARTS)
    hours = parts["hours"].astype(float)
    past_a_day = parts["seconds"].isna() & (hours > 24)
    if past_a_day.any() and parts["seconds"].notna().any():
        problem = "{} may be hours or minutes, as other cells have three parts. Write them all as h:mm:ss"
        raise table.error(column, cells.spread(past_a_day, False), problem)
    half = parts["half"].str.lower()
    hours = hours.mask(half.notna(), hours % 12 + np.where(half == "p", 12, 0))
    return full.fillna(3600 * hours + 60 * parts["minutes"].astype(float) + parts["seconds"].astype(float).fillna(0))
