"""A table in memory, and the options that say how it is spelled."""

from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

import pandas as pd

from lit_cs.errors import UserError, listed, require


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """The options that settle how a file is read. `TableDataModule` documents them."""

    separator: str | None = None
    encoding: str = "utf-8"
    skip_rows: int = 0
    sheet: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    missing_values: tuple[str, ...] = ()
    date_format: str | None = None
    ignore_case: bool | None = None

    def __post_init__(self) -> None:
        require(self.decimal in (None, ".", ","), f"--data.decimal is '.' or ',', not {self.decimal!r}")
        require(
            self.thousands != (self.decimal or "."),
            f"--data.thousands {self.thousands!r} is also the decimal mark: set --data.decimal",
        )
        require(
            self.separator is None or len(self.separator) == 1,
            f"--data.separator is one character, not {self.separator!r}",
        )
        require(self.skip_rows >= 0, f"--data.skip_rows must not be negative, got {self.skip_rows}")


@dataclass(frozen=True)
class Table:
    """A frame whose index holds the row numbers that its owner sees, and its name for messages."""

    frame: pd.DataFrame
    name: str
    dialect: Dialect
    texts: dict[str, Any] = field(default_factory=dict, init=False)
    """The columns that `cells.text` has already examined."""

    def __len__(self) -> int:
        return len(self.frame)

    def require_columns(self, columns: list[str], role: str) -> None:
        for column in columns:
            if column not in self.frame:
                close = get_close_matches(column.lower(), spellings := {name.lower(): name for name in self.frame}, 1)
                hint = f"Did you mean {spellings[close[0]]!r}? " if close else ""
                raise UserError(
                    f"{self.name} has no column {column!r} ({role}). {hint}Its columns are {listed(self.frame)}"
                )

    def error(self, column: str, rows: Any, problem: str) -> UserError:
        """An error about the first of the masked `rows`. `{}` in `problem` stands for its cell."""
        cells = self.frame[column][rows]
        cell = "an empty cell" if pd.isna(cells.iloc[0]) else repr(str(cells.iloc[0])[:60])
        more = f" (and {len(cells) - 1:,} more)" if len(cells) > 1 else ""
        return UserError(
            f"{self.name}, row {cells.index[0]}{more}, column {column!r}: {problem.replace('{}', cell, 1)}"
        )
