"""A table's encoding in torch's operations, so that it exports."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count, islice

import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from lit_cs.nn.cycles import cycle_inputs
from lit_cs.tables.calendar import CycleColumn
from lit_cs.tables.columns import Column
from lit_cs.tables.dates import days
from lit_cs.tables.encoding import TableEncoding
from lit_cs.tables.numbers import LARGEST, numbers_among
from lit_cs.tables.table import CellError, Dialect, Table

_OF_DAYS = ("date", "cycles")
_FILLS = {"category": -1, "cycles": math.inf}
"""A row without its time gets no answer."""
_LAST_DAY = 2_932_896
"""Of the year 9999. A larger number is a date in another form, such as seconds or 20240131."""


class Encoder(nn.Module):
    """Does what `Column.write` does, for all columns at once.

    It takes (rows, columns) float64 cells: a number, or a level's position, which is -2 if training never saw it; and
    NaN for an empty cell. A row with a cell that `predict` would refuse gets NaN inputs.

    Args:
        encoding: The model's.
        columns: Those of the cells, which are the encoding's in any order, and any others that costs name.
        costs: The names of the cost columns.
    """

    def __init__(self, encoding: TableEncoding, columns: Sequence[Column], costs: Sequence[str]) -> None:
        super().__init__()
        place_of = {column.name: place for place, column in enumerate(columns)}
        self.costs = torch.tensor([place_of[name] for name in costs], dtype=torch.long)
        self.fill = _doubles([_FILLS.get(column.kind, column.fill) for column in columns])
        self.offset = _doubles([column.offset for column in columns])
        self.largest = _doubles([_LAST_DAY if column.kind in _OF_DAYS else LARGEST for column in columns])
        self.booleans = torch.tensor([place_of[one.name] for one in columns if one.kind == "boolean"], dtype=torch.long)
        codes = [_doubles(_codes_for_empty(column, encoding.dialect)) for column in columns]
        self.codes_for_empty = pad_sequence(codes, padding_value=math.nan).unbind()

        levels = [(place_of[one.name], level) for one in encoding.columns for level in range(len(one.categories))]
        self.column_of_level = torch.tensor([place for place, _ in levels], dtype=torch.long)
        self.levels = _doubles([level for _, level in levels])
        self.effects = {
            place_of[column.name]: torch.tensor(column.effect_table.T) for column in encoding.columns if column.effects
        }
        self.cycles = [
            (torch.full([len(one.cycles)], place_of[one.name]), one.periods)
            for one in encoding.columns
            if isinstance(one, CycleColumn)
        ]
        self.order = _order(encoding, place_of)

    def forward(self, cells: Tensor) -> tuple[Tensor, Tensor | None]:
        """The model's `x` and `costs`."""
        for codes in self.codes_for_empty:
            cells = torch.where(cells == codes, math.nan, cells)
        is_empty = cells.isnan()
        filled = torch.where(is_empty, self.fill, cells)
        parts = [(filled - self.offset).float(), is_empty.float()]
        if len(self.levels):
            parts.append((filled.index_select(1, self.column_of_level) == self.levels).float())
        # An empty or unseen level has a negative position, and so gets one of the zeros that end the table.
        parts += [table[filled[:, place].long()] for place, table in self.effects.items()]
        parts += [cycle_inputs(filled, places, periods).float() for places, periods in self.cycles]
        x = torch.cat(parts, 1).index_select(1, self.order)

        is_valid = (filled.abs() <= self.largest).all(1, keepdim=True)
        if len(self.booleans):
            flags = cells.index_select(1, self.booleans)
            is_valid = is_valid & ((flags == 0) | (flags == 1) | flags.isnan()).all(1, keepdim=True)
        costs = cells.index_select(1, self.costs).float() if len(self.costs) else None
        return torch.where(is_valid, x, math.nan), costs


def _order(encoding: TableEncoding, place_of: dict[str, int]) -> Tensor:
    """Where each input lies among the values, the flags for empty cells and for levels, the encodings and cycles."""
    levels = count(2 * len(place_of))
    first_effect = 2 * len(place_of) + sum(len(column.categories) for column in encoding.columns)
    effects = count(first_effect)
    cycles = count(first_effect + sum(len(column.effect_table) for column in encoding.columns))
    order: list[int] = []
    for column in encoding.columns:
        if column.kind == "category":
            order += islice(levels, len(column.categories))
            order += islice(effects, len(column.effect_table))
        elif column.kind == "cycles":
            order += islice(cycles, column.width)
        else:
            order.append(place_of[column.name])
        if column.flags_empty:
            order.append(len(place_of) + place_of[column.name])
    return torch.tensor(order)


def _codes_for_empty(column: Column, dialect: Dialect) -> list[float]:
    """The numbers that the option `missing_values` stands for, such as -999, or the day of 1900-01-01."""
    if column.kind == "category":
        return []
    if column.kind not in _OF_DAYS:
        return numbers_among(dialect.missing_values)
    found = []
    for cell in dialect.missing_values:
        table = Table(pd.DataFrame({column.name: [cell]}), "missing_values", replace(dialect, missing_values=()))
        with suppress(CellError):
            found += days(table, column.name, column.date_format, column.first_year)[0].tolist()
    return found


def _doubles(values: Sequence[float]) -> Tensor:
    return torch.tensor(values, dtype=torch.float64)
