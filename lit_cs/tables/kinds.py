"""Deciding what a column holds."""

from typing import Literal

import numpy as np
import pandas as pd

from lit_cs.data.grouping import FEW_LEVELS
from lit_cs.tables import cells
from lit_cs.tables.clocks import looks_like_clocks
from lit_cs.tables.dates import are_compact_dates, looks_like_dates
from lit_cs.tables.marks import looks_like_grouped_codes
from lit_cs.tables.numbers import looks_like_numbers, looks_like_quantities, plain_numbers
from lit_cs.tables.table import Table
from lit_cs.tables.units import measures, plain_digits

FEW_VALUES = FEW_LEVELS
_OPEN_ENDED = r"(?i)(?:[<>≤≥]=?|over|under|more than|less than) ?\d+|\d+ ?(?:\+|or more|or less|(?:-|–|to) ?\d+)"
_MORE_THAN_STRAY = 0.1
_ROWS_TO_GLANCE_AT = 256

Kind = Literal["number", "boolean", "date", "category", "text", "cycles"]


def kind_of(table: Table, name: str, *, feature: bool = True) -> Kind:
    """The kind of a column's values.

    A column that is mostly numbers or dates is that, so that a stray cell is an error and never a category.
    """
    column = table.frame[name]
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "category"
    if pd.api.types.is_bool_dtype(column):
        return "boolean"
    if pd.api.types.is_datetime64_any_dtype(column):
        return "date"
    if (values := plain_numbers(table, name)) is not None:
        if feature and are_compact_dates(table, name, values):
            return "date"
        return "category" if feature and are_padded_codes(column, values) else "number"
    text = cells.text(table, name).measured()
    if len(text.values) and text.values.str.lower().isin(list(cells.TRUTH)).all():
        return "boolean"
    if not table.dialect.date_format and _are_words(text):
        return "category"
    are_dates = looks_like_dates(text, table.dialect.date_format)
    if not are_dates.all():
        sample = text.sample()
        if _are_grouped_codes(table, sample) or (feature and _are_levels_beside_words(table, text)):
            return "category"
        if sample.mostly(looks_like_clocks(plain_digits(sample.values))) or _have_a_unit(sample):
            return "number"
    if text.mostly(are_dates):
        return "date"
    if _are_levels_or_codes(text) or (feature and _are_numbers_beside_codes(text)):
        return "category"
    quantities = len(text.values) > FEW_VALUES and text.mostly(looks_like_quantities(text))
    return "number" if text.values.empty or quantities or text.mostly(looks_like_numbers(text)) else "category"


def is_nearly_unique(text: cells.Text) -> bool:
    distinct = len(text.values)
    filled = int((text.codes >= 0).sum())
    return distinct == filled >= FEW_VALUES // 2 or (distinct > FEW_VALUES and distinct > filled / 2)


def are_padded_codes(column: pd.Series, values: np.ndarray) -> bool:
    """Whether the cells are digits of one length, of which some start with a zero, as zip codes do."""
    rows = slice(None, None, 1 + len(column) // _ROWS_TO_GLANCE_AT)
    if pd.api.types.is_numeric_dtype(column) or (np.floor(values[rows]) < values[rows]).any():
        return False
    sample = column.iloc[rows].dropna().astype(str).str.strip()
    lengths = sample.str.len().unique()
    if len(lengths) != 1 or lengths[0] < 2 or not sample.str.isdigit().all():
        return False
    lowest = str(column.iloc[np.nanargmin(values)]).strip()
    return len(lowest) == lengths[0] and lowest.startswith("0")


def _are_words(text: cells.Text) -> bool:
    """Whether no value has a digit or is infinite, so that none can be a number, date or time."""
    return len(text.values) > 0 and not plain_digits(text.values).str.contains(r"(?i)\d|inf").any()


def _are_grouped_codes(table: Table, text: cells.Text) -> bool:
    """Whether the values are groups of digits, such as versions or IP addresses.

    Some of those may pass for numbers or dates, but too many do not to be typos.
    """
    codes = looks_like_grouped_codes(text.values) & ~looks_like_dates(text, table.dialect.date_format)
    return text.mostly(codes) or (codes.sum() >= 2 and text.share(codes) >= _MORE_THAN_STRAY)


def _are_levels_beside_words(table: Table, text: cells.Text) -> bool:
    """Whether there are a few numbers that recur, and words such as `more` that are too common to be stray."""
    if len(text.values) > FEW_VALUES or (text.codes >= 0).sum() < 3 * len(text.values):
        return False
    are_numbers = text.values.str.fullmatch(r"-?\d+(?:[.,]\d+)?")
    words = text.values.map(lambda value: any(map(str.isalpha, value))).astype(bool) & ~looks_like_numbers(text)
    words &= ~text.values.str.fullmatch(cells.MAY_MEAN_NO_VALUE, case=False) & ~text.values.isin(table.frame.columns)
    return bool(are_numbers.any() and (are_numbers | words).all()) and text.share(words) >= _MORE_THAN_STRAY


def _have_a_unit(text: cells.Text) -> bool:
    """Whether the values are amounts in one unit.

    Of many values, half must have the same. A few need it throughout and after a space, unlike 3G and 4G.
    """
    units = measures(text.values)
    if units.isna().all():
        return False
    alike = units == units.mode()[0]
    if len(text.values) > FEW_VALUES:
        return alike.mean() >= 0.5
    return len(text.values) > 1 and alike.all() and plain_digits(text.values).str.contains(r"\d \D").all()


def _are_levels_or_codes(text: cells.Text) -> bool:
    """Whether whole numbers are levels or codes, and no measurements.

    They are beside a level such as 3+, or where nearly all differ and some have letters.
    """
    others = text.values[~text.values.str.fullmatch(r"\d+")]
    if len(text.values) <= 2 * FEW_VALUES and len(others) and others.str.fullmatch(_OPEN_ENDED).all():
        return True
    codes = others.str.match(r"[A-Za-z].*\d") & ~looks_like_numbers(cells.Text(others, text.codes))
    some = len(others) < len(text.values) and codes.sum() >= max(2, len(others) / 2)
    return some and is_nearly_unique(text)


def _are_numbers_beside_codes(text: cells.Text) -> bool:
    """Whether whole numbers stand beside many such as 4C or D, as those of flats and boats do. 5K is an amount."""
    are_codes = text.values.str.fullmatch(r"\d*[- ]?[A-Z](?:[- ]?[A-Z\d]\d*)?")
    letters = set(text.values[are_codes].str.replace(r"[^A-Z]", "", regex=True)) - {"K", "M"}
    has_fractions = text.values.str.fullmatch(r"-?\d*[.,]\d+").any()
    return len(letters) >= 3 and text.share(are_codes) >= _MORE_THAN_STRAY and not has_fractions


def text_by_default(table: Table, names: list[str]) -> list[str]:
    """The columns of sentences, if the others are all ids. Nothing else could be learned from."""
    found = []
    for name in names:
        values = plain_numbers(table, name)
        if values is not None and not (np.diff(values) == 1).all():
            return []
        if values is None:
            text = cells.text(table, name)
            if kind_of(table, name) != "category" or not is_nearly_unique(text):
                return []
            found += [name] if text.values[:1000].str.count(r"\s+").mean() >= 2 else []
    return found
