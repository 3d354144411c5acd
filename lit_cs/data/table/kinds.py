"""Deciding what a column holds."""

from typing import Literal

import pandas as pd

from lit_cs.data.table import cells
from lit_cs.data.table.dates import looks_like_dates
from lit_cs.data.table.numbers import looks_like_numbers, looks_like_quantities, plain_numbers
from lit_cs.data.table.table import Table

FEW_VALUES = 20
_OPEN_ENDED = r"(?i)(?:[<>≤≥]=?|over|under|more than|less than) ?\d+|\d+ ?(?:\+|or more|or less|(?:-|–|to) ?\d+)"

Kind = Literal["number", "boolean", "date", "category"]


def kind_of(table: Table, name: str) -> Kind:
    """A column that is mostly numbers or dates is that, so that a stray cell is an error and never a category."""
    column = table.frame[name]
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "category"
    if pd.api.types.is_bool_dtype(column):
        return "boolean"
    if pd.api.types.is_datetime64_any_dtype(column):
        return "date"
    spelled_dates = table.typed and table.dialect.date_format and pd.api.types.is_string_dtype(column)
    if not spelled_dates and plain_numbers(table, name) is not None:
        return "number"
    text = cells.text(table, name).measured()
    if len(text.values) and text.values.str.lower().isin(list(cells.TRUTH)).all():
        return "boolean"
    if _mostly(text, looks_like_dates(text, table.dialect.date_format)):
        return "date"
    if _are_levels_or_codes(text):
        return "category"
    quantities = len(text.values) > FEW_VALUES and _mostly(text, looks_like_quantities(text))
    return "number" if text.values.empty or quantities or _mostly(text, looks_like_numbers(text)) else "category"


def is_nearly_unique(text: cells.Text) -> bool:
    distinct, filled = len(text.values), int((text.codes >= 0).sum())
    return distinct == filled >= FEW_VALUES // 2 or (distinct > FEW_VALUES and distinct > filled / 2)


def _mostly(text: cells.Text, marked: pd.Series) -> bool:
    return bool(marked.any()) and (marked.mean() >= 0.5 or text.share(marked) >= 0.5)


def _are_levels_or_codes(text: cells.Text) -> bool:
    """Whole numbers are no measurements beside a level such as 3+, or where nearly all differ and some have letters."""
    others = text.values[~text.values.str.fullmatch(r"\d+")]
    if len(text.values) <= 2 * FEW_VALUES and len(others) and others.str.fullmatch(_OPEN_ENDED).all():
        return True
    codes = others.str.match(r"[A-Za-z].*\d") & ~looks_like_numbers(cells.Text(others, text.codes))
    some = len(others) < len(text.values) and codes.sum() >= max(2, len(others) / 2)
    return some and is_nearly_unique(text)
