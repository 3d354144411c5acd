"""From a column's cells to segments: its levels, ranges of a number, or periods of a date."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from lit_cs.analysis.segments.breakdown import Cut
from lit_cs.analysis.source import table_of
from lit_cs.data import Rows, WeightedDataModule
from lit_cs.description import DataDescription
from lit_cs.errors import UserError
from lit_cs.tables import cells
from lit_cs.tables.columns import Column
from lit_cs.tables.dates import days
from lit_cs.tables.encoding import TableEncoding
from lit_cs.tables.kinds import kind_of
from lit_cs.tables.levels import merged_cases
from lit_cs.tables.module import TableDataModule
from lit_cs.tables.names import clean_name
from lit_cs.tables.numbers import numbers
from lit_cs.tables.table import CellError, Table

_MOST_LEVELS = 100
_MOST_IN_ORDER = 24
"""So many distinct numbers are levels, and so many periods still fit a chart."""
_RANGES = 5
_FEWEST_PERIODS = 3
_EDGE_MAY_MOVE = 0.03
_PERIODS = {"h": "%Y-%m-%d %H:00", "D": "%Y-%m-%d", "W": "week of %Y-%m-%d", "M": "%Y-%m", "Q": "%Y-Q%q", "Y": "%Y"}


def cuts_of(
    columns: Sequence[Any], data: WeightedDataModule, trained: DataDescription, split: str, rows: Rows
) -> dict[str, Cut]:
    """The segments of a split's rows, by column."""
    if not (isinstance(data, TableDataModule) and trained.encoding):
        raise UserError("--by names columns, so it needs a table")
    names = list(dict.fromkeys(map(clean_name, columns)))
    encoding = TableEncoding.from_dict(trained.encoding)
    table = table_of(data, split, rows, encoding, data.dialect, also_text=names)
    table.require_columns(names, "--by")
    features = {column.name: column for column in encoding.columns}
    codes = {*data.categorical, data.group_column, data.id_column}
    return {name: cut(table, name, features.get(name), categorical=name in codes) for name in names}


def cut(table: Table, name: str, feature: Column | None, *, categorical: bool) -> Cut:
    """Each row lies in one segment, and each segment has a row. A feature is read as the model reads it."""
    if categorical or _has_leading_zeros(table, name, feature):
        kind = "category"
    else:
        kind = feature.kind if feature else kind_of(table, name, feature=False)
    if kind == "date":
        found = _of_known(feature.read(table) if feature else days(table, name)[0], _periods)
    elif kind == "number":
        found = _of_known(feature.read(table) if feature else numbers(table, name, feature=False), _ranges)
    else:
        found = _levels(table, name)
    names = [*found.names, "(empty)"]
    used, positions = np.unique(found.numbers % len(names), return_inverse=True)
    return Cut([names[number] for number in used], positions)


def _has_leading_zeros(table: Table, name: str, feature: Column | None) -> bool:
    """Whether the cells start with zeros, as codes such as postcodes do."""
    return feature is None and bool(cells.text(table, name).values.str.fullmatch(r"0\d+").any())


def _of_known(values: np.ndarray, cutter: Callable[[np.ndarray], Cut]) -> Cut:
    """Empty cells get the position -1."""
    known = ~np.isnan(values)
    positions = np.full(len(values), -1)
    if not known.any():
        return Cut([], positions)
    found = cutter(values[known])
    positions[known] = found.numbers
    return Cut(found.names, positions)


def _levels(table: Table, name: str) -> Cut:
    """The commonest first, and the rest together."""
    text = cells.text(table, name)
    with suppress(CellError):  # where that is in doubt, each spelling has its line
        text = merged_cases(table, name, text)
    counts = np.bincount(text.codes[text.codes >= 0], minlength=len(text.values))
    kept = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
    places = np.full(len(counts), len(kept))
    places[kept] = np.arange(len(kept))
    return Cut([*text.values.iloc[kept], f"({len(counts) - len(kept):,} other levels)"], text.spread(places, -1))


def _ranges(values: np.ndarray) -> Cut:
    distinct, positions = np.unique(values, return_inverse=True)
    if len(distinct) <= _MOST_IN_ORDER:
        return Cut([_written(value) for value in distinct], positions)
    edges = _round_edges(np.sort(values))
    names = [f"{_written(low)} to under {_written(high)}" for low, high in pairwise(edges)]
    names = [f"under {_written(edges[0])}", *names, f"{_written(edges[-1])} or more"]
    return Cut(names, np.searchsorted(edges, values, side="right"))


def _round_edges(ascending: np.ndarray) -> np.ndarray:
    """Between ranges of about equally many rows. A lowest value that is very common, such as 0, gets its own."""
    lowest_rows = np.searchsorted(ascending, ascending[0], side="right")
    first = max(lowest_rows, len(ascending) // _RANGES)
    exact = ascending[np.linspace(first, len(ascending), _RANGES - 1, endpoint=False).astype(int)]
    for digits in range(2, 17):
        edges = np.array([float(f"{edge:.{digits}g}") for edge in exact])
        moved_rows = np.searchsorted(ascending, edges) - np.searchsorted(ascending, exact)
        if np.abs(moved_rows).max() <= _EDGE_MAY_MOVE * (len(ascending) - first):
            return np.unique(edges)
    return np.unique(exact)


def _written(value: float) -> str:
    return f"{value:.15g}"


def _periods(days_since_1970: np.ndarray) -> Cut:
    """Months, unless they are too many to show or too few to compare."""
    times = pd.to_datetime(days_since_1970, unit="D").round("s")
    by_length = {length: times.to_period(length) for length in _PERIODS}
    counts = {length: periods.nunique() for length, periods in by_length.items()}
    if counts["M"] >= _FEWEST_PERIODS:
        length = next((length for length in "MQ" if counts[length] <= _MOST_IN_ORDER), "Y")
    else:
        finer = [length for length in "MWDh" if counts[length] <= _MOST_IN_ORDER]
        length = max(finer, key=lambda length: min(counts[length], _FEWEST_PERIODS))
    positions, periods = pd.factorize(by_length[length], sort=True)
    named_by = periods.start_time if length == "W" else periods
    return Cut(named_by.strftime(_PERIODS[length]).tolist(), positions)
