"""Fitting the standardizer on training rows that are in memory, or that are read as needed."""

import torch
from torch import Tensor

from lit_cs._util.stats import heavy_row_sample
from lit_cs.data.reading import read_rows
from lit_cs.data.rows import LazyInputs
from lit_cs.errors import require, warn
from lit_cs.nn import Standardizer
from lit_cs.nn.ranks import IDENTITY, RankedStandardizer, standardizer_from

_ROWS_FOR_RANKS = 16_384
_IMAGES_TO_READ = 2048
"""They give a channel's mean to within about a hundredth of its spread."""


def fit_standardizer(
    unfitted: Standardizer | None, x: Tensor | LazyInputs, weight: Tensor, *, ranks: bool, num_workers: int
) -> Standardizer:
    dimensions = x[torch.tensor([0])].dim()
    if isinstance(x, Tensor) and x[0].equal(x[-1]) and x.amin(0).equal(x.amax(0)):
        warn("no feature varies among the training rows, so the model can learn nothing but how common each answer is")
    if unfitted is None:
        fitted = standardizer_from(IDENTITY)
    elif isinstance(x, Tensor):
        fitted = unfitted.fit(x, weight)
    else:
        per_channel = dimensions > 3 or (dimensions == 3 and unfitted.per_channel)
        rows, own_weight = heavy_row_sample(weight, _IMAGES_TO_READ if dimensions > 3 else len(x))
        chunks = read_rows(x, rows, num_workers)
        fitted = unfitted.fit_channels(chunks, own_weight) if per_channel else unfitted.fit_chunks(chunks, own_weight)
    if not ranks:
        return fitted
    require(dimensions == 2, "--data.ranks is for rows of numbers, not for images")
    rows, weight = heavy_row_sample(weight, _ROWS_FOR_RANKS)
    return RankedStandardizer.around(fitted, x[rows], weight)
