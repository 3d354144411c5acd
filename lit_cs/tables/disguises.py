"""Columns by which a model would know a held-out row again: row numbers, and people who repeat."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from lit_cs.data.grouping import TargetCodes, are_people, cluster, follow_their_order, groups_of
from lit_cs.tables import cells
from lit_cs.tables.columns import Fitted
from lit_cs.tables.kinds import FEW_VALUES
from lit_cs.tables.numbers import plain_numbers
from lit_cs.tables.table import CellError, Table

# Only a name can tell a day's number from a row's, or the number of a customer from a quantity that decides the target.
_NAMES_A_TIME = re.compile(r"\b(t|time|timestamp|step|period|second|minute|hour|day|date|week|month|quarter|year)s?\b")
_NAMES_AN_ID = re.compile(
    r"\b(id|key)$|^(row )?index$|^(customer|client|patient|user|account|member|person|subject)( n\w*)?$"
)
_TIES_BY_CHANCE = 10
_ROWS_TO_GLANCE_AT = 1000
_IDS_ARE_DENSER_THAN = 0.01
_BLEMISHES = 0.03
"""The share of rows that may break a pattern, as copies and corrected labels do."""
_MANY_PEOPLE = 100
_LEAST_PURE_IF_EXCLUDED = 10
"""A column is often excluded as a leak, such as a closing code, of which a few levels mean the rare class."""


class People(NamedTuple):
    name: str
    groups: np.ndarray
    is_id: bool
    """Whether it is nothing but their id. A whole number may be a fact of each person, such as an income."""

    @property
    def finding(self) -> str:
        return f"The rows of each level of column {self.name!r} mostly share their target. They are taken for people"


def numbers_the_rows(name: str, values: np.ndarray, strata: np.ndarray) -> bool:
    """Whether a column of numbers only says where a row stands in a file, which is often sorted by the target."""
    if len(values) <= FEW_VALUES or not _are_whole(values[:_ROWS_TO_GLANCE_AT]):
        return False
    is_named = bool(_NAMES_AN_ID.search(_words(name)))
    first = values[:_ROWS_TO_GLANCE_AT]
    if len(np.unique(first)) < (1 - _BLEMISHES) * len(first):
        return False
    filled = ~np.isnan(values)
    values = values[filled]
    steps = np.diff(values)
    is_in_order = max(np.mean(steps > 0), np.mean(steps < 0)) >= 1 - _BLEMISHES
    order = np.argsort(values, kind="stable")
    gaps = np.diff(values[order])
    # A quantity whose values lay this close together would have had far more ties.
    is_too_even = len(gaps) / (2 * max(np.median(gaps), 1)) >= _TIES_BY_CHANCE + 5 * np.count_nonzero(gaps == 0)
    if _is_sorted(strata[filled][order]) and (is_named or is_in_order or is_too_even):
        return True
    counts = is_in_order and np.mean(np.abs(steps) == 1) > 0.5
    return bool((counts or (is_named and is_too_even)) and not _NAMES_A_TIME.search(_words(name)))


def _is_sorted(strata: np.ndarray) -> bool:
    """Whether they change from row to row far more seldom than chance would have them."""
    shares = np.bincount(strata) / len(strata)
    by_chance = len(strata) * float(1 - shares @ shares)
    kinds = int(np.count_nonzero(shares))
    allowed = max(kinds - 1, _BLEMISHES * by_chance, min(3 * kinds, by_chance / 5))
    return bool(np.count_nonzero(np.diff(strata)) <= allowed)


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
    least_pure = _LEAST_PURE_IF_EXCLUDED if found is None else 5
    values = None
    if isinstance(found, Fitted):
        column = found.column
        if column.kind == "number" and not column.unit:
            values = found.values
        elif column.effects is None and len(column.categories) <= FEW_VALUES:
            return None
    else:
        values = plain_numbers(table, name)

    if values is None:
        levels = cells.text(table, name).codes
        # To group by a column that is left out as it is costs no feature, so less will do.
        is_unused = isinstance(found, str) and levels.max() >= FEW_VALUES
        is_found = are_people(levels, targets, groups, least_pure) or (is_unused and cluster(levels, targets, groups))
        return People(name, groups_of(levels), is_id=True) if is_found else None
    if not _are_whole(values[:_ROWS_TO_GLANCE_AT]):
        return None
    levels, distinct = pd.factorize(values, sort=True)
    is_named = bool(_NAMES_AN_ID.search(_words(name)))
    is_serial = len(distinct) == np.ptp(distinct) + 1 >= _MANY_PEOPLE and (np.diff(values) >= 0).all()
    is_pure = are_people(levels, targets, groups, least_pure)
    if not (is_pure and (is_named or is_serial or not follow_their_order(levels, targets))):
        return None
    return People(name, groups_of(levels), is_named or len(distinct) > _IDS_ARE_DENSER_THAN * np.ptp(distinct))


def _are_whole(values: np.ndarray) -> bool:
    filled = values[~np.isnan(values)]
    return len(filled) > 0 and not (filled % 1).any()


def _words(name: str) -> str:
    """`CustomerID` and `customer_id` are both "customer id"."""
    return " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)).lower()
