"""From a column's cells to text. It is examined once for each distinct cell, so the cost hardly grows with the rows."""

import datetime as dt
import unicodedata
from collections.abc import Collection, Iterable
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
_NO_NUMBER = _NO_VALUE_WORDS | {"?", ".", "..", "...", "n.a.", "n.a", "#div/0!", "#value!", "#ref!", "#num!", "#name?"}
MAY_MEAN_NO_VALUE = (
    r"n[./ ]?[ad]\.?|nan|null|none|nil|unk(?:nown)?|missing|not .*|no data|blank|error|[-+]?inf(?:inity)?|#.+"
)
"""Matched in any case."""
LONGEST_CELL = 1_000_000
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
        """The column as one of numbers or dates, in which NA, ? and a formula's error are empty cells."""
        words = {value for value in self.strings if value.lower() in _NO_NUMBER}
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


def all_spelled(cells: pd.Series) -> pd.Series:
    """`spelled`, for many cells."""
    if cells.dtype != "str":
        return cells.astype(object).map(spelled, na_action="ignore").astype(str)
    return (cells if cells.str.isascii().all() else cells.str.normalize("NFC")).str.strip()


def text(table: Table, column: str) -> Text:
    if (key := ("text", column)) not in table.examined:
        codes, distinct = _factorized(table, column)
        if table.typed:
            strings = _stored_strings(table, column, distinct)
        else:
            strings = all_spelled(pd.Series(distinct, dtype=distinct.dtype)).tolist()
        if max(map(len, strings), default=0) > LONGEST_CELL:
            rows = Text(strings, codes).spread([len(value) > LONGEST_CELL for value in strings], False)
            problem = f"{{}} goes on past the limit of {LONGEST_CELL:,} characters. Shorten it, or give "
            raise table.error(column, rows, problem + as_flags(exclude=[column]), exclude=[column])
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
            "A target's lists need configs/table_labels.yaml"
        )
        raise table.error(column, [not is_hashable(cell) for cell in objects], problem, exclude=[column]) from None
    return np.array(codes, np.intp), np.fromiter((cell for _, cell in position_of), object, len(position_of))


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
