"""From a table's target columns to y, for each kind of target."""

import logging
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from lit_cs._util.class_names import joining_mark
from lit_cs.errors import UserError, listed, require, warn
from lit_cs.multilabel.target import Labels
from lit_cs.tables import cells, labels
from lit_cs.tables.table import Table
from lit_cs.targets import Target

log = logging.getLogger(__name__)


class TargetColumns(ABC):
    are_text = True

    def __init__(self, columns: list[str]) -> None:
        self.columns = columns

    def names(self, table: Table) -> list[str]:
        """Of the classes, labels or numbers, as the training table has them."""
        return self.columns

    @abstractmethod
    def read(self, table: Table, names: list[str]) -> np.ndarray: ...

    @abstractmethod
    def is_known(self, y: np.ndarray) -> np.ndarray:
        """Which rows have a target."""

    @abstractmethod
    def strata(self) -> Callable[[Table], np.ndarray]:
        """What numbers each chunk's rows, for a sample that keeps the rare ones. A row without a target gets -1."""


def target_columns(target: type[Target], columns: list[str], separator: str | None) -> TargetColumns:
    if issubclass(target, Labels):
        if separator is None:
            return LabelColumns(columns)
        require(len(columns) == 1, "--data.label_separator is for one target column")
        return JoinedLabels(columns, separator)
    require(separator is None, "--data.label_separator gives several labels a row: add --model MultiLabelClassifier")
    if target.numeric:
        return NumberColumns(columns)
    require(
        len(columns) == 1,
        "several targets need configs/table_labels.yaml or, for numbers, the Regressor of "
        "configs/table_regression.yaml",
    )
    return ClassColumn(columns)


class ClassColumn(TargetColumns):
    def names(self, table: Table) -> list[str]:
        return labels.find_classes(table, self.columns[0])

    def read(self, table: Table, names: list[str]) -> np.ndarray:
        return labels.class_numbers(table, self.columns[0], names)

    def is_known(self, y: np.ndarray) -> np.ndarray:
        return y >= 0

    def strata(self) -> Callable[[Table], np.ndarray]:
        return labels.Strata(self.columns[0], numeric=False)


class NumberColumns(TargetColumns):
    are_text = False

    def read(self, table: Table, names: list[str]) -> np.ndarray:
        return labels.numeric_targets(table, self.columns)

    def is_known(self, y: np.ndarray) -> np.ndarray:
        return ~np.isnan(y).any(1)

    def strata(self) -> Callable[[Table], np.ndarray]:
        return labels.Strata(self.columns[0], numeric=True)


class LabelColumns(TargetColumns):
    """One column of 0 and 1, or of yes and no, for each label. An empty cell is unknown, unless none says no."""

    def read(self, table: Table, names: list[str]) -> np.ndarray:
        table.require_columns(names, "--data.target")
        return np.stack([self._column(table, name) for name in names], 1).astype(np.float32)

    def _column(self, table: Table, name: str) -> np.ndarray:
        text = cells.text(table, name).measured()
        spelled = text.values.str.lower().str.replace(r"^([01])[.,]0+$", r"\1", regex=True)
        values = spelled.map(cells.TRUTH | {"1": 1.0, "0": 0.0, "y": 1.0, "n": 0.0}).astype(float)
        if values.isna().any():
            advice = "If it means unknown, list it in --data.missing_values, in quotes and as it is written"
            if len(self.columns) == 1:
                advice = "If the column lists labels, give --data.label_separator '|', or the mark between them"
            raise table.error(
                name, text.spread(values.isna(), False), f"{{}} is not 1, 0, yes, no, true or false. {advice}"
            )
        if values.all() and len(values) and (text.codes < 0).any():
            log.info("%s, column %r never says no, so its empty cells mean no", table.name, name)
            return text.spread(values, 0.0)
        return text.spread(values, np.nan)

    def is_known(self, y: np.ndarray) -> np.ndarray:
        return ~np.isnan(y).all(1)

    def strata(self) -> Callable[[Table], np.ndarray]:
        seen: Counter[str] = Counter()

        def rarest_so_far(table: Table) -> np.ndarray:
            names = self.names_in_chunk(table)
            y = self.read(table, names)
            seen.update(dict(zip(names, (y == 1).sum(0).tolist(), strict=True)))
            numbers = np.array([0, *(1 + list(seen).index(name) for name in names)])
            counts = np.where(y == 1, [seen[name] for name in names], np.inf)
            rarest = np.column_stack([np.full(len(y), np.finfo(float).max), counts]).argmin(1)
            return np.where(self.is_known(y), numbers[rarest], -1)

        return rarest_so_far

    def names_in_chunk(self, table: Table) -> list[str]:
        return self.columns


def _is_list(cell: Any) -> bool:
    return isinstance(cell, list | np.ndarray)


class JoinedLabels(LabelColumns):
    """One column that lists each row's labels. An empty cell is a row with none."""

    def __init__(self, columns: list[str], separator: str | None) -> None:
        super().__init__(columns)
        require(separator != "", "--data.label_separator must not be empty")
        self.separator = separator

    def names(self, table: Table) -> list[str]:
        column = self.columns[0]
        where = f"{table.name}, column {column!r}"
        listing = self._listing(table)[1]
        codes, distinct = pd.factorize(listing)
        spellings = cells.Text(pd.Series(distinct, dtype=str), codes)
        if table.dialect.ignore_case is None and (alike := cells.folded(spellings.values).duplicated(keep=False)).any():
            raise UserError(
                f"{where}: {listed(spellings.values[alike])} differ only in case, width or a last full stop. "
                "Give --data.ignore_case true to merge them, or false to keep them apart"
            )
        names = sorted(cells.merged_cases(table, column, spellings).values)
        require(names, f"{where} has no label in any row")
        require(
            len(names) <= labels.MAX_CLASSES,
            f"{where} has {len(names):,} labels, and the limit is {labels.MAX_CLASSES:,}",
        )
        if word := next(filter(cells.means_no_value, names), None):
            warn(f"{where}: {word!r} is a label. If it means none, list it in --data.missing_values")
        if mark := joining_mark(names):
            warn(
                f"{where}: some labels look like several, joined by {mark!r}. If so, give "
                f"--data.label_separator '{mark}'"
            )
        return names

    def names_in_chunk(self, table: Table) -> list[str]:
        return sorted(set(self._listing(table)[1]))[: 2 * labels.MAX_CLASSES]

    def read(self, table: Table, names: list[str]) -> np.ndarray:
        text, listing = self._listing(table)
        each_label = cells.Text(listing.reset_index(drop=True), np.arange(len(listing)))
        found = cells.positions(table, each_label, cells.numbered(names))
        if (found < 0).any():
            warn(f"{table.name}: passed over the label {listed(listing[found < 0].unique())}, which training lacks")
        of_cell = np.zeros((len(text.values) + 1, len(names)), np.float32)  # the last row is an empty cell's
        of_cell[listing.index[found >= 0], found[found >= 0]] = 1
        return of_cell[text.codes]

    def _joined(self, cell: Any) -> str:
        return str(self.separator).join(map(cells.spelled, cell if _is_list(cell) else [cell]))

    def _listing(self, table: Table) -> tuple[cells.Text, pd.Series]:
        """The column, and each distinct cell's labels under that cell's number."""
        table.require_columns(self.columns, "--data.target")
        column = table.frame[self.columns[0]]
        if (
            self.separator and column.dtype != "str" and column.astype(object).map(_is_list).any()
        ):  # as Parquet has them
            table.frame[self.columns[0]] = column.astype(object).map(self._joined, na_action="ignore")
        text = cells.text(table, self.columns[0])
        values = text.values.reset_index(drop=True)
        if (printed := values.str.fullmatch(r"""\[(\s*['"].*)?\]|\((['"].*)?\)|\{.*\}""")).any():
            problem = "{} is a printed list. Join its labels by the separator alone, as in a|b"
            raise table.error(self.columns[0], text.spread(printed, False), problem)
        listing = values.str.split(self.separator, regex=False).explode() if self.separator else values
        listing = listing.astype(str).str.strip()
        return text, listing[listing != ""]
