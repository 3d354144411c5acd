"""Learning from a feature column's training rows how to encode it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lit_cs._util.privacy import CROWD, SMALL_CROWD, least_groups
from lit_cs.errors import listed
from lit_cs.tables import cells, changes
from lit_cs.tables.dates import days, has_zone
from lit_cs.tables.kinds import FEW_VALUES, Kind, are_padded_codes, is_nearly_unique, kind_of
from lit_cs.tables.levels import case_matters, merged_cases, positions
from lit_cs.tables.numbers import numbers, plain_numbers, unit_of
from lit_cs.tables.table import Table, as_flags
from lit_cs.tables.target_encoding import TargetEncoder

_MOST_CATEGORIES = 100
_COMMON_CATEGORIES = 24
_MOST_ENCODED_LEVELS = 200_000
_COMMON_SHARE = 0.01
_FLOAT32_SAFE_RATIO = 1000


@dataclass(frozen=True, kw_only=True)
class Column:
    """How one column becomes inputs.

    A category gives a 0/1 input for each of `categories`, and then its target encoding. Any other kind gives its value
    minus `offset`. An empty cell takes the value `fill`, or no category. With `flags_empty`, one more input marks it.
    """

    name: str
    kind: Kind
    categories: list[str] = field(default_factory=list)
    effects: dict[str, list[float]] | None = None
    """The target encoding of many levels, of which `categories` are the commonest. Any other level has zeros."""
    fill: float = 0.0
    offset: float = 0.0
    flags_empty: bool = False
    unit: str = ""
    marks: str = ""
    """The decimal mark and then the thousands mark, if training's cells showed any."""
    ignores_case: bool = False
    date_format: str | None = None
    first_year: int | None = 1969
    """Of two-digit years. The default is how format 1 read them."""
    magnitude: float = 0.0
    """The typical size of a number in training, or 0 if that is not known."""
    has_zone: bool | None = None
    """Whether training's times said their zone, if that is known."""

    @cached_property
    def levels(self) -> pd.Index:
        """The categories, and then the levels that have only a target encoding."""
        return pd.Index([*self.categories, *(self.effects or ())], dtype=object).unique()

    @cached_property
    def position_of(self) -> dict[str, int]:
        return cells.numbered(self.levels)

    @cached_property
    def _words_for_no_value(self) -> list[int]:
        """The positions of categories such as NA."""
        return [position for position, level in enumerate(self.categories) if cells.means_no_value(level)]

    @cached_property
    def effect_table(self) -> np.ndarray:
        """The target encoding as (outputs, levels), with zeros for the positions -2 and -1."""
        found = np.array([self.effects[level] for level in self.levels] if self.effects else [[]], np.float32)
        return np.pad(found.T, [(0, 0), (0, 2)])

    @property
    def effect_inputs(self) -> slice:
        return slice(len(self.categories), len(self.categories) + len(self.effect_table))

    @cached_property
    def width(self) -> int:
        return (self.effect_inputs.stop if self.kind == "category" else 1) + self.flags_empty

    def read(self, table: Table) -> np.ndarray:
        """Numbers with NaN for empty cells, or the levels' positions as `levels.positions` gives them."""
        if self.kind == "category":
            return self._positions(table, cells.text(table, self.name), resaved=True)
        if self.kind == "date":
            return self.days_in(table)
        if self.kind == "boolean":
            return cells.booleans(table, self.name)
        values = numbers(table, self.name, unit=self.unit, marks=self.marks)
        changes.check_unit(table, self.name, values, self.unit, self.magnitude, self.fill)
        return values

    def days_in(self, table: Table) -> np.ndarray:
        values = days(table, self.name, self.date_format, self.first_year, typical_day=self.fill)[0]
        changes.check_zone(table, self.name, self.has_zone)
        return values

    def _positions(self, table: Table, text: cells.Text, *, resaved: bool = False) -> np.ndarray:
        # pandas reads a file's None or NA as an empty cell. Where training saw only one of the two, the other is that.
        found = positions(table, text, self.position_of, resaved=resaved, in_any_case=self.ignores_case)
        words = self._words_for_no_value
        if self.flags_empty and not words:
            is_word = np.array([cells.means_no_value(value) for value in text.strings], bool)
            found[text.spread(is_word, False) & (found == -2)] = -1
        elif table.typed and not self.flags_empty and len(words) == 1:
            found[(found == -1) & table.may_be_words(self.name)] = words[0]
        return found

    def is_empty(self, values: np.ndarray) -> np.ndarray:
        return values == -1 if self.kind == "category" else np.isnan(values)

    def write(self, values: np.ndarray, inputs: np.ndarray) -> None:
        """Fill this column's (width, row) block of the inputs."""
        empty = self.is_empty(values)
        if self.kind == "category":
            np.equal(np.arange(len(self.categories))[:, None], values, out=inputs[: len(self.categories)])
            if self.effects:
                inputs[self.effect_inputs] = self.effect_table[:, values]
        else:
            np.subtract(
                np.where(empty, self.fill, values) if np.count_nonzero(empty) else values, self.offset, out=inputs[0]
            )
        if self.flags_empty:
            inputs[-1] = empty

    def cells_of(self, inputs: np.ndarray) -> Any:
        """From (rows, width) inputs, which may lie between those of real rows, back to the nearest cells."""
        empty = inputs[:, -1] > 0.5 if self.flags_empty else np.zeros(len(inputs), bool)
        if self.kind == "category":
            levels = np.empty((self.width, len(self.levels)), np.float32)
            self.write(np.arange(len(self.levels)), levels)
            found = self.levels[(inputs @ levels - (levels**2).sum(0) / 2).argmax(1)]
        else:
            found = values = inputs[:, 0].astype(str).astype(float) + self.offset  # 1.1, and not 1.100000023
            if self.kind != "number":
                found = values > 0.5 if self.kind == "boolean" else pd.to_datetime(values, unit="D").round("D").date
        return pd.Series(found).mask(empty)

    def summary(self, values: np.ndarray) -> str:
        detail = self._detail()
        described = f"{self.kind} ({detail})" if detail else self.kind
        empty = np.count_nonzero(self.is_empty(values))
        return f"{described}, {empty:,} empty" if empty else described

    def _detail(self) -> str:
        if self.kind != "category":
            return self.date_format or self.unit
        if self.effects:
            return f"{len(self.categories)} common levels, and the effects on the target of {len(self.effects):,}"
        more = ", ..." if len(self.categories) > 5 else ""
        return f"{len(self.categories):,}: {listed(self.categories[:5])}{more}"


class Fitted(NamedTuple):
    column: Column
    values: np.ndarray
    """As `Column.read` gives them."""
    out_of_fold: np.ndarray | None = None
    """The training rows' target encodings or text scores, out of fold, so that they do not leak a row's target."""
    in_new_rows: np.ndarray | None = None
    """Those that new rows like the training rows would get, if their distribution differs."""


class Training(NamedTuple):
    """The training rows' places in the table, their groups, and a function that gives their encoder."""

    rows: np.ndarray
    groups: np.ndarray | None = None
    target_encoder: Callable[[], TargetEncoder] | None = None
    notes: dict[str, str] | None = None
    """A message for each column. They are collected and shown later, since a column may be fitted twice."""

    def say(self, name: str, message: str) -> None:
        if self.notes is not None:
            self.notes[name] = message


def fit_column(table: Table, name: str, training: Training, asked_kind: Kind | None) -> Fitted | str:
    """The column's encoding, or the reason to leave it out."""
    kind = asked_kind or kind_of(table, name)
    if kind == "category":
        fitted = _fit_categories(table, name, training, asked_for=bool(asked_kind))
        if asked_kind or not _is_padded(table, name):
            return fitted
        if isinstance(fitted, Fitted):
            flag = as_flags(numbers=[name])
            training.say(
                name, f"Column {name!r} has leading zeros, so it holds codes. If it is a quantity, give {flag}"
            )
            return fitted
        # As codes it would be lost, and it may be a quantity, such as the time 0930.
        training.say(name, "")
        kind = "number"

    values, date_format = (
        days(table, name, feature=True)
        if kind == "date"
        else ((cells.booleans if kind == "boolean" else numbers)(table, name), None)
    )
    is_empty = np.isnan(values)
    filled = training.rows[~is_empty[training.rows]] if is_empty.any() else training.rows
    if not len(filled):
        return "it is empty in all training rows"
    # A sample is enough for a typical value, and keeps a large table's load linear.
    sampled = filled[:: 1 + len(filled) // 10_000]
    sample = values[sampled]
    median = float(np.median(sample))
    # Inputs are float32, in which small differences between large values, such as timestamps, would vanish.
    is_far_from_0 = all(abs(median) > _FLOAT32_SAFE_RATIO * np.ptp(values[rows]) for rows in (sampled, filled))
    offset = median if is_far_from_0 or kind == "date" else 0.0
    column = Column(
        name=name,
        kind=kind,
        fill=median,
        offset=offset,
        flags_empty=len(filled) < len(training.rows),
        unit=unit_of(table, name),
        marks=table.spelling.marks.get(name, ""),
        date_format=date_format,
        first_year=table.dialect.first_year,
        magnitude=changes.magnitude_of(sample) if kind == "number" else 0.0,
        has_zone=has_zone(table, name) if kind == "date" else None,
    )
    return Fitted(column, values)


def _is_padded(table: Table, name: str) -> bool:
    values = plain_numbers(table, name)
    return values is not None and are_padded_codes(table.frame[name], values)


def _fit_categories(table: Table, name: str, training: Training, *, asked_for: bool) -> Fitted | str:
    text = cells.text(table, name)
    if not asked_for and is_nearly_unique(text):
        reason = f"its text is nearly unique ({len(text.values):,} values in {(text.codes >= 0).sum():,} rows)"
        training.say(name, f"Column {name!r} is left out: {reason}. To read its words, name it in --data.text")
        return reason
    if not asked_for and len(text.values) > 2 * FEW_VALUES and text.values[:1000].str.count(r"\s+").mean() >= 4:
        training.say(
            name,
            f"Column {name!r} looks like free text. Its {len(text.values):,} sentences are taken as categories. To "
            "read their words, name it in --data.text",
        )
    ignores_case = not case_matters(table, text)
    text = merged_cases(table, name, text)
    counts = _LevelCounts(text, training)
    seen = counts.commonest_first
    effects: dict[str, list[float]] | None = None
    out_of_fold = None
    if FEW_VALUES < len(seen) <= _MOST_CATEGORIES and len(shared := counts.shared_by(SMALL_CROWD)) < len(seen):
        seen = shared
        effects = {}  # so that a level which is not listed is no surprise
    elif len(seen) > _MOST_CATEGORIES and training.target_encoder:
        seen = counts.shared_by(CROWD)
        effects, out_of_fold = _target_encoding(text, seen, training.rows, training.target_encoder())
        seen = seen[counts.rows[seen] >= max(FEW_VALUES, _COMMON_SHARE * len(training.rows))][:_COMMON_CATEGORIES]
    if not (len(seen) or effects):
        if effects is None:
            return "it is empty in all training rows"
        return (
            "its many levels say nothing of the target"
            if len(counts.shared_by(CROWD))
            else "all its many levels are rare"
        )
    categories = sorted(text.values.iloc[seen])
    column = Column(
        name=name,
        kind="category",
        categories=categories,
        effects=effects,
        flags_empty=counts.has_empty,
        ignores_case=ignores_case,
    )
    return Fitted(column, column._positions(table, text), out_of_fold)


class _LevelCounts:
    """How many training rows have each level."""

    def __init__(self, text: cells.Text, training: Training) -> None:
        self._codes = text.codes[training.rows]
        self._groups = training.groups
        self.has_empty = bool((self._codes < 0).any())
        self.rows = np.bincount(self._codes + 1, minlength=len(text.values) + 1)[1:]
        self.commonest_first = np.argsort(-self.rows, kind="stable")[: np.count_nonzero(self.rows)]

    def shared_by(self, crowd: int) -> np.ndarray:
        """The levels that may be stored, commonest first. A rarer one would give its rows' targets away."""
        is_shared = self.rows >= crowd
        if self._groups is not None:
            is_shared &= self._groups_of_each >= least_groups(crowd, self._groups)
        return self.commonest_first[is_shared[self.commonest_first]]

    @cached_property
    def _groups_of_each(self) -> np.ndarray:
        pairs = pd.DataFrame({"level": self._codes + 1, "group": self._groups}).drop_duplicates()
        return np.bincount(pairs["level"], minlength=len(self.rows) + 1)[1:]


def _target_encoding(
    text: cells.Text, levels: np.ndarray, train: np.ndarray, target_encoder: TargetEncoder
) -> tuple[dict[str, list[float]], np.ndarray | None]:
    """The target encoding of these levels, which come commonest first, and each training row's, out of fold."""
    levels = levels[:_MOST_ENCODED_LEVELS]
    kept = np.full(len(text.values), -1)
    kept[levels] = np.arange(len(levels))
    found = target_encoder.encodings(text.spread(kept, -1)[train], len(levels)) if len(levels) else None
    if found is None:
        return {}, None
    return dict(zip(text.values.iloc[levels], found[0].astype(np.float32).tolist(), strict=True)), found[1]


def with_new_target_encoding(column: Column, table: Table, training: Training) -> Fitted:
    """An earlier model's column, with a target encoding from this table. It keeps the width that the network needs."""
    assert training.target_encoder
    text = merged_cases(table, column.name, cells.text(table, column.name))
    effects, out_of_fold = _target_encoding(
        text, _LevelCounts(text, training).shared_by(CROWD), training.rows, training.target_encoder()
    )
    width = len(column.effect_table)
    # An entry's length says how many inputs there are, so there must be one. No cell is the level "".
    effects = {level: [] for level in column.categories or [""]} | effects
    column = replace(column, effects={level: [*values, *[0.0] * width][:width] for level, values in effects.items()})
    if out_of_fold is not None:
        out_of_fold = np.pad(out_of_fold, [(0, 0), (0, width)])[:, :width]
    return Fitted(column, column._positions(table, text), out_of_fold)
