"""Weighted batch normalization with a weight for each position. The arithmetic is that of functional.py."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from lit_cs._util import distributed
from lit_cs._util.stats import variance_correction
from lit_cs.errors import UserError, require
from lit_cs.nn.functional import merged_moments


class PositionWeights:
    """A batch's (rows, *positions) weights, at each resolution that a layer asks for."""

    def __init__(self, weights: Tensor) -> None:
        require(2 <= weights.dim() <= 4, f"positions must be (rows, *positions), not {tuple(weights.shape)}")
        weights = weights.detach().to(torch.promote_types(weights.dtype, torch.float32))
        if weights.is_cpu and weights.numel() and not torch.compiler.is_compiling():
            require(weights.min() >= 0 and weights.max() < torch.inf, "positions must be finite and not negative")
        self.weights = weights
        self._pooled = {tuple(weights.shape[1:]): weights}

    def of_rows(self, x: Tensor, row_weight: Tensor) -> Tensor:
        """For a layer without positions, a row counts by its own weight, unless it has no position that counts."""
        self._check_rows(x)
        counts = self.weights.flatten(1).any(1)
        return row_weight * (counts if row_weight.dim() == 1 else counts[:, None])

    def of_positions(self, x: Tensor, row_weight: Tensor) -> Tensor:
        """(rows, all of x's positions). A position that covers several of the given ones has their mean."""
        self._check_rows(x)
        shape = tuple(x.shape[2:])
        if len(shape) != self.weights.dim() - 1:
            raise UserError(
                f"positions of shape {tuple(self.weights.shape)} do not fit a layer's input of {tuple(x.shape)}"
            )
        if shape not in self._pooled:
            self._pooled[shape] = _pooled(self.weights, shape)
        return self._pooled[shape].flatten(1) * row_weight.detach()[:, None]

    def _check_rows(self, x: Tensor) -> None:
        if len(x) != len(self.weights):
            raise UserError(f"positions has {len(self.weights)} rows, and the layer's input {len(x)}")


def _pooled(weights: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Adaptive average pooling, by a matrix for each axis. On MPS, torch's needs sizes that divide (pytorch#96056)."""
    for axis, size in enumerate(shape, 1):
        given = weights.shape[axis]
        cells = torch.arange(size, device=weights.device)
        places = torch.arange(given, device=weights.device)[:, None]
        is_inside = (places >= cells * given // size) & (places * size < (cells + 1) * given)
        shares = is_inside.to(weights.dtype) / is_inside.sum(0)
        weights = (weights.movedim(axis, -1) @ shares).movedim(-1, axis)
    return weights


class NormalizePositions(torch.autograd.Function):
    """(N, C, ...) input under (N, positions) weights, on any number of processes, with no read of a value."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, gamma: Tensor, beta: Tensor, weight: Tensor, eps: float, unbiased: bool
    ) -> tuple[Tensor, ...]:
        weight = weight.to(gamma.dtype)
        total = weight.sum()
        p = (weight / total).nan_to_num_(0.0)
        squared_sum = p.square().sum()
        values = x.to(gamma.dtype)
        mean = _weighted_sum(values, p)
        var = _weighted_sum((values - _by_channel(mean, x)).square_(), p)
        if distributed.world_size() > 1:
            mean, var, squared_sum, total, own_share = merged_moments(mean, var, squared_sum.double(), total.double())
            p = p * own_share.to(p.dtype)
        correction = variance_correction(squared_sum).to(var.dtype)
        unbiased_var = var * correction
        used_var = unbiased_var if unbiased else var
        inverse_std = (used_var + eps).rsqrt_()
        ctx.save_for_backward(
            values, gamma, mean, inverse_std, inverse_std * correction if unbiased else inverse_std, p
        )
        has_weight = total > 0
        ctx.mark_non_differentiable(mean, unbiased_var, has_weight)
        output = functional.batch_norm(values, mean, used_var, gamma, beta, eps=eps)
        return output.to(x.dtype).detach(), mean, unbiased_var, has_weight

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        x, gamma, mean, inverse_std, slope_factor, p = ctx.saved_tensors
        upstream = grad.to(x.dtype)
        if len(x):
            _, grad_gamma, grad_beta = torch.ops.aten.native_batch_norm_backward(
                upstream, x, gamma, None, None, mean, inverse_std, True, 0.0, [False, True, True]
            )
        else:
            grad_gamma = torch.zeros_like(gamma)
            grad_beta = torch.zeros_like(gamma)
        sum_gz, sum_g = distributed.summed(torch.stack([grad_gamma, grad_beta]))
        scale = gamma * inverse_std
        # At variance 1, batch norm is a line through each channel in one pass.
        half = torch.full_like(mean, 0.5)
        line = functional.batch_norm(x, mean, half, -scale * slope_factor * sum_gz, -scale * sum_g, eps=0.5)
        line.mul_(p.view(len(x), 1, *x.shape[2:])).addcmul_(upstream, _by_channel(scale, x))
        return line.to(grad.dtype), grad_gamma, grad_beta, None, None, None


def _weighted_sum(x: Tensor, p: Tensor) -> Tensor:
    return (p[:, None] @ x.flatten(2).mT).sum((0, 1))


def _by_channel(values: Tensor, x: Tensor) -> Tensor:
    return values.view(-1, *[1] * (x.dim() - 2))
