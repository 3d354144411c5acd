"""Deciding what each feature column holds, and learning from its training rows how to encode it."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd

from lit_cs.data.table import cells
from lit_cs.data.table.table import Table
from lit_cs.errors import listed, require, warn

MAX_CATEGORIES = 10_000
_FEW_VALUES = 20
_FLOAT32_SAFE_RATIO = 1000

Kind = Literal["number", "boolean", "date", "category"]


@dataclass(frozen=True, kw_only=True)
class Column:
    """How one column becomes inputs: one 0/1 input for each category, or else the value minus `offset`.

    An empty cell takes the value `fill`, or no category. With `flags_empty`, one more input marks it.
    """

    name: str
    kind: Kind
    categories: list[str] = field(default_factory=list)
    fill: float = 0.0
    offset: float = 0.0
    flags_empty: bool = False
    date_format: str | None = None

    @property
    def width(self) -> int:
        return (len(self.categories) if self.kind == "category" else 1) + self.flags_empty

    def read(self, table: Table) -> np.ndarray:
        """Numbers with NaN for empty cells, or the categories' positions as `cells.positions` gives them."""
        if self.kind == "category":
            return cells.positions(table, cells.text(table, self.name), self.categories)
        if self.kind == "date":
            return cells.days(table, self.name, self.date_format)[0]
        return cells.booleans(table, self.name) if self.kind == "boolean" else cells.numbers(table, self.name)

    def is_empty(self, values: np.ndarray) -> np.ndarray:
        return values == -1 if self.kind == "category" else np.isnan(values)

    def write(self, values: np.ndarray, inputs: np.ndarray) -> None:
        """Fill this column's (width, row) block of the inputs."""
        empty = self.is_empty(values)
        if self.kind == "category":
            np.equal(np.arange(len(self.categories))[:, None], values, out=inputs[: len(self.categories)])
        else:
            np.subtract(np.where(empty, self.fill, values) if empty.any() else values, self.offset, out=inputs[0])
        if self.flags_empty:
            inputs[-1] = empty

    def summary(self, values: np.ndarray) -> str:
        detail = (
            f" ({len(self.categories):,}: {listed(self.categories[:5])}{', ...' * (len(self.categories) > 5)})"
            if self.categories
            else ""
        )
        detail += f" ({self.date_format})" if self.date_format else ""
        empty = int(self.is_empty(values).sum())
        return self.kind + detail + (f", {empty:,} empty" if empty else "")


def fit_column(table: Table, name: str, train: np.ndarray, *, categorical: bool) -> tuple[Column, np.ndarray] | str:
    """The column's encoding and its values as `Column.read` gives them, or the reason to leave it out."""
    kind = "category" if categorical else kind_of(table, name)
    if kind == "category":
        return _fit_categories(table, name, train, asked_for=categorical)
    values, date_format = (
        cells.days(table, name) if kind == "date" else (Column(name=name, kind=kind).read(table), None)
    )
    seen = values[train]
    empty = np.isnan(seen)
    if empty.all():
        return "it is empty in all training rows"
    if (
        kind == "number"
        and len(values) > _FEW_VALUES
        and values[-1] - values[0] == len(values) - 1
        and (np.diff(values) == 1).all()
    ):
        warn(f"column {name!r} counts the rows, and is used as a feature. If it is an id, give --data.id_column")
    seen = seen[~empty] if empty.any() else seen
    # A sample is enough for a typical value, and keeps a large table's load linear.
    median = float(np.median(seen[:: 1 + len(seen) // 10_000]))
    # Inputs are float32, in which small differences between large values, such as timestamps, would vanish.
    offset = median if abs(median) > _FLOAT32_SAFE_RATIO * np.ptp(seen) or kind == "date" else 0.0
    return Column(
        name=name, kind=kind, fill=median, offset=offset, flags_empty=bool(empty.any()), date_format=date_format
    ), values


def kind_of(table: Table, name: str) -> Kind:
    """A column that is mostly numbers or dates is that, so that a stray cell is an error and never a category."""
    dtype = table.frame[name].dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return "category"
    if pd.api.types.is_bool_dtype(dtype):
        return "boolean"
    if pd.api.types.is_numeric_dtype(dtype):
        return "number"
    if pd.api.types.is_datetime64_any_dtype(dtype):
        return "date"
    text = cells.text(table, name).measured()
    if len(text.values) and text.values.str.lower().isin(list(cells.TRUTH)).all():
        return "boolean"
    dates, numbers = cells.looks_like_dates(text), cells.looks_like_numbers(text)
    if table.dialect.date_format:
        dates |= pd.to_datetime(text.values, format=table.dialect.date_format, errors="coerce", utc=True).notna()
    if _mostly(text, dates):
        return "date"
    quantities = len(text.values) > _FEW_VALUES and _mostly(text, cells.looks_like_quantities(text))
    return "number" if text.values.empty or quantities or _mostly(text, numbers) else "category"


def _mostly(text: cells.Text, marked: pd.Series) -> bool:
    return bool(marked.any()) and (marked.mean() >= 0.5 or text.share(marked) >= 0.5)


def _fit_categories(table: Table, name: str, train: np.ndarray, *, asked_for: bool) -> tuple[Column, np.ndarray] | str:
    text = cells.text(table, name)
    distinct, filled = len(text.values), int((text.codes >= 0).sum())
    if not asked_for and (distinct == filled >= _FEW_VALUES // 2 or (distinct > _FEW_VALUES and distinct > filled / 2)):
        reason = f"its text is nearly unique ({distinct:,} values in {filled:,} rows)"
        warn(
            f"column {name!r} is left out: {reason}. Name it in --data.id_column, --data.exclude or --data.categorical"
        )
        return reason
    require(
        distinct <= MAX_CATEGORIES,
        f"{table.name}, column {name!r} has {distinct:,} categories, and the limit is {MAX_CATEGORIES:,}: "
        "list it in --data.exclude",
    )
    text = cells.merged_cases(table, name, text)
    seen = np.flatnonzero(np.bincount(text.codes[train] + 1)) - 1
    categories = sorted(text.values.iloc[seen[seen >= 0]])
    if not categories:
        return "it is empty in all training rows"
    column = Column(name=name, kind="category", categories=categories, flags_empty=bool(seen[0] < 0))
    return column, cells.positions(table, text, categories)
