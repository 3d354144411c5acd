"""Weighted statistics and sampling."""

import hashlib
from typing import TypeVar

import torch
from torch import Tensor

from lit_cs.errors import require

# Under this, 1 - sum(p^2) is rounding noise: one row holds all the weight.
_DEGENERATE = 1e-12
_CHUNK_ELEMENTS = 2**17

Scalar = TypeVar("Scalar", float, Tensor)

_FLOAT32_SAFE_RATIO = 10_000


def check_weights(weight: Tensor, rows: int) -> None:
    require(weight.shape == (rows,), f"expected one weight per row, shape ({rows},), got {tuple(weight.shape)}")
    require(bool((weight.isfinite() & (weight >= 0)).all()), "weights must be finite and not negative")


def variance_correction(squared_share_sum: Scalar) -> Scalar:
    """The factor 1 / (1 - sum(p^2)) that makes a weighted variance unbiased, or 1 where there is none."""
    rest = 1 - squared_share_sum
    if isinstance(rest, Tensor):
        return torch.threshold(rest, _DEGENERATE, 1.0).reciprocal()
    return 1 / rest if rest > _DEGENERATE else 1.0


def weighted_moments(x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The mean and biased variance along axis 0, and sum(p^2) of the rows' shares p, all in float64 on the CPU."""
    x = x.cpu()  # not every device has float64
    weight = weight.cpu()
    share = weight.double() / weight.double().sum()
    # Measured from a row that counts, a constant feature is exactly 0, whatever the rounding of the shares.
    origin = x[int(share.argmax())].double()
    rows = max(1, _CHUNK_ELEMENTS // max(1, origin.numel()))
    chunks = list(zip(share.split(rows), x.split(rows), strict=True))
    shift = torch.zeros_like(origin)
    variance = torch.zeros_like(origin)
    for p, chunk in chunks:
        shift += torch.tensordot(p, chunk - origin, dims=1)
    for p, chunk in chunks:
        variance += torch.tensordot(p, (chunk - origin).sub_(shift).square_(), dims=1)
    return origin + shift, variance, share.dot(share)


def weighted_mean(values: Tensor, weight: Tensor) -> float:
    weight = weight.cpu().double()
    return float(values.cpu().double() @ weight / weight.sum())


def effective_sample_size(weight: Tensor) -> Tensor:
    """Kish's sum(w)^2 / sum(w^2) along the last axis, and 0 where there is no weight."""
    return (weight.sum(-1).square() / weight.square().sum(-1)).nan_to_num(0.0)


def scale_under_ceiling(values: Tensor, total: float, ceiling: float, counts: Tensor | None = None) -> float:
    """The factor s at which min(s * values, ceiling) sums to `total`, or at which all reach the ceiling.

    Each value counts `counts` times, or once.
    """
    descending, order = values[values > 0].double().sort(descending=True)
    counts = torch.ones_like(descending) if counts is None else counts[values > 0][order]
    tail_sums = (descending * counts).flip(0).cumsum(0).flip(0)
    scales = (total - ceiling * (counts.cumsum(0) - counts)) / tail_sums
    fitting = scales[scales * descending <= ceiling]
    return float(fitting[0] if len(fitting) else ceiling / descending[-1])


def heavy_row_sample(weight: Tensor, size: int, seed: int = 0) -> tuple[Tensor, Tensor]:
    """At most `size` row numbers, and weights under which they stand for all rows.

    A row's chance is proportional to its weight, up to certainty, so heavy rows are always kept.
    """
    if len(weight) <= size:
        return torch.arange(len(weight)), weight
    weight = weight.cpu().double()
    chance = weight * (size / weight.sum())
    if chance.max() > 1:
        chance = (weight * scale_under_ceiling(weight, size, 1.0)).clamp(max=1.0)
    generator = torch.Generator().manual_seed(seed)
    order = torch.randperm(len(weight), generator=generator)
    # Systematic sampling: exact chances and a fixed size.
    edges = (chance[order].cumsum(0) + torch.rand(1, generator=generator, dtype=torch.float64)).floor()
    rows = order[edges.diff(prepend=edges.new_zeros(1)) > 0][:size].sort().values
    return rows, weight[rows] / chance[rows]


def derived_seed(*parts: object) -> int:
    """An independent 32-bit seed for each distinct tuple, such as (seed, "epoch", 3)."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:4])


def in_enough_digits(y: Tensor) -> Tensor:
    """float64 targets as float32, unless small differences between large values, such as timestamps, would vanish."""
    spread = y.std(0, correction=0)
    needs_float64 = ((spread > 0) & (y.abs().amin(0) > _FLOAT32_SAFE_RATIO * spread)).any()
    return y if needs_float64 else y.float()


def some_rows(values: Tensor, most: int) -> Tensor:
    """A fixed random sample. Every second row of a file that alternates between two shops would miss one."""
    if len(values) <= most:
        return values
    return values[torch.randperm(len(values), generator=torch.Generator().manual_seed(0))[:most]]


def smoothed_log_odds(y: Tensor, weight: Tensor) -> Tensor:
    """Of each column of 0, 1 and NaN, with half a row added to either answer."""
    ones, zeros = (weight @ (y == answer).to(weight) + 0.5 for answer in (1, 0))
    return (ones / zeros).log()
