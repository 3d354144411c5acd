"""Columns by which a model would know a held-out row again: row numbers, and people who repeat."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from lit_cs.data.grouping import TargetCodes, are_people, groups_of
from lit_cs.data.table import cells
from lit_cs.data.table.columns import Fitted
from lit_cs.data.table.kinds import FEW_VALUES
from lit_cs.data.table.numbers import plain_numbers
from lit_cs.data.table.table import CellError, Table

# Only a name can tell a day's number from a row's, or the number of a customer from a quantity that decides the target.
_NAMES_A_TIME = re.compile(r"\b(t|time|timestamp|step|period|second|minute|hour|day|date|week|month|quarter|year)s?\b")
_NAMES_AN_ID = re.compile(r"\b(id|index|key)$|^(customer|client|patient|user|account|member|person|subject)( n\w*)?$")
_TIES_BY_CHANCE = 10
_ROWS_TO_GLANCE_AT = 1000
_IDS_ARE_DENSER_THAN = 0.01


class People(NamedTuple):
    name: str
    groups: np.ndarray
    is_id: bool
    """Whether it is nothing but their id. A whole number may be a fact of each person, such as an income."""

    @property
    def finding(self) -> str:
        return f"Each level of column {self.name!r} has almost only one target. They are taken for people"


def numbers_the_rows(name: str, values: np.ndarray, strata: np.ndarray) -> bool:
    """Whether a column of numbers only says where a row stands in a file, which is often sorted by the target."""
    if len(values) <= FEW_VALUES or not _are_whole(values[:_ROWS_TO_GLANCE_AT]):
        return False
    is_named = bool(_NAMES_AN_ID.search(_words(name)))
    if len(np.unique(values[:_ROWS_TO_GLANCE_AT])) < (FEW_VALUES if is_named else len(values[:_ROWS_TO_GLANCE_AT])):
        return False
    filled = ~np.isnan(values)
    values = values[filled]
    steps = np.diff(values)
    is_in_order = bool((steps > 0).all() or (steps < 0).all())
    order = np.argsort(values, kind="stable")
    gaps = np.diff(values[order])
    # A quantity whose values lay this close together would have ties.
    is_too_even = gaps.all() and len(gaps) / (2 * np.median(gaps)) >= _TIES_BY_CHANCE
    runs = 1 + np.count_nonzero(np.diff(strata[filled][order]))
    if runs <= len(np.unique(strata)) and (is_named or is_in_order or is_too_even):
        return True
    return bool(is_too_even and (is_named or is_in_order) and not _NAMES_A_TIME.search(_words(name)))


def people_in(
    table: Table,
    names: Iterable[str],
    found: Mapping[str, Fitted | str],
    targets: TargetCodes,
    groups: np.ndarray | None,
) -> People | None:
    """Among these columns, of which some were `found` to be features, the likeliest to name people."""
    candidates = []
    for name in names:
        with suppress(CellError):  # such as for lists, in a column that is no feature
            candidates.append(_as_people(table, name, found.get(name), targets, groups))
        table.examined.clear()
    return max(filter(None, candidates), key=lambda one: (one.is_id, -one.groups.max()), default=None)


def _as_people(
    table: Table, name: str, found: Fitted | str | None, targets: TargetCodes, groups: np.ndarray | None
) -> People | None:
    values = None
    if isinstance(found, Fitted):
        column = found.column
        if column.kind == "number" and not column.unit:
            values = found.values
        elif column.effects is None and len(column.categories) <= FEW_VALUES:
            return None
    elif found is None:
        values = plain_numbers(table, name)

    if values is None:
        levels = cells.text(table, name).codes
        return People(name, groups_of(levels), is_id=True) if are_people(levels, targets, groups) else None
    if not _are_whole(values[:_ROWS_TO_GLANCE_AT]):
        return None
    levels, distinct = pd.factorize(values, sort=True)
    is_named = bool(_NAMES_AN_ID.search(_words(name)))
    if not are_people(levels, targets, groups, ordered=not is_named):
        return None
    return People(name, groups_of(levels), is_named or len(distinct) > _IDS_ARE_DENSER_THAN * np.ptp(distinct))


def _are_whole(values: np.ndarray) -> bool:
    filled = values[~np.isnan(values)]
    return len(filled) > 0 and not (filled % 1).any()


def _words(name: str) -> str:
    """`CustomerID` and `customer_id` are both "customer id"."""
    return " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)).lower()
