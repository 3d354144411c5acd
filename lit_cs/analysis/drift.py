"""A warning where new rows are spread very differently from the training rows."""

import math
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING

import numpy as np

from lit_cs.data import Chunk
from lit_cs.description import DataDescription
from lit_cs.errors import listed, warn
from lit_cs.tables.changes import magnitude_of
from lit_cs.tables.encoding import TableEncoding
from lit_cs.tables.profile import bin_counts, column_values

if TYPE_CHECKING:
    from lit_cs.analysis.findings import DetailedFindings

_FAR = 0.2
"""The share of the rows that must have moved, beyond what chance explains."""
_FALSE_ALARMS = 1e-3
_ANOTHER_UNIT = 5
_MOVING_TOGETHER = 3
_LEAST_ROWS = 6
"""Chance explains any values of fewer, so a single record is spared the counting."""


def watched(chunks: Iterator[Chunk], trained: DataDescription, say: Callable[[str], None] = warn) -> Iterator[Chunk]:
    """The same chunks, with one warning after the last."""
    if not (trained.profile and trained.encoding):
        yield from chunks
        return
    chunks = iter(chunks)
    first = list(islice(chunks, 2))
    if len(first) == 1 and len(first[0].x) < _LEAST_ROWS:
        yield from first
        return
    # One week's rows are rightly all of one season.
    spans = [pair for pair in TableEncoding.from_dict(trained.encoding).spans() if pair[0].kind != "cycles"]
    spreads = {column.name: trained.profile["columns"][column.name] for column, _ in spans}
    counts = {name: np.zeros(len(spread["counts"])) for name, spread in spreads.items()}
    total = squares = 0.0
    for chunk in chain(first, chunks):
        x = chunk.x.detach().cpu().float()
        weight = np.ones(len(x)) if chunk.weight is None else chunk.weight.numpy()
        total += weight.sum()
        squares += float(weight @ weight)
        for column, inputs in spans:
            counts[column.name] += bin_counts(column_values(column, x[:, inputs]), spreads[column.name], weight)
        yield chunk
    counts = {name: values * total / (squares or 1) for name, values in counts.items()}  # in effective rows
    if drifted := [name for name, spread in spreads.items() if _has_drifted(spread, counts[name], len(spreads))]:
        x = first[0].x.detach().cpu().float()
        values = {column.name: column_values(column, x[:, inputs]) for column, inputs in spans}
        _say_why(drifted, [name for name in drifted if _has_its_scale(values[name], spreads[name])], say)


def _say_why(drifted: list[str], alike: list[str], say: Callable[[str], None]) -> None:
    """`alike` are those of the columns that still have their scale."""
    alike = alike if len(alike) >= _MOVING_TOGETHER else []
    if suspect := [name for name in drifted if name not in alike]:
        say(
            f"the values of column {listed(suspect)} are spread very differently than in training, so these "
            "predictions may be wrong. Check the units and the coding"
        )
    if alike:
        say(
            f"{len(alike)} columns, such as {listed(alike[:3])}, have moved together since training, as with growth or "
            "a season. If the scores have fallen, train again on recent rows"
        )


def _has_its_scale(values: np.ndarray, spread: dict) -> bool:
    """Whether a number has moved by less than another unit would move it."""
    before = magnitude_of(np.array(spread.get("edges", ())))
    return before / _ANOTHER_UNIT < magnitude_of(values) < before * _ANOTHER_UNIT


def analyse(findings: "DetailedFindings") -> None:
    """The same check for the rows of a test."""
    rows = findings.data.tested
    model = findings.task.model
    weight = findings.view.weights_as_in_training(rows.y, rows.column_weight().double())
    noticed: list[str] = []
    list(watched(iter([Chunk(rows.x, weight=weight)]), model.description, noticed.append))
    for message in noticed:
        findings.warnings.append(message)
        warn(message)


def _has_drifted(spread: dict, now: np.ndarray, columns: int) -> bool:
    before = np.array(spread["counts"])
    if "edges" not in spread:
        return _differ(before, now, columns * len(before))
    # The commonest value is left out of the order: a column that is nearly all 0 can still turn from dollars to cents.
    return _differ(before, now, columns * len(before)) or _differ(before[2:], now[2:], columns, ordered=True)


def _differ(before: np.ndarray, now: np.ndarray, tests: int, *, ordered: bool = False) -> bool:
    if not (before.sum() and now.sum()):
        return False
    change = before / before.sum() - now / now.sum()
    # Hoeffding's bound, which holds for any number of rows, and for a whole distribution function too.
    chance = math.sqrt(math.log(2 * tests / _FALSE_ALARMS) / 2 * (1 / before.sum() + 1 / now.sum()))
    return bool(np.abs(change.cumsum() if ordered else change).max() > _FAR + chance)
