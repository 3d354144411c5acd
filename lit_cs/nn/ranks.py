"""Weighted ranks, beside the weighted z-score."""

from collections.abc import Mapping
from typing import Self

import torch
from torch import Tensor

from lit_cs.nn.cycles import cycle_inputs
from lit_cs.nn.standardizer import Standardizer

IDENTITY = {"mean": torch.zeros(1), "scale": torch.ones(1)}
_QUANTILES = 64


class RankedStandardizer(Standardizer):
    """Gives the z-scores, and after them the weighted mid-rank of each input that has over two values.

    One wild cell in a heavy row flattens a whole column of z-scores, and moves no rank.
    Ranks are interpolated between stored quantiles, and have mean 0 and variance 1. Last come the `cycles` of
    `dates`, if there are any.
    """

    ranked: Tensor
    knots: Tensor
    levels: Tensor
    cycles: Tensor

    def __init__(self, state: Mapping[str, Tensor]) -> None:
        super().__init__()
        for name in ("mean", "scale", "ranked", "knots", "levels"):
            self.register_buffer(name, state[name].clone())
        for name in ("dates", "cycles"):
            self.register_buffer(name, state[name].clone() if name in state else None)

    @classmethod
    def around(cls, standardizer: Standardizer, x: Tensor, weight: Tensor) -> Self | Standardizer:
        """The fitted `standardizer`, with the ranks of these (rows, inputs) added, if any input has them."""
        x = x[weight > 0]
        weight = weight[weight > 0].double()
        found = {number: _knots(column, weight / weight.sum()) for number, column in enumerate(x.T.contiguous())}
        curves = {number: curve for number, curve in found.items() if curve.shape[1] > 2}
        if not curves:
            return standardizer
        positions = torch.arange(max(curve.shape[1] for curve in curves.values()) + 1)
        padded = torch.stack([curve[:, positions.clamp(max=curve.shape[1] - 1)] for curve in curves.values()], 1)
        knots, levels = padded.to(standardizer.mean)
        return cls(
            {**standardizer.state_dict(), "ranked": torch.tensor(list(curves)), "knots": knots, "levels": levels}
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = [super().forward(x), interpolated(x.T[self.ranked], self.knots, self.levels).T]
        if (dates := self._buffers.get("dates")) is not None:  # a pickle may be older than this buffer
            parts.append(cycle_inputs(x, dates, self.cycles))
        return torch.cat(parts, 1)


def interpolated(values: Tensor, knots: Tensor, levels: Tensor) -> Tensor:
    """(inputs, rows) values along each input's broken line through its ascending knots, which is flat beyond them."""
    values = values.clamp(knots[:, :1], knots[:, -1:]).contiguous()
    if torch.compiler.is_exporting():  # ONNX has no binary search
        above = (values[:, :, None] >= knots[:, None]).sum(2)
    else:
        above = torch.searchsorted(knots, values, right=True)
    above = above.clamp(1, knots.shape[1] - 1)
    low, high = (knots.gather(1, index) for index in (above - 1, above))
    start, end = (levels.gather(1, index) for index in (above - 1, above))
    return start + (end - start) * (values - low) / torch.where(high > low, high - low, 1.0)


def _knots(column: Tensor, share: Tensor) -> Tensor:
    """Some of the column's values, and their standardized mid-ranks."""
    values, position = column.double().unique(return_inverse=True)
    mass = position.bincount(share)
    ranks = mass.cumsum(0) - mass / 2 - 0.5
    quantiles = torch.searchsorted(mass.cumsum(0), torch.linspace(0, 1, _QUANTILES, dtype=mass.dtype))
    # The rank jumps on either side of a value that many rows share.
    tied = (mass > 2 / _QUANTILES).nonzero()[:, 0]
    kept = torch.cat([quantiles, tied - 1, tied + 1, tied.new_tensor([len(values)])]).clamp(0, len(values) - 1).unique()
    kept = kept if len(values) > _QUANTILES else torch.arange(len(values))
    return torch.stack([values, ranks / (mass @ ranks.square()).sqrt().clamp(min=0.05)])[:, kept]


def standardizer_from(state: Mapping[str, Tensor]) -> Standardizer:
    if "ranked" in state:
        return RankedStandardizer(state)
    standardizer = Standardizer()
    standardizer.load_state_dict(state)
    return standardizer
