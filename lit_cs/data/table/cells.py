"""From a column's cells to text. It is examined once for each distinct cell, so the cost hardly grows with the rows."""

import datetime as dt
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lit_cs.data.table.table import Table
from lit_cs.errors import warn

TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


def means_no_value(values: pd.Series) -> pd.Series:
    """Among numbers or dates these can only mean that. Among labels and categories they are text like any other."""
    return values.str.lower().isin(["na", "n/a", "#n/a", "nan", "nat", "null", "none", "<na>"])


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
        return self.without(means_no_value(self.values))


def spelled(cell: Any) -> str:
    """A cell as a CSV file would hold it: 1.0 in a DataFrame, or TRUE in a workbook, is the label 1 or True."""
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    if isinstance(cell, dt.datetime) and cell.time() == dt.time():
        return str(cell.date())
    return unicodedata.normalize("NFC", str(cell)).strip()


def all_spelled(cells: pd.Series, *, typed: bool) -> pd.Series:
    """`spelled`, for many cells. The quotes in `a, "b"` are still there, as pyarrow leaves those after a space."""
    if cells.dtype != "str":
        return cells.astype(object).map(spelled, na_action="ignore").astype(str)
    if not typed and (quoted := cells.str.fullmatch(r' +".*"\s*')).any():
        cells = cells.mask(quoted, cells.str.strip().str[1:-1].str.replace('""', '"'))
    return (cells if cells.str.isascii().all() else cells.str.normalize("NFC")).str.strip()


def text(table: Table, column: str) -> Text:
    if (key := ("text", column)) not in table.examined:
        cells = table.frame[column]
        if cells.dtype == object or isinstance(cells.dtype, pd.ArrowDtype):
            nested = cells.astype(object).map(lambda cell: isinstance(cell, list | dict | set | np.ndarray))
            if nested.any():
                problem = (
                    "{} is not a single value. Spread it over columns, or list the column in --data.exclude. "
                    "A target's lists need --data.label_separator '|'"
                )
                raise table.error(column, nested, problem, exclude=[column])
        codes, distinct = pd.factorize(cells)
        values = all_spelled(pd.Series(distinct), typed=table.typed)
        for value in () if table.typed else values[values.str.contains("\n", regex=False)].head(100):
            if sum(max(map(line.count, ",;\t")) + 1 == table.frame.shape[1] > 2 for line in value.splitlines()) > 1:
                warn(f"{table.name}, column {column!r} has a cell that holds whole rows: look for stray quotes")
                break
        table.examined[key] = Text(values, codes).without(values.isin(["", *table.dialect.missing_values]))
    return table.examined[key]


def booleans(table: Table, column: str) -> np.ndarray:
    cells = text(table, column).measured()
    values = cells.values.str.lower().map(TRUTH | {"1": 1.0, "0": 0.0}).astype(float)
    if values.isna().any():
        raise table.error(column, cells.spread(values.isna(), False), "{} is not true, false, yes, no, 1 or 0")
    return cells.spread(values, np.nan)


def folded(values: pd.Series) -> pd.Series:
    plain = values.str.lower() if values.str.isascii().all() else values.str.normalize("NFKC").str.casefold()
    return plain.str.removesuffix(".")


def merged_cases(table: Table, column: str, cells: Text) -> Text:
    """With `ignore_case`, values that differ only in case take the commonest spelling. Unset, they are an error."""
    if table.dialect.ignore_case is False or not (alike := folded(cells.values)).duplicated().any():
        return cells
    by_frequency = np.argsort(-np.bincount(cells.codes[cells.codes >= 0]), kind="stable")
    usual = cells.values.iloc[by_frequency].groupby(alike).transform("first").sort_index()
    if table.dialect.ignore_case is None:
        odd = usual != cells.values
        raise table.error(
            column,
            cells.spread(odd, False),
            f"{{}} and {usual[odd].iloc[0]!r} differ only in case, width or a last full stop. "
            "Give --data.ignore_case true to merge them, or false to keep them apart",
            ignore_case=True,
        )
    return Text(usual, cells.codes).without(np.zeros(len(usual), bool))


def positions(table: Table, cells: Text, known: Sequence[str] | pd.Index) -> np.ndarray:
    """Each row's position in `known`: -1 for an empty cell, and -2 for a value that is not there."""
    found = pd.Index(known, dtype=object).get_indexer(cells.values.astype(object))
    for key in (folded, _neutral) if table.dialect.ignore_case else (_neutral,):
        if (rest := found < 0).any():
            names = key(pd.Series(known, dtype=str)).drop_duplicates(keep="last")
            found[rest] = np.append(names.index, -1)[pd.Index(names).get_indexer(key(cells.values[rest]))]
    return cells.spread(np.where(found < 0, -2, found), -1)


def _neutral(values: pd.Series) -> pd.Series:
    """Workbooks, DataFrames and CSV files spell one truth value TRUE, True or true, and one whole number 1 or 1.0."""
    lower = values.str.lower()
    return values.mask(lower.isin(["true", "false"]), lower).str.replace(r"^(-?\d+)\.0+$", r"\1", regex=True)
