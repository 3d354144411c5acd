"""Rows of totals, subtotals and statistics."""

import re
from collections import Counter
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from lit_cs.tables.layout.figures import STATISTICS, Figures, rough_number
from lit_cs.tables.layout.grid import are_figures, as_text, column_of

_TOTAL = (
    r"(?:grand |sub-? ?)?totals?|totale?s?|totaal|totalt|sum|summe|summa|somme|suma|gesamt(?:summe|ergebnis)?|insgesamt"
    r"|zwischensumme|razem|итого|всего|合計|総計|小計|計|合计|总计|小计|합계|총계"
)
_OF_A_TOTAL = rf"(?i)\s*(?:(?:.{{1,40}} )?(?:{_TOTAL})|total .{{1,30}})[:.]?\s*"
_ROWS_TO_GLANCE_AT = 20
_MOST_AT_THE_END = 8
_COLUMNS_SEARCHED = 3
_MANY_TERMS = 5
"""So many add up to another row's number by chance too seldom to matter."""


class _Row(NamedTuple):
    position: int
    word: str
    """Such as Total; or empty."""
    figures: list[int]
    """The places of its numbers."""
    is_bare: bool
    """Whether it has no other text."""
    has_a_gap: bool
    """Whether it lacks text in a column that always has some."""


class Summaries:
    """Finds them among consecutive rows of a file.

    A word alone is not enough, since Total is a firm and Max a name. The row's figures must bear it out.

    Args:
        frame: The rows.
        is_start: Whether the data begins with them.
        is_end: Whether the data ends with them.
    """

    def __init__(self, frame: pd.DataFrame, *, is_start: bool, is_end: bool) -> None:
        self.frame = frame
        self.is_start = is_start
        self.is_end = is_end
        sample = [
            row for row in as_text(frame.head(_ROWS_TO_GLANCE_AT)) if not re.fullmatch(_OF_A_TOTAL, _word_in(row))
        ]
        columns = [column_of(sample[:-1] or sample, place) for place in range(frame.shape[1])]
        self._of_figures = [place for place, cells in enumerate(columns) if are_figures(cells)]
        self._of_text = sorted(set(range(frame.shape[1])) - set(self._of_figures))
        self._always_filled = [place for place in self._of_text if len(columns[place]) > 2 and all(columns[place])]
        self._is_data = np.ones(len(frame), bool)
        self._figures = cache(lambda place, decimal: Figures(frame[place].tolist(), decimal, self._is_data))

    def positions(self) -> list[int]:
        named = self._with_a_word()
        if len(named) > len(self.frame) / 2 or len(self.frame) < 3:
            return []
        self._is_data[named] = False
        first, last = self._is_data.nonzero()[0][[0, -1]]
        rows = self._rows(named)
        times = Counter(row.word for row in rows)
        found = []
        for previous, row in zip([-1, *named], rows, strict=False):
            is_outside = (self.is_start and row.position < first) or (self.is_end and row.position > last)
            if not re.fullmatch(_OF_A_TOTAL, row.word):
                is_summary = is_outside and bool(row.word) and self._has_statistics(row)
            else:
                is_summary = self._is_total(row, previous + 1, is_outside, is_own_word=times[row.word] == 1)
            found += [row.position] if is_summary else []
        if self.is_end and self._is_data[-1] and self._ends_in_a_sum():
            found.append(len(self.frame) - 1)
        return found

    def _with_a_word(self) -> list[int]:
        """The rows with a word for a total in one of their first columns, and the last rows with any such word."""
        found: set[int] = set()
        for place in {0, *self._of_text[:_COLUMNS_SEARCHED]}:
            found.update(_totals_in(self.frame[place].astype(str), has_figures=place in self._of_figures))
        last_rows = as_text(self.frame.tail(_MOST_AT_THE_END)) if self.is_end else []
        for position, row in zip(range(len(self.frame) - 1, -1, -1), reversed(last_rows), strict=False):
            if not _word_in(row):
                break
            found.add(position)
        return sorted(found)

    def _rows(self, positions: list[int]) -> list[_Row]:
        found = []
        for position, cells in zip(positions, as_text(_at(self.frame, positions)), strict=True):
            word = _word_in(cells)
            figures = [place for place in self._of_figures if any(map(str.isdigit, cells[place]))]
            is_bare = all(cells[place].strip("-–—") in ("", word) for place in self._of_text)
            found.append(_Row(position, word, figures, is_bare, not all(cells[at] for at in self._always_filled)))
        return found

    def _is_total(self, row: _Row, start: int, is_outside: bool, *, is_own_word: bool) -> bool:
        """Of the rows from `start` up to it or, if it `is_outside` the data, of all.

        A word that recurs may be a level, as Total beside Male and Female. A column such as the year tells that.
        """
        sums = [self._sums(row, start, row.position, is_whole=self.is_start or start > 0)]
        if is_outside:
            sums.append(self._sums(row, 0, len(self.frame), is_whole=self.is_start and self.is_end))
        for terms in filter(None, sums):
            if len(terms) == len(row.figures) and max(terms) > 1:
                return True
            if (row.has_a_gap and max(terms)) or (is_own_word and max(terms) >= _MANY_TERMS):
                return True
        if not (is_outside and row.is_bare and re.fullmatch(f"(?i)(?:{_TOTAL}):?", row.word)):
            return False
        is_beyond = (any(one.is_beyond_all(row.position) for one in self._readings(at)) for at in row.figures)
        return row.has_a_gap or (is_own_word and bool(row.figures) and all(is_beyond))

    def _has_statistics(self, row: _Row) -> bool:
        (functions,) = (one for words, one in STATISTICS.items() if re.fullmatch(f"(?i)(?:{words})[:.]?", row.word))
        if not row.is_bare or self._is_data.sum() < _MANY_TERMS:
            return False
        if not self.is_start:  # the statistics of these rows are not those of all
            return row.has_a_gap
        agree = [any(one.is_statistic(row.position, functions) for one in self._readings(at)) for at in row.figures]
        return bool(agree) and all(agree) and self._has_own_word(row)

    def _has_own_word(self, row: _Row) -> bool:
        """Whether no row of data has that word, as it would if it were a rating."""
        return not self.frame[self._of_text].iloc[self._is_data].isin([row.word]).any(axis=None)

    def _ends_in_a_sum(self) -> bool:
        """Whether the last row, which has no such word, is the sum of the others in most of its figures."""
        *above, cells = as_text(self.frame.tail(_ROWS_TO_GLANCE_AT))
        if len(above) < _MANY_TERMS or any(cells[at] in filter(None, column_of(above, at)) for at in self._of_text):
            return False
        (row,) = self._rows([len(self.frame) - 1])
        largest = [place for place in row.figures if _is_largest(cells[place], column_of(above, place))]
        if len(largest) <= len(row.figures) / 2:  # so that a clean file's columns need not be summed
            return False
        terms = self._sums(row._replace(figures=largest), 0, row.position, is_whole=self.is_start)
        return len(terms) > len(row.figures) / 2 and sum(terms) >= 2 * _MANY_TERMS

    def _sums(self, row: _Row, start: int, stop: int, *, is_whole: bool) -> list[int]:
        """The number of terms, for each of the row's figures that is the sum of these rows."""
        found = [
            max(one.terms_in(row.position, start, stop, is_whole=is_whole) for one in self._readings(place))
            for place in row.figures
        ]
        return [terms for terms in found if terms >= 0]

    def _readings(self, place: int) -> list[Figures]:
        return [self._figures(place, decimal) for decimal in ".,"]


def _at(frame: pd.DataFrame, positions: list[int]) -> pd.DataFrame:
    """Arrow would join all of a column's chunks to take one row."""
    start = min(positions, default=0)
    return frame.iloc[start : max(positions, default=-1) + 1].iloc[[position - start for position in positions]]


def _totals_in(cells: pd.Series, *, has_figures: bool) -> list[int]:
    """The positions of words for a total. The pattern is slow, so it sees each word once, and no number."""
    # What starts with a minus, a point or a digit sorts from "-" to just before ":".
    words = cells[(cells < "-") | (cells >= ":")] if has_figures else pd.Series(cells.unique())
    words = words[words.str.fullmatch(_OF_A_TOTAL)]
    return np.flatnonzero(cells.isin(words)).tolist() if len(words) else []


def _word_in(cells: list[str]) -> str:
    statistic = f"(?i)(?:{'|'.join(STATISTICS)})[:.]?"
    return next((cell for pattern in (_OF_A_TOTAL, statistic) for cell in cells if re.fullmatch(pattern, cell)), "")


def _is_largest(cell: str, others: list[str]) -> bool:
    return any(
        not any(abs(rough_number(other, mark)) >= abs(rough_number(cell, mark)) for other in others) for mark in ".,"
    )
