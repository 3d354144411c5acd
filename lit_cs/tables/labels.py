"""A table's target, weight, group and time columns."""

import numpy as np
import pandas as pd

from lit_cs.errors import listed, require, warn
from lit_cs.tables import cells, levels
from lit_cs.tables.dates import days
from lit_cs.tables.kinds import kind_of
from lit_cs.tables.numbers import numbers
from lit_cs.tables.table import Table

MAX_CLASSES = 1000
_MAX_FRACTIONAL_CLASSES = 20
_TOO_MANY = f"has over {MAX_CLASSES:,} classes. For a numeric target use configs/table_regression.yaml"


def find_classes(table: Table, column: str) -> list[str]:
    """The labels, in numeric order if all are numbers."""
    text = cells.text(table, column)
    as_numbers = pd.to_numeric(text.values.str.replace(",", "."), errors="coerce")
    numeric = bool(as_numbers.notna().all())
    advice = " For a numeric target use configs/table_regression.yaml." if numeric else ""
    where = f"{table.name}, column {column!r}"
    require(
        len(as_numbers) <= MAX_CLASSES,
        f"{where} has {len(as_numbers):,} classes, and the limit is {MAX_CLASSES:,}.{advice}",
    )
    require(
        not numeric or (as_numbers % 1 != 0).sum() <= _MAX_FRACTIONAL_CLASSES,
        f"{where} holds measurements, not classes.{advice}",
    )
    respelled = text.values.str.fullmatch(r"-?\d+\.0+") & text.values.str.replace(r"\.0+$", "", regex=True).isin(
        text.values
    )
    if respelled.any():
        raise table.error(
            column, text.spread(respelled, False), "{} is also written without decimals. Spell each label one way"
        )
    names = levels.merged_cases(table, column, text).values.tolist()
    require(len(names) >= 2, f"{where} needs at least two classes, but has {listed(names) or 'none'}")
    return sorted(names, key=lambda name: (float(name.replace(",", ".")) if numeric else 0.0, name))


def class_numbers(table: Table, column: str, class_names: list[str]) -> np.ndarray:
    """Positions in `class_names`, and -1 where the label is empty."""
    text = cells.text(table, column)
    found = levels.positions(table, text, cells.numbered(class_names))
    if (unknown := found == -2).any():
        problem = f"the label {{}} is not in the training data. The classes are {listed(class_names)}"
        raise table.error(column, unknown, problem)
    return found


class ClassStrata:
    """Numbers each chunk's rows by their class, before the whole table is known. An empty cell gets -1."""

    def __init__(self, column: str) -> None:
        self.column = column
        self.labels: dict[str, int] = {}

    def __call__(self, table: Table) -> np.ndarray:
        table.require_columns([self.column], "--data.target")
        text = cells.text(table, self.column)
        found = [self.labels.setdefault(label, len(self.labels)) for label in text.values[: 2 * MAX_CLASSES]]
        require(len(self.labels) < 2 * MAX_CLASSES, f"{table.name}, column {self.column!r} {_TOO_MANY}")
        return text.spread(np.array(found, int), -1)


class NumberStrata:
    """Numbers each chunk's rows by a bin of their target, before the whole table is known. An empty cell gets -1."""

    def __init__(self, column: str) -> None:
        self.column = column
        self.centre_and_spread: tuple[float, float] | None = None

    def __call__(self, table: Table) -> np.ndarray:
        table.require_columns([self.column], "--data.target")
        y = numeric_targets(table, [self.column])[:, 0]
        if self.centre_and_spread is None and len(filled := y[~np.isnan(y)]):
            self.centre_and_spread = float(np.median(filled)), float(filled.std()) or 1.0
        centre, spread = self.centre_and_spread or (0.0, 1.0)
        # Bins that widen with the distance, so that no range need be known, and a tail's few rows have their own.
        return np.nan_to_num(np.rint(2 * np.arcsinh((y - centre) / spread)).clip(-60, 60) + 60, nan=-1).astype(int)


def numeric_targets(table: Table, columns: list[str]) -> np.ndarray:
    for column in columns:
        require(
            kind_of(table, column, feature=False) == "number",
            f"{table.name}, column {column!r} does not hold numbers. For classes use configs/table.yaml, "
            "or --model Classifier",
        )
    return np.stack([numbers(table, column, feature=False) for column in columns], axis=1)


def labelled(table: Table, keep: np.ndarray) -> np.ndarray:
    """Warn of the rows without a target, and return `keep`, the mask of the others."""
    require(keep.any(), f"{table.name}: the target is empty in every row")
    if not keep.all():
        rows = table.frame.index[~keep]
        more = ", ..." if len(rows) > 10 else ""
        warn(
            f"{table.name}: left out {len(rows):,} of {len(keep):,} rows, whose target is empty: "
            f"row {', '.join(map(str, rows[:10]))}{more}"
        )
    return keep


def row_weights(table: Table, column: str) -> np.ndarray:
    weight = numbers(table, column, feature=False)
    if (invalid := ~(weight >= 0)).any():
        raise table.error(column, invalid, "{} is no weight: a weight is a finite number, 0 or more")
    return weight


def ids(table: Table, column: str) -> pd.Series:
    return cells.as_stored(table, column) if table.typed else cells.all_spelled(table.frame[column])


def group_numbers(table: Table, column: str) -> np.ndarray:
    codes = cells.text(table, column).codes
    if (codes < 0).any():
        raise table.error(column, codes < 0, "{} names no group, and a grouped split needs one for every row")
    return np.unique(codes, return_inverse=True)[1]


def times(table: Table, column: str) -> np.ndarray:
    are_numbers = kind_of(table, column) != "date" and kind_of(table, column, feature=False) == "number"
    values = numbers(table, column, feature=False) if are_numbers else days(table, column)[0]
    if np.isnan(values).any():
        raise table.error(column, np.isnan(values), "{} is no time, and a time-ordered split needs one for every row")
    return values
