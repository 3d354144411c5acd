"""A table that is too large to keep: all its rare rows, and a weighted sample of the others, in one pass."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from lit_cs.errors import require, warn
from lit_cs.tables.numbers import numbers
from lit_cs.tables.table import Table

log = logging.getLogger(__name__)

CHUNK_ROWS = 2**19
_MOST_STRATA = 4096
_GROWTH = 1.3


def sampled(
    chunks: Iterable[Table],
    limit: int | None,
    strata_of: Callable[[Table], np.ndarray],
    seed: int,
    weight_column: str | None = None,
) -> Table:
    """The whole table or, past `limit` rows, that many. A row's stratum is a number, or -1 to leave it out."""
    reservoir = _Reservoir(limit or 0, seed)
    held = []
    rows = 0
    for chunk in chunks:
        held.append(chunk)
        rows += len(chunk)
        while limit and rows > limit and held:
            first = held.pop(0)
            reservoir.add(first, strata_of(first), _weights(first, weight_column))
    if held:
        return joined(held)
    frame, sampling_weight = reservoir.result()
    if empty := reservoir.counts[-1]:
        warn(f"{chunk.name}: left out {empty:,} of {rows:,} rows, whose target is empty")
    require(len(frame), f"{chunk.name}: the target is empty in every row")
    log.info(
        f"{chunk.name} has {rows:,} rows, more than --data.max_rows. Kept {len(frame):,}: "
        f"{(sampling_weight == 1).sum():,} rare or heavy ones for themselves, and a sample in which a row stands for "
        f"up to {sampling_weight.max():,.1f}."
    )
    return replace(chunk, frame=frame, sampling_weight=sampling_weight)


def joined(chunks: Iterable[Table]) -> Table:
    first, *others = chunks
    return replace(first, frame=_joined([table.frame for table in (first, *others)]))


def _weights(chunk: Table, column: str | None) -> np.ndarray | None:
    """The weight column, if there is one. A bad weight is refused later, if its row is kept."""
    return np.nan_to_num(numbers(chunk, column, feature=False)) if column and column in chunk.frame else None


def _joined(frames: list[pd.DataFrame]) -> pd.DataFrame:
    # Chunks whose categories differ would lose that type.
    return pd.concat(frames).astype(dict.fromkeys(frames[0].select_dtypes("category"), "category"))


class _Part(NamedTuple):
    frame: pd.DataFrame
    strata: np.ndarray
    draws: np.ndarray
    boosts: np.ndarray


class _Reservoir:
    """Each row draws a number, and each stratum keeps its rows of the lowest: a uniform sample, however it is cut.

    A row that is heavier than usual has its draw divided by that boost, so that no few rows stand for a great weight.
    """

    def __init__(self, limit: int, seed: int) -> None:
        self.limit = limit
        self.rows_at_shrink = limit
        self.rng = np.random.default_rng(seed)
        self.usual_weight = 0.0
        self.counts = np.zeros(_MOST_STRATA + 1, int)
        self.highest = np.append(np.ones(_MOST_STRATA), -1.0)
        self.parts: list[_Part] = []

    def add(self, chunk: Table, strata: np.ndarray, weight: np.ndarray | None) -> None:
        strata = np.minimum(strata, _MOST_STRATA - 1).astype(np.int16)
        self.counts += np.roll(np.bincount(strata + 1, minlength=len(self.counts)), -1)
        draws = self.rng.random(len(chunk))
        boosts = np.broadcast_to(1.0, len(chunk))
        if weight is not None:
            self.usual_weight = self.usual_weight or 2 * float(weight.mean())
            boosts = np.maximum(weight / (self.usual_weight or 1), 1)
            draws /= boosts
        self.parts.append(self._admitted(_Part(chunk.frame, strata, draws, boosts), 0.5))
        if self.counts.sum() > _GROWTH * self.rows_at_shrink:
            self._shrink(least_kept=0.5)

    def _admitted(self, part: _Part, least_kept: float) -> _Part:
        rows = np.flatnonzero(part.draws <= self.highest[part.strata])
        # Copying is most of the work, so it waits until it frees much.
        return part if len(rows) >= least_kept * len(part.frame) else _Part(*(one.take(rows) for one in part))

    def _shrink(self, least_kept: float) -> None:
        """Keep in each stratum the most rows that fit the limit.

        That number only falls, so no dropped row is missed later.
        """
        sizes = np.sort(self.counts[:-1])
        self.rows_at_shrink = self.counts.sum()
        most = max(1, int(((self.limit - sizes.cumsum() + sizes) // np.arange(len(sizes), 0, -1)).max()))
        strata, draws = (np.concatenate([part[field] for part in self.parts]) for field in (1, 2))
        for stratum in np.flatnonzero(self.counts[:-1] > most):
            self.highest[stratum] = np.partition(draws[strata == stratum], most - 1)[most - 1]
        for number, part in enumerate(self.parts):
            self.parts[number] = self._admitted(part, least_kept)

    def result(self) -> tuple[pd.DataFrame, np.ndarray]:
        """The kept rows in their order, and their sampling weights."""
        self._shrink(least_kept=1.0)
        frames, *others = zip(*self.parts, strict=True)
        strata, _, boosts = map(np.concatenate, others)
        dropped = 1 / np.minimum(self.highest[strata] * boosts, 1) - 1
        # Scaled so that each stratum's count is exact.
        exact = (self.counts[:-1] - np.bincount(strata, minlength=_MOST_STRATA))[strata]
        return _joined(list(frames)), 1 + dropped * exact / np.maximum(np.bincount(strata, dropped), 1e-300)[strata]
