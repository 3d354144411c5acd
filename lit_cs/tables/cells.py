"""From a column's cells to text. It is examined once for each distinct cell, so the cost hardly grows with the rows."""

import datetime as dt
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lit_cs.errors import UserError, warn
from lit_cs.tables.table import Table, as_flags

TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
FLAGS = TRUTH | {"1": 1.0, "0": 0.0}
NO_VALUE = ["na", "n/a", "#n/a", "nan", "nat", "null", "none", "<na>"]
_SAMPLE = 2000


def means_no_value(values: pd.Series) -> pd.Series:
    """Among numbers or dates these can only mean that. Among labels and categories they are text like any other."""
    return values.str.lower().isin(NO_VALUE)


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

    def mostly(self, marked: pd.Series) -> bool:
        """Whether half of the distinct values are marked, or half of the filled cells."""
        return bool(marked.any()) and (marked.mean() >= 0.5 or self.share(marked) >= 0.5)

    def sample(self) -> "Text":
        """Evenly spaced rows of a column with many values, which are enough to tell what most of them are."""
        if len(self.values) <= _SAMPLE:
            return self
        filled = self.codes[self.codes >= 0]
        kept, codes = np.unique(filled[:: len(filled) // _SAMPLE], return_inverse=True)
        return Text(self.values.iloc[kept].reset_index(drop=True), codes)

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
                    "{} is not a single value. Spread it over columns, or give "
                    f"{as_flags(exclude=[column])}. "
                    "A target's lists need --data.label_separator '|'"
                )
                raise table.error(column, nested, problem, exclude=[column])
        codes, distinct = pd.factorize(cells)
        distinct = pd.Series(distinct)
        if _has_bytes(table, distinct):
            distinct = _decoded(table, column, distinct)
        values = all_spelled(distinct, typed=table.typed)
        for value in () if table.typed else values[values.str.contains("\n", regex=False)].head(100):
            if sum(max(map(line.count, ",;\t")) + 1 == table.frame.shape[1] > 2 for line in value.splitlines()) > 1:
                warn(f"{table.name}, column {column!r} has a cell that holds whole rows: look for stray quotes")
                break
        table.examined[key] = Text(values, codes).without(values.isin(["", *table.dialect.missing_values]))
    return table.examined[key]


def _has_bytes(table: Table, cells: pd.Series) -> bool:
    """Some databases' Parquet files, and HDF5 or SAS files in pandas, hold their text as bytes."""
    if table.dialect.legacy or cells.dtype == "str" or pd.api.types.is_numeric_dtype(cells):
        return False
    return any(isinstance(cell, bytes) for cell in cells)


def _decoded(table: Table, column: str, cells: pd.Series) -> pd.Series:
    encoding = table.dialect.encoding

    def decoded(cell: Any) -> Any:
        try:
            return cell.decode(encoding) if isinstance(cell, bytes) else cell
        except UnicodeError:
            warn(f"{table.name}, column {column!r} has bytes that are not {encoding}. If text, give --data.encoding")
            return cell
        except LookupError as error:
            raise UserError(f"--data.encoding: {error}") from error

    return cells.astype(object).map(decoded)


def as_stored(table: Table, column: str) -> pd.Series:
    """A typed column's own values, but with bytes as the text that they hold."""
    cells = table.frame[column]
    if _has_bytes(table, cells.dropna().head(1)):
        with suppress(UnicodeError):  # such as a UUID's 16 bytes
            return cells.astype(object).str.decode(table.dialect.encoding)
    return cells.infer_objects() if table.of_records else cells


def booleans(table: Table, column: str) -> np.ndarray:
    cells = text(table, column).measured()
    values = cells.values.str.lower().map(FLAGS).astype(float)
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


def positions(table: Table, cells: Text, known: Sequence[str] | pd.Index, *, resaved: bool = True) -> np.ndarray:
    """Each row's position in `known`: -1 for an empty cell, and -2 for a value that is not there.

    With `resaved`, one of the two may have gone through a spreadsheet, which makes numbers of codes.
    """
    found = pd.Index(known, dtype=object).get_indexer(cells.values.astype(object))
    for key in (folded, _neutral) if table.dialect.ignore_case else (_neutral,):
        if (rest := found < 0).any():
            names = key(pd.Series(known, dtype=str)).drop_duplicates(keep="last")
            found[rest] = _places(names, key(cells.values[rest]))
    # Only the known ones lose the zeros that end their decimals: a new version 2.10 is not 2.1.
    for key in (_unpadded, _as_number) if resaved else ():
        if (rest := (found < 0) & cells.values.str.fullmatch(r"\+?[\d.]+").to_numpy(bool)).any():
            names = key(pd.Series(known, dtype=str)).drop_duplicates(keep=False)
            found[rest] = _places(names, _unpadded(cells.values[rest]))
    return cells.spread(np.where(found < 0, -2, found), -1)


def _places(names: pd.Series, values: pd.Series) -> np.ndarray:
    """For each value, the index of the name that equals it, or -1."""
    return np.append(names.index, -1)[pd.Index(names).get_indexer(values)]


def _unpadded(values: pd.Series) -> pd.Series:
    return _neutral(values).str.replace(r"^\+?0*(\d+(?:\.\d+)?)$", r"\1", regex=True)


def _as_number(values: pd.Series) -> pd.Series:
    return _unpadded(values).str.replace(r"^(\d+\.\d*[1-9])0+$", r"\1", regex=True)


def _neutral(values: pd.Series) -> pd.Series:
    """Workbooks, DataFrames and CSV files spell one truth value TRUE, True or true, and one whole number 1 or 1.0."""
    lower = values.str.lower()
    return values.mask(lower.isin(["true", "false"]), lower).str.replace(r"^(-?\d+)\.0+$", r"\1", regex=True)
