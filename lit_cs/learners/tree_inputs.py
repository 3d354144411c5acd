"""What the trees read: codes in place of a large table's levels, and the most telling of very many inputs, in bins."""

from functools import cache, cached_property

import numpy as np
import torch
from torch import Tensor

from lit_cs._util.stats import some_rows
from lit_cs.learners.trees import column_edges
from lit_cs.model.learner import Examples, Fitted

_BINS = 255
_SCREENING_BINS = 8
_ROWS_FOR_SCREENING_BINS = 2048
_MOST_FLAGS = 4
_VALUES_FOR_CODES = 1_500_000
_ROWS_FOR_A_CODE = 50
_PRIOR_ROWS = 3


def level_codes(rows: Examples) -> Fitted:
    """In a large table, the coding that numbers a column's levels by each output's mean, for speed.

    With few rare rows for each level, that order would be their luck, so such a column keeps its inputs. The means are
    shrunk, and 0 is the usual one, which a row without any of the levels then has.
    """
    inputs = rows.x.shape[1]
    y = rows.as_columns()
    weight = rows.weight.float()
    usual = weight @ y / weight.sum()
    prior = _PRIOR_ROWS / (
        usual.minimum(1 - usual).clamp(min=1e-9) if rows.kind in ("classes", "labels") else torch.full_like(usual, 0.2)
    )
    is_plain = torch.ones(inputs, dtype=torch.bool)
    codes = [torch.zeros(inputs, 0)]
    effective_rows = float(weight.sum() * _PRIOR_ROWS / prior.max())
    for levels in rows.categories if rows.x.numel() > _VALUES_FOR_CODES else ():
        if not _MOST_FLAGS * rows.outputs < levels.stop - levels.start <= effective_rows / _ROWS_FOR_A_CODE:
            continue
        flags = rows.x[:, levels].T * weight
        encodings = flags @ (y - usual) / (flags.sum(1, keepdim=True) + prior)
        above = (encodings[:, None] >= encodings) & (encodings > 0)
        below = (encodings[:, None] <= encodings) & (encodings < 0)
        codes.append(torch.zeros(inputs, rows.outputs))
        codes[-1][levels] = (above.sum(1) - below.sum(1)).float()
        is_plain[levels] = False
    flags = (~is_plain).nonzero()[:, 0]
    return {"plain": is_plain.nonzero()[:, 0], "flags": flags, "codes": torch.cat(codes, 1)[flags]}


def coded(coding: Fitted, x: Tensor) -> Tensor:
    """The inputs that the trees read."""
    if not len(coding["flags"]):
        return x
    return torch.cat([x[:, coding["plain"]], x[:, coding["flags"]] @ coding["codes"]], 1)


class Binning:
    """The library gets bin numbers: it is slow to bin weighted rows, and these edges are exact in float32."""

    def __init__(self, rows: Examples, least_leaf: int) -> None:
        self.rows = rows
        self.edges = cache(lambda place: column_edges(rows.x[:, place], _BINS))
        # No leaf could hold the few rows of a rare level.
        self._can_split = (rows.x != rows.x.median(0).values).sum(0) >= least_leaf
        self._can_split[0] |= ~self._can_split.any()

    @cached_property
    def _explained(self) -> Tensor:
        return _explained(self.rows)

    def most_predictive(self, most: int, output: int | None = None) -> list[int]:
        """At most so many inputs, by how much of the variance of y, or of one output, a few bins of each explain."""
        if self._can_split.sum() <= most:
            return self._can_split.nonzero()[:, 0].tolist()
        explained = self._explained.sum(1) if output is None else self._explained[:, output]
        return sorted(explained.masked_fill(~self._can_split, -1).topk(most).indices.tolist())

    def binned(self, x: Tensor, used: list[int]) -> np.ndarray:
        pairs = zip(x.T[used], used, strict=True)
        return np.column_stack([torch.bucketize(column, self.edges(place)) for column, place in pairs]).astype(float)


def _explained(rows: Examples) -> Tensor:
    y = rows.as_columns().double()
    share = rows.weight / rows.weight.sum()
    deviations = y - share @ y
    residuals = share[:, None] * deviations / (share @ deviations.square()).sqrt().clamp(min=1e-12)
    explained = torch.zeros(rows.x.shape[1], y.shape[1])
    sample = some_rows(torch.arange(len(y)), _ROWS_FOR_SCREENING_BINS)
    for number, column in enumerate(rows.x.T.contiguous()):
        bins = torch.bucketize(column, column_edges(column[sample], _SCREENING_BINS))
        sums = residuals.new_zeros(_SCREENING_BINS, y.shape[1]).index_add_(0, bins, residuals)
        explained[number] = (sums.square() / bins.bincount(share, _SCREENING_BINS)[:, None]).nansum(0)
    return explained
