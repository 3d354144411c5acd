"""Several labels in a table. It needs `lit_cs.tables`, which loads it."""

import logging
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from lit_cs._util.class_names import joining_mark
from lit_cs.errors import listed, require, warn
from lit_cs.multilabel.listing import listed_labels
from lit_cs.tables import cells, labels, levels
from lit_cs.tables.table import CellError, Table
from lit_cs.tables.target_encoding import TargetEncoder
from lit_cs.tables.targets import TargetColumns
from lit_cs.tables.text.subtask import TextSubtask

log = logging.getLogger(__name__)

_MOSTLY = 0.6


class LabelColumns(TargetColumns):
    """One column of 0 and 1, or of yes and no, for each label. An empty cell is unknown, unless none says no."""

    @classmethod
    def of_options(cls, columns: list[str], separator: str | None) -> TargetColumns:
        if separator is None:
            return OneColumn(columns, None) if len(columns) == 1 else LabelColumns(columns)
        require(len(columns) == 1, "--data.label_separator is for one target column")
        return JoinedLabels(columns, separator)

    @classmethod
    def of_labels_file(cls, table: Table, candidates: list[str], separator: str | None) -> TargetColumns:
        """A file may be listed once for each label; or, with no column `label`, each label has a column."""
        if candidates and "label" not in candidates and separator is None:
            log.info("%s has no column 'label', so its labels are the columns %s", table.name, listed(candidates))
            return LabelColumns(candidates)
        table.require_columns(["label"], "--data.labels")
        return JoinedLabels(["label"], separator)

    def read(self, table: Table, names: list[str]) -> np.ndarray:
        table.require_columns(names, "--data.target")
        return np.stack([self._column(table, name) for name in names], 1).astype(np.float32)

    def _column(self, table: Table, name: str) -> np.ndarray:
        text = cells.text(table, name).measured()
        values = _as_flags(text)
        if values.isna().any():
            advice = "If it means unknown, list it in --data.missing_values, in quotes and as it is written"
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

    def target_encoder(self, y: np.ndarray, weight: np.ndarray, fold: np.ndarray) -> TargetEncoder:
        unknown = np.isnan(y)
        if unknown.any():  # as the label's mean, an unknown cell says nothing
            y = np.where(unknown, np.nansum(y, 0) / np.maximum(1, (~unknown).sum(0)), y)
        return TargetEncoder(y, weight, fold)

    def text_subtasks(self, y: np.ndarray, weight: np.ndarray, names: list[str]) -> list[TextSubtask]:
        return [
            TextSubtask([name], np.where(values > 0, 1, 0), np.where(np.isnan(values), 0, weight), 2)
            for name, values in zip(names, y.T, strict=True)
        ]


def _as_flags(text: cells.Text) -> pd.Series:
    """Each value as 1 or 0, or NaN if it is neither."""
    spelled = text.values.str.lower().str.replace(r"^([01])[.,]0+$", r"\1", regex=True)
    return spelled.map(cells.FLAGS | {"y": 1.0, "n": 0.0}).astype(float)


class JoinedLabels(LabelColumns):
    """One column that lists each row's labels. An empty cell is a row with none."""

    may_span_rows = True

    def __init__(self, columns: list[str], separator: str | None) -> None:
        super().__init__(columns)
        require(separator != "", "--data.label_separator must not be empty")
        self.separator = {r"\n": "\n", r"\r\n": "\n", r"\t": "\t"}.get(separator or "", separator)

    def names(self, table: Table) -> list[str]:
        column = self.columns[0]
        where = f"{table.name}, column {column!r}"
        text, listing = listed_labels(table, column, self.separator)
        codes, distinct = pd.factorize(listing)
        names = sorted(self._merged(table, text, listing, cells.Text(pd.Series(distinct, dtype=str), codes)))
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

    def _merged(self, table: Table, text: cells.Text, listing: pd.Series, spellings: cells.Text) -> list[str]:
        """The labels, each in one spelling. They are judged as a table with a row for each label of each row."""
        rows = pd.DataFrame({"cell": text.codes, "row": table.frame.index})
        each = rows.merge(pd.DataFrame({"cell": listing.index, "label": spellings.codes}))
        frame = pd.DataFrame({self.columns[0]: spellings.values.to_numpy()[each["label"]]}, each["row"].to_numpy())
        column = cells.Text(spellings.values, each["label"].to_numpy())
        return levels.merged_cases(replace(table, frame=frame), self.columns[0], column).strings

    def names_in_chunk(self, table: Table) -> list[str]:
        return sorted(set(listed_labels(table, self.columns[0], self.separator)[1]))[: 2 * labels.MAX_CLASSES]

    def read(self, table: Table, names: list[str]) -> np.ndarray:
        text, listing = listed_labels(table, self.columns[0], self.separator, names)
        each_label = cells.Text(listing.reset_index(drop=True), np.arange(len(listing)))
        found = levels.positions(table, each_label, cells.numbered(names))
        if (found < 0).any():
            warn(f"{table.name}: passed over the label {listed(listing[found < 0].unique())}, which training lacks")
        of_cell = np.zeros((len(text.values) + 1, len(names)), np.float32)  # the last row is an empty cell's
        of_cell[listing.index[found >= 0], found[found >= 0]] = 1
        return of_cell[text.codes]


class OneColumn(JoinedLabels):
    """The only target column: one label's flags if most of its cells are such, and else each row's list."""

    def _holds_flags(self, table: Table) -> bool:
        table.require_columns(self.columns, "--data.target")
        with suppress(CellError):  # for stored lists
            text = cells.text(table, self.columns[0]).measured()
            return text.values.empty or text.share(_as_flags(text).notna()) > _MOSTLY
        return False

    def names(self, table: Table) -> list[str]:
        return self.columns if self._holds_flags(table) else super().names(table)

    def names_in_chunk(self, table: Table) -> list[str]:
        return self.columns if self._holds_flags(table) else super().names_in_chunk(table)

    def read(self, table: Table, names: list[str]) -> np.ndarray:
        return LabelColumns.read(self, table, names) if names == self.columns else super().read(table, names)
