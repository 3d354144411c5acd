"""A table that is too large to keep: all its rare rows, and a weighted sample of the others, in one pass."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from lit_cs.data.table.table import Table
from lit_cs.errors import require, warn

log = logging.getLogger(__name__)

CHUNK_ROWS = 2**19
_MOST_STRATA = 4096
_GROWTH = 1.3


def sampled(chunks: Iterable[Table], limit: int | None, strata_of: Callable[[Table], np.ndarray], seed: int) -> Table:
    """The whole table or, past `limit` rows, that many. A row's stratum is a number, or -1 to leave it out."""
    reservoir, held, rows = _Reservoir(limit or 0, strata_of, seed), [], 0
    for chunk in chunks:
        held.append(chunk)
        rows += len(chunk)
        while limit and rows > limit and held:
            reservoir.add(held.pop(0))
    if held:
        return replace(chunk, frame=_joined([table.frame for table in held]))
    frame, stands_for = reservoir.result()
    if empty := reservoir.counts[-1]:
        warn(f"{chunk.name}: left out {empty:,} of {rows:,} rows, whose target is empty")
    require(len(frame), f"{chunk.name}: the target is empty in every row")
    log.info(
        f"{chunk.name} has {rows:,} rows, more than --data.max_rows. Kept {len(frame):,}: all "
        f"{(stands_for == 1).sum():,} whose target is rare, and a sample in which a row stands for up to "
        f"{stands_for.max():,.1f}."
    )
    return replace(chunk, frame=frame, stands_for=stands_for)


def _joined(frames: list[pd.DataFrame]) -> pd.DataFrame:
    # Chunks whose categories differ would lose that type.
    return pd.concat(frames).astype(dict.fromkeys(frames[0].select_dtypes("category"), "category"))


class _Reservoir:
    """Each row draws a number, and each stratum keeps its rows of the lowest: a uniform sample, however it is cut."""

    def __init__(self, limit: int, strata_of: Callable[[Table], np.ndarray], seed: int) -> None:
        self.limit, self.strata_of, self.rng = limit, strata_of, np.random.default_rng(seed)
        self.counts, self.highest = np.zeros(_MOST_STRATA + 1, int), np.append(np.ones(_MOST_STRATA), -1.0)
        self.rows_at_shrink = limit
        self.parts: list[tuple[pd.DataFrame, np.ndarray, np.ndarray]] = []

    def add(self, chunk: Table) -> None:
        strata = (np.minimum(self.strata_of(chunk), _MOST_STRATA - 1) % len(self.counts)).astype(np.int16)
        self.counts += np.bincount(strata, minlength=len(self.counts))
        self.parts.append(self._admitted(chunk.frame, strata, self.rng.random(len(chunk)), 0.5))
        if self.counts.sum() > _GROWTH * self.rows_at_shrink:
            self._shrink(least_kept=0.5)

    def _admitted(
        self, frame: pd.DataFrame, strata: np.ndarray, draws: np.ndarray, least_kept: float
    ) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
        rows = np.flatnonzero(draws <= self.highest[strata])
        if len(rows) >= least_kept * len(frame):  # copying is most of the work, so it waits until it frees much
            return frame, strata, draws
        return frame.take(rows), strata[rows], draws[rows]

    def _shrink(self, least_kept: float) -> None:
        """To the most rows a stratum that fit the limit. That number only falls, so no dropped row is missed later."""
        sizes, self.rows_at_shrink = np.sort(self.counts[:-1]), self.counts.sum()
        most = max(1, int(((self.limit - sizes.cumsum() + sizes) // np.arange(len(sizes), 0, -1)).max()))
        strata, draws = (np.concatenate([part[field] for part in self.parts]) for field in (1, 2))
        for stratum in np.flatnonzero(self.counts[:-1] > most):
            self.highest[stratum] = np.partition(draws[strata == stratum], most - 1)[most - 1]
        for number, part in enumerate(self.parts):
            self.parts[number] = self._admitted(*part, least_kept)

    def result(self) -> tuple[pd.DataFrame, np.ndarray]:
        """The kept rows in their order, and how many rows each stands for."""
        self._shrink(least_kept=1.0)
        frames, strata, _ = zip(*self.parts, strict=True)
        kept = np.concatenate(strata)
        return _joined(list(frames)), self.counts[kept] / np.bincount(kept)[kept]
