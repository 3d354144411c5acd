"""Rows of totals, subtotals and means."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from lit_cs.tables.layout.grid import are_figures, as_text, column_of
from lit_cs.tables.names import clean_name

_TOTAL = (
    r"(?:grand |sub-? ?)?totals?|totale?s?|totaal|totalt|sum|summe|summa|somme|suma|gesamt(?:summe|ergebnis)?|insgesamt"
    r"|zwischensumme|razem|итого|всего|合計|総計|小計|計|合计|总计|小计|합계|총계"
)
_WORD = rf"(?i)\s*(?:(?:.{{1,40}} )?(?:{_TOTAL})|total .{{1,30}}|average|avg|mean|median|min|max|count|overall)[:.]?\s*"
_TOLERANCE = 1e-3
_ROWS_TO_GLANCE_AT = 20
_MOST_AT_THE_END = 8
_LEAST_ADDED = 3
_LEAST_ROWS_UNNAMED = 5


class Summaries:
    """Finds them among consecutive rows of a file.

    A word alone is not enough, since Total is a firm too. The row must add up, or be blank where others never are.

    Args:
        frame: The rows.
        is_start: Whether the data begins with them. If not, a total need only reach their sum.
        is_end: Whether the data ends with them.
    """

    def __init__(self, frame: pd.DataFrame, *, is_start: bool, is_end: bool) -> None:
        self.frame = frame
        self.is_start = is_start
        self.is_end = is_end
        sample = [row for row in as_text(frame.head(_ROWS_TO_GLANCE_AT)) if not re.fullmatch(_WORD, row[0])]
        columns = [column_of(sample, place) for place in range(frame.shape[1])]
        self.figures = [place for place, cells in enumerate(columns) if are_figures(cells[:-1] or cells)]
        self.words = sorted(set(range(frame.shape[1])) - set(self.figures))
        self.always_filled = {place for place, cells in enumerate(columns) if len(cells) > 3 and all(cells[:-1])}
        self._numbers = cache(self._column)
        self._named = self._with_a_word()
        self._is_data = ~np.isin(np.arange(len(frame)), self._named)

    def positions(self) -> list[int]:
        if len(self._named) > len(self.frame) / 2 or len(self.frame) < 3:
            return []
        data = self._is_data.nonzero()[0]
        found = []
        for previous, position in zip([-1, *self._named], self._named, strict=False):
            is_outside = (self.is_start and position < data[0]) or (self.is_end and position > data[-1])
            if self._is_subtotal(position, previous + 1) or (is_outside and self._is_total(position)):
                found.append(position)
        if self.is_end and self._is_data[-1] and self._ends_in_a_sum():
            found.append(len(self.frame) - 1)
        return found

    def _with_a_word(self) -> list[int]:
        """The rows with such a word in their first column or first of text, and the last rows with one anywhere."""
        found: set[int] = set()
        for place in {0, *self.words[:1]}:
            found.update(self.frame[place].astype(str).str.fullmatch(_WORD).to_numpy(bool).nonzero()[0].tolist())
        last_rows = as_text(self.frame.tail(_MOST_AT_THE_END)) if self.is_end else []
        for position, row in enumerate(last_rows, len(self.frame) - len(last_rows)):
            if self._has_own_word(row, position):
                found.add(position)
        return sorted(found)

    def _is_subtotal(self, position: int, start: int) -> bool:
        """Whether it adds up the rows from `start` on. A level may do so too, but not in a column such as a year."""
        row = self._row(position)
        figures = self._filled_figures(row)
        above = np.zeros(len(self.frame), bool)
        above[start:position] = True
        adds_up = partial(self._adds_up, position=position, rows=above, is_whole=self.is_start or start > 0)
        if self._has_a_gap(row) or (not self._other_words(row) and self._has_own_word(row, position)):
            return any(adds_up(place, least=1 if self._has_a_gap(row) else 2) for place in figures)
        is_bare = bool(figures) and position - start > 1 and not self._other_words(row)
        return is_bare and all(adds_up(place, least=0) for place in figures)

    def _is_total(self, position: int) -> bool:
        row = self._row(position)
        is_bare = not self._other_words(row)
        if is_bare and self._has_a_gap(row):
            return True
        if not self._has_own_word(row, position):
            return False
        figures = self._filled_figures(row)
        is_whole = self.is_start and self.is_end
        if any(self._adds_up(place, position, self._is_data, 2, is_whole=is_whole) for place in figures):
            return True
        return is_bare and bool(figures) and all(self._is_mean_or_beyond(place, position) for place in figures)

    def _ends_in_a_sum(self) -> bool:
        """Whether the last row, which has no such word, is the sum of the others in most of its figures."""
        *above, row = as_text(self.frame.tail(_ROWS_TO_GLANCE_AT))
        if len(above) < _LEAST_ROWS_UNNAMED or any(row[at] in filter(None, column_of(above, at)) for at in self.words):
            return False
        figures = self._filled_figures(row)
        least = max((len(figures) + 1) // 2, 1 if len(self.frame) > _ROWS_TO_GLANCE_AT else 2)
        largest = [place for place in figures if _is_largest(row[place], column_of(above, place))]
        others = self._is_data.copy()
        others[-1] = False
        add_up = (
            self._adds_up(place, len(others) - 1, others, _LEAST_ADDED, is_whole=self.is_start) for place in largest
        )
        return len(largest) >= least and sum(add_up) >= least

    def _row(self, position: int) -> list[str]:
        return list(map(clean_name, self.frame.iloc[position].tolist()))

    def _has_a_gap(self, row: list[str]) -> bool:
        return any(not row[place] for place in self.always_filled)

    def _has_own_word(self, row: list[str], position: int) -> bool:
        return any(re.fullmatch(_WORD, cell) and self._is_alone(place, position) for place, cell in enumerate(row))

    def _other_words(self, row: list[str]) -> list[str]:
        return [row[at] for at in self.words if row[at].strip("-–—") and not re.fullmatch(_WORD, row[at])]

    def _filled_figures(self, row: list[str]) -> list[int]:
        return [place for place in self.figures if any(map(str.isdigit, row[place]))]

    def _is_alone(self, place: int, position: int) -> bool:
        """Whether no other row has that cell. Else it is a level, as Total may be beside Male and Female."""
        return int((self.frame[place] == self.frame.iat[position, place]).sum()) == 1

    def _adds_up(self, place: int, position: int, rows: np.ndarray, least: int, *, is_whole: bool) -> bool:
        """Whether the cell is the sum of these rows, of which at `least` so many are not 0."""
        for values in self._readings(place):
            total = np.nansum(values[rows])
            terms = np.count_nonzero(np.nan_to_num(values[rows]))
            if is_whole and np.isclose(values[position], total, rtol=_TOLERANCE, atol=0):
                return bool(terms >= least)
            if not is_whole and terms >= _ROWS_TO_GLANCE_AT and values[position] >= np.nansum(abs(values[rows])):
                return True
        return False

    def _is_mean_or_beyond(self, place: int, position: int) -> bool:
        for values in self._readings(place):
            data = values[self._is_data & ~np.isnan(values)]
            if len(data) > _LEAST_ADDED and (
                values[position] > 2 * data.max() or np.isclose(values[position], data.mean(), rtol=0.01, atol=0)
            ):
                return True
        return False

    def _readings(self, place: int) -> Iterator[np.ndarray]:
        """The column's numbers under either decimal mark, which is not yet known."""
        return (self._numbers(place, decimal) for decimal in ".,")

    def _column(self, place: int, decimal: str) -> np.ndarray:
        return np.array([_number(cell, decimal) for cell in self.frame[place].tolist()])


def _is_largest(cell: str, others: list[str]) -> bool:
    return any(all(not abs(_number(other, mark)) >= abs(_number(cell, mark)) for other in others) for mark in ".,")


def _number(cell: Any, decimal: str) -> float:
    """What a cell roughly says, with any unit and marks. NaN if it says no number."""
    if decimal == "." or not isinstance(cell, str):
        with suppress(TypeError, ValueError):
            return float(cell)
    text = str(cell).strip()
    with suppress(ValueError):
        size = float(re.sub(rf"[^\d{decimal}]", "", text).replace(decimal, "."))
        return -size if re.search(r"^\D*[-−(]|-$", text) else size
    return np.nan
