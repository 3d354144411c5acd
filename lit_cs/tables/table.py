"""A table in memory, and the options that say how it is spelled."""

import json
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from lit_cs.errors import UserError, listed, require
from lit_cs.tables.spelling import Spelling


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """The options that overrule what a file shows of how it is written. `TableDataModule` documents them."""

    separator: str | None = None
    encoding: str = "utf-8"
    quotes: bool | None = None
    skip_rows: int = 0
    header: bool | None = None
    all_rows: bool = False
    sheet: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    missing_values: tuple[str, ...] = ()
    date_format: str | None = None
    first_year: int | None = None
    ignore_case: bool | None = None
    legacy: bool = False
    """No option: read as formats 1 and 2 did, since their models must get the inputs that they were trained on."""
    remembered: tuple[str, ...] = ()
    """No option: those that are as in training. A new file that contradicts one of them overrules it."""

    def after(self, trained: "Dialect") -> "Dialect":
        """These options, for a new file of a model that was `trained` with those."""
        remembered = tuple(name for name, value in vars(self).items() if value == getattr(trained, name))
        return replace(self, legacy=trained.legacy, remembered=remembered)

    def binds(self, option: str) -> bool:
        return getattr(self, option) is not None and option not in self.remembered

    def __post_init__(self) -> None:
        require(self.decimal in (None, ".", ","), f"--data.decimal is '.' or ',', not {self.decimal!r}")
        require(
            not self.thousands or self.thousands != self.decimal,
            f"--data.thousands {self.thousands!r} is also --data.decimal",
        )
        require(
            self.separator is None or (len(self.separator) == 1 and self.separator not in '"\r\n'),
            f"--data.separator is one character, and no quote or line end. It is not {self.separator!r}",
        )
        if self.date_format:
            _check_date_format(self.date_format)
        require(self.skip_rows >= 0, f"--data.skip_rows must not be negative, got {self.skip_rows}")
        require(
            self.first_year is None or 1700 <= self.first_year <= 2100,
            f"--data.first_year is a year from 1700 to 2100, not {self.first_year}",
        )


@cache
def _check_date_format(date_format: str) -> None:
    try:
        pd.to_datetime(["1"], format=date_format, errors="coerce")
    except (ValueError, re.error) as error:
        raise UserError(f"--data.date_format takes strptime's codes, as in '%d/%m/%Y': {error}") from error


def as_flags(**options: Any) -> str:
    """The DataModule's options, to paste into a shell."""
    return " ".join(
        f"--data.{name} {shlex.quote(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))}"
        for name, value in options.items()
    )


class CellError(UserError):
    """A column that cannot be read, and the DataModule's options that are likely to settle it."""

    column: str
    options: dict[str, Any]

    def _going_on_from(self, given: dict[str, list[str]]) -> str:
        """The message, with each list flag repeating the columns that were `given`, since it replaces those."""
        message = str(self)
        for name in ("categorical", "exclude"):
            whole = as_flags(**{name: [*given.get(name, []), self.column]})
            message = message.replace(as_flags(**{name: [self.column]}), whole)
        return message

    @staticmethod
    def of_all(errors: Sequence["CellError"], given: dict[str, list[str]]) -> UserError:
        """One error for several, with flags to paste. Lists go on from those that were `given`."""
        errors = list({str(error): error for error in errors}.values())  # a cost column may be a feature too
        if len(errors) == 1:
            errors[0].args = (errors[0]._going_on_from(given),)
            return errors[0]
        options: dict[str, Any] = {}
        for name, value in (item for error in errors for item in error.options.items() if item[1]):
            before = options.get(name, given.get(name, []))
            options[name] = list(dict.fromkeys([*before, *value])) if isinstance(value, list) else value
        lines = [f"{len(errors)} columns cannot be read as they are:"]
        lines += [f"  {error._going_on_from(given)}" for error in errors]
        if options:
            lines.append(f"Check that these guesses are right, and add them: {as_flags(**options)}")
        return UserError("\n".join(lines))


def is_blank(cells: pd.Series) -> pd.Series:
    text = cells.astype(str)
    return cells.isna() | (text == "") | text.str.isspace()


@dataclass(frozen=True)
class Table:
    """A frame whose index holds the row numbers that its owner sees, and its name for messages."""

    frame: pd.DataFrame
    name: str
    dialect: Dialect
    typed: bool = False
    """Whether values are stored exactly, as in a DataFrame or Parquet, and not as people typed them."""
    of_records: bool = False
    """Whether the cells are a dict's values, as they were given."""
    sampling_weight: np.ndarray | None = None
    """In a sample, the number of rows of the file for each row that is kept."""
    spelling: Spelling = field(default_factory=Spelling)
    examined: dict[tuple[str, str], Any] = field(default_factory=dict, init=False)
    """The columns that have been read as text or as numbers."""

    def __len__(self) -> int:
        return len(self.frame)

    def cells(self, column: str) -> ExtensionArray:
        """The column's values. Records are one block of objects, which needs no Series to be made for each column."""
        return self._record_cells[column] if self.of_records else self.frame[column].array

    @cached_property
    def _record_cells(self) -> dict[str, ExtensionArray]:
        columns = map(pd.arrays.NumpyExtensionArray, self.frame.to_numpy().T)
        return dict(zip(self.frame.columns.tolist(), columns, strict=True))

    def take(self, rows: np.ndarray | slice) -> "Table":
        sampling_weight = None if self.sampling_weight is None else self.sampling_weight[rows]
        return replace(self, frame=self.frame.iloc[rows], sampling_weight=sampling_weight)

    def may_be_words(self, column: str) -> np.ndarray:
        """Which rows, if empty, may have held a word such as NA before pandas read it. It makes NaN of those."""
        if not self.of_records:
            return np.ones(len(self), bool)
        return np.array([isinstance(cell, float) for cell in np.asarray(self.cells(column))])

    def require_columns(self, columns: list[str], role: str) -> None:
        present = set(self.frame.columns.tolist())
        for column in columns:
            if column not in present:
                spellings = {name.lower(): name for name in self.frame}
                close = get_close_matches(column.lower(), spellings, 1)
                hint = f"Did you mean {spellings[close[0]]!r}? " if close else ""
                if column.isdigit() and self.dialect.header is None and not self.typed:
                    hint = "If the file has no header, give --data.header false. "
                raise UserError(
                    f"{self.name} has no column {column!r} ({role}). {hint}Its columns are {listed(self.frame)}"
                )

    def error(self, column: str, rows: Any, problem: str, **options: Any) -> CellError:
        """An error about the first of the masked `rows`. `{}` in `problem` stands for its cell."""
        cells = self.frame[column][rows]
        cell = "an empty cell" if cells.isna().iloc[0] else repr(str(cells.iloc[0])[:60])
        more = f" (and {len(cells) - 1:,} more)" if len(cells) > 1 else ""
        error = CellError(
            f"{self.name}, row {cells.index[0]}{more}, column {column!r}: {problem.replace('{}', cell, 1)}"
        )
        error.column = column
        error.options = options
        return error
