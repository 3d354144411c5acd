"""From a column's cells to text. It is examined once for each distinct cell, so the cost hardly grows with the rows."""

import datetime as dt
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray
from pandas.api.types import is_hashable

from lit_cs.errors import UserError, warn
from lit_cs.tables.table import Table, as_flags

TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
FLAGS = TRUTH | {"1": 1.0, "0": 0.0}
NO_VALUE = ["na", "n/a", "#n/a", "nan", "nat", "null", "none", "<na>"]
_NO_VALUE_WORDS = frozenset(NO_VALUE)
_SAMPLE = 2000
_FLOAT = float | np.floating


def means_no_value(value: str) -> bool:
    """Among numbers or dates, words such as NA can only mean that. Among categories they are text like any other."""
    return value.lower() in _NO_VALUE_WORDS


class Text:
    """A column as its distinct cleaned values, and as `codes` each row's position among them: -1 for an empty cell."""

    def __init__(self, values: list[str] | pd.Series, codes: np.ndarray) -> None:
        self._values = values
        self.codes = codes

    @cached_property
    def values(self) -> pd.Series:
        """The values, for matching patterns."""
        return pd.Series(self._values, dtype=str)

    @cached_property
    def strings(self) -> list[str]:
        """The values, for looking them up. A call of pandas costs as much as a thousand look-ups."""
        return list(self._values)

    def spread(self, per_value: Any, empty: Any) -> np.ndarray:
        """One entry for each row, from one for each distinct value."""
        return np.concatenate([per_value, [empty]])[self.codes]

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

    def without(self, empty: Collection[str] = ()) -> "Text":
        """The column with these values as empty cells, and with equal values merged."""
        kept = [value for value in dict.fromkeys(self.strings) if value not in empty]
        if len(kept) == len(self.strings):
            return self
        position_of = numbered(kept)
        return Text(kept, self.spread([position_of.get(value, -1) for value in self.strings], -1))

    def measured(self) -> "Text":
        """The column as one of numbers or dates, in which words such as NA are empty cells."""
        words = set(filter(means_no_value, self.strings))
        return self.without(words) if words else self


def numbered(values: Iterable[str]) -> dict[str, int]:
    return {value: position for position, value in enumerate(values)}


def spelled(cell: Any) -> str:
    """A cell as a CSV file would hold it: 1.0 in a DataFrame, or TRUE in a workbook, is the label 1 or True."""
    if isinstance(cell, _FLOAT) and float(cell).is_integer():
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
        codes, distinct = _factorized(table, column)
        strings = (_stored_strings if table.typed else _written_strings)(table, column, distinct)
        table.examined[key] = Text(strings, codes).without({"", *table.dialect.missing_values})
    return table.examined[key]


def _factorized(table: Table, column: str) -> tuple[np.ndarray, Any]:
    """Each cell's position among the distinct ones, or -1; and those. Objects may be anything, so each is looked at."""
    cells = table.cells(column)
    if cells.dtype.type is not np.object_ and not isinstance(cells.dtype, pd.ArrowDtype):
        return cells.factorize()
    objects = np.asarray(cells, object)
    position_of: dict[tuple[type, Any], int] = {}
    try:
        codes = [
            -1 if is_empty else position_of.setdefault((type(cell), cell), len(position_of))
            for cell, is_empty in zip(objects, pd.isna(objects).tolist(), strict=True)
        ]
    except TypeError:  # it cannot be hashed
        problem = (
            f"{{}} is not a single value. Spread it over columns, or give {as_flags(exclude=[column])}. "
            "A target's lists need --data.label_separator '|'"
        )
        raise table.error(column, [not is_hashable(cell) for cell in objects], problem, exclude=[column]) from None
    return np.array(codes, np.intp), np.fromiter((cell for _, cell in position_of), object, len(position_of))


def _written_strings(table: Table, column: str, cells: ExtensionArray) -> list[str]:
    """The text of a CSV file's or a workbook's cells."""
    values = all_spelled(pd.Series(cells, dtype=cells.dtype), typed=False)
    for value in values[values.str.contains("\n", regex=False)].head(100):
        if sum(max(map(line.count, ",;\t")) + 1 == table.frame.shape[1] > 2 for line in value.splitlines()) > 1:
            warn(f"{table.name}, column {column!r} has a cell that holds whole rows: look for stray quotes")
            break
    return values.tolist()


def _stored_strings(table: Table, column: str, cells: ExtensionArray) -> list[str]:
    """The text of a typed table's cells."""
    values = (_decoded(table, column, cell) for cell in np.asarray(cells, object))
    return [spelled(value) if value == value else "" for value in values]


def _is_encoded(table: Table, cell: Any) -> bool:
    """Some databases' Parquet files, and HDF5 or SAS files in pandas, hold their text as bytes."""
    return isinstance(cell, bytes) and not table.dialect.legacy


def _decoded(table: Table, column: str, cell: Any) -> Any:
    encoding = table.dialect.encoding
    try:
        return cell.decode(encoding) if _is_encoded(table, cell) else cell
    except UnicodeError:
        warn(f"{table.name}, column {column!r} has bytes that are not {encoding}. If text, give --data.encoding")
        return cell
    except LookupError as error:
        raise UserError(f"--data.encoding: {error}") from error


def as_stored(table: Table, column: str) -> pd.Series:
    """A typed column's own values, but with bytes as the text that they hold."""
    cells = table.frame[column]
    if any(_is_encoded(table, cell) for cell in cells.dropna().head(1)):
        with suppress(UnicodeError):  # such as a UUID's 16 bytes
            return cells.astype(object).str.decode(table.dialect.encoding)
    return cells.infer_objects() if table.of_records else cells


def booleans(table: Table, column: str) -> np.ndarray:
    cells = text(table, column).measured()
    values = np.array([FLAGS.get(value.lower(), np.nan) for value in cells.strings])
    if (unread := np.isnan(values)).any():
        raise table.error(column, cells.spread(unread, False), "{} is not true, false, yes, no, 1 or 0")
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
    return Text(usual, cells.codes).without()


def positions(table: Table, cells: Text, known: Mapping[str, int], *, resaved: bool = True) -> np.ndarray:
    """Each row's position among the `numbered` values: -1 for an empty cell, and -2 for a value that is not there.

    With `resaved`, one of the two may have gone through a spreadsheet, which makes numbers of codes.
    """
    found = np.array([known.get(value, -2) for value in cells.strings], int)
    if (rest := found < 0).any():
        found[rest] = _respelled_positions(table, cells.values[rest], pd.Series(list(known), dtype=str), resaved)
    return cells.spread(found, -1)


def _respelled_positions(table: Table, values: pd.Series, known: pd.Series, resaved: bool) -> np.ndarray:
    """For each value, the position of the known one that is only spelled otherwise, or -2."""
    found = np.full(len(values), -1)
    for key in (folded, _neutral) if table.dialect.ignore_case else (_neutral,):
        if (rest := found < 0).any():
            found[rest] = _places(key(known).drop_duplicates(keep="last"), key(values[rest]))
    # Only the known ones lose the zeros that end their decimals: a new version 2.10 is not 2.1.
    for key in (_unpadded, _as_number) if resaved else ():
        if (rest := (found < 0) & values.str.fullmatch(r"\+?[\d.]+").to_numpy(bool)).any():
            found[rest] = _places(key(known).drop_duplicates(keep=False), _unpadded(values[rest]))
    return np.where(found < 0, -2, found)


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
