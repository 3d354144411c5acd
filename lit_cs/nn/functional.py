"""The arithmetic of weighted batch normalization.

With p the rows' shares of the weight, and c = 1 / (1 - sum(p^2)) or 1:

    mean = sum(p x)    var = c sum(p (x - mean)^2)    z = (x - mean) / sqrt(var + eps)
    dL/dx = gamma / sqrt(var + eps) * (g - p (sum(g) + c z sum(g z)))

Plain autograd over these lines is several times slower than `nn.BatchNorm`, hence the closed-form backward pass.
Sums are centred, since E[x^2] - mean^2 cancels when one row is far heavier than the rest.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lit_cs._util import distributed
from lit_cs._util.per_device import widened
from lit_cs._util.stats import check_weights, variance_correction
from lit_cs.errors import require


def weighted_batch_norm(
    x: Tensor, weight: Tensor, gamma: Tensor, beta: Tensor, eps: float, unbiased: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor | bool]:
    """The output, the mean, the unbiased variance, and whether the batch has any weight.

    `gamma` and `beta` are in the dtype of the statistics. For (rows, channels) input, `weight` may be (rows, members):
    each member then has an equal run of the channels.
    """
    # Reading a weight's value would stall a GPU, or break a compiled graph.
    readable = x.is_cpu and not torch.compiler.is_compiling()
    if readable and x.dim() == 2 and weight.dim() == 1 and x.dtype == gamma.dtype and distributed.world_size() == 1:
        values = weight.tolist()
        total = sum(values)
        require(math.isfinite(total) and min(values, default=0) >= 0, "weights must be finite and not negative")
        correction = variance_correction((math.hypot(*values) / (total or 1)) ** 2)
        p = weight / (total or 1) if weight.dtype == x.dtype else (weight.double() / (total or 1)).to(x.dtype)
        statistics: list[Tensor] = []
        output = _NormalizeRows.apply(x, gamma, beta, (p, correction, eps, unbiased, statistics))
        return output, statistics[0], statistics[1], total > 0
    if readable:
        check_weights(weight.flatten(), weight.numel())
    return (_Normalize if weight.dim() == 1 else _NormalizeMembers).apply(
        x, gamma, beta, weight.detach(), eps, unbiased
    )


class _NormalizeRows(torch.autograd.Function):
    """(N, C) input in one CPU process. Time here goes to calls, not arithmetic, so it makes as few as it can.

    That is also why the statistics leave through a list: each output of a Function costs as much as a call.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, gamma: Tensor, beta: Tensor, options: tuple[Any, ...]) -> Tensor:
        p, correction, eps, unbiased, statistics = options
        mean = x.t().mv(p)
        centred = x - mean
        output = centred * centred
        unbiased_var = torch.addmv(mean, output.t(), p, beta=0, alpha=correction)
        inverse_std = ((unbiased_var if unbiased else unbiased_var / correction) + eps).rsqrt_()
        scale = inverse_std * gamma
        ctx.save_for_backward(centred, inverse_std, scale, p)
        ctx.correction = correction if unbiased else 1.0
        statistics += mean, unbiased_var
        return torch.addcmul(beta, centred, scale, out=output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        require(not torch.is_grad_enabled(), "weighted batch norm has no second derivative")
        centred, inverse_std, scale, p = ctx.saved_tensors
        scratch = grad * centred
        sum_gz = scratch.sum(0).mul_(inverse_std)
        sum_g = grad.sum(0)
        torch.addcmul(sum_g, centred, sum_gz * inverse_std, value=ctx.correction, out=scratch)
        return torch.addcmul(grad, scratch, p.unsqueeze(1), value=-1, out=scratch).mul_(scale), sum_gz, sum_g, None


class _Normalize(torch.autograd.Function):
    """Any input, device and number of processes, with one collective each way and no read of a value."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, gamma: Tensor, beta: Tensor, weight: Tensor, eps: float, unbiased: bool
    ) -> tuple[Tensor, ...]:
        p, total = _shares(weight)
        squared_sum = p.dot(p)
        local_p = p.to(gamma.dtype)
        positions = math.prod(x.shape[2:])
        mean, var, centred = _local_moments(x, local_p)
        local_mean = mean
        if distributed.world_size() > 1:
            mean, var, squared_sum, total, own_share = merged_moments(mean, var, squared_sum, total)
            p = p * own_share
        correction = variance_correction(squared_sum / positions)
        unbiased_var = var * correction
        inverse_std = ((unbiased_var if unbiased else var) + eps).rsqrt_()
        scale = gamma * inverse_std
        shift = beta if mean is local_mean else torch.addcmul(beta, local_mean - mean, scale)
        # Unless an output made in place is detached, torch 2.11 compiles its gradient to zero.
        output = centred.mul_(_spread(scale, x)).add_(_spread(shift, x)).to(x.dtype).detach()
        slope_factor = inverse_std * correction if unbiased else inverse_std
        ctx.save_for_backward(x, gamma, mean, inverse_std, slope_factor, (p / positions).to(gamma.dtype))
        has_weight = total > 0
        ctx.mark_non_differentiable(mean, unbiased_var, has_weight)
        return output, mean, unbiased_var, has_weight

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        x, gamma, mean, inverse_std, slope_factor, p = ctx.saved_tensors
        if len(x):
            _, grad_gamma, grad_beta = torch.ops.aten.native_batch_norm_backward(
                grad, x, gamma, None, None, mean, inverse_std, True, 0.0, [False, True, True]
            )
        else:
            grad_gamma = torch.zeros_like(gamma)
            grad_beta = torch.zeros_like(gamma)
        sum_gz = grad_gamma
        sum_g = grad_beta
        if distributed.world_size() > 1:
            sum_gz, sum_g = distributed.summed(torch.stack([grad_gamma, grad_beta]))
        scale = gamma * inverse_std
        # Folding p and the scale into small (row, channel) factors saves passes over x.
        factor = torch.outer(p, -scale)
        grad_x = (x - _spread(mean, x)).mul_(_spread(factor * (slope_factor * sum_gz), x))
        grad_x.add_(_spread(factor * sum_g, x)).addcmul_(grad, _spread(scale, x))
        return grad_x.to(x.dtype), grad_gamma, grad_beta, None, None, None


class _NormalizeMembers(torch.autograd.Function):
    """(N, C) input with a weight for each row and member. It is fastest where `x.T` is contiguous."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, gamma: Tensor, beta: Tensor, weight: Tensor, eps: float, unbiased: bool
    ) -> tuple[Tensor, ...]:
        shares, total = _shares(weight)
        members = len(total)
        width = x.shape[1] // len(total)
        squared_sum, total = (one[:, None].expand(-1, width).flatten() for one in (shares.square().sum(0), total))
        p = shares.T[:, None].to(gamma.dtype).contiguous()
        columns = x.T.to(gamma.dtype).unflatten(0, (members, width))
        mean = p @ columns.mT
        var = (p @ (columns - mean.mT).square_().mT).flatten()
        mean = mean.flatten()
        if distributed.world_size() > 1:
            mean, var, squared_sum, total, own_share = merged_moments(mean, var, squared_sum, total)
            p = p * own_share.view(-1)[::width, None, None].to(p.dtype)
        correction = variance_correction(squared_sum).to(var.dtype)
        unbiased_var = var * correction
        used_var = unbiased_var if unbiased else var
        columns = columns.flatten(0, 1)[None]
        inverse_std = (used_var + eps).rsqrt_()
        ctx.save_for_backward(columns, gamma, mean, inverse_std, inverse_std * (correction if unbiased else 1), p)
        has_weight = total > 0
        ctx.mark_non_differentiable(mean, unbiased_var, has_weight)
        output = torch.nn.functional.batch_norm(columns, mean, used_var, gamma, beta, eps=eps)
        return output[0].T.to(x.dtype).detach(), mean, unbiased_var, has_weight

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        columns, gamma, mean, inverse_std, slope_factor, p = ctx.saved_tensors
        by_column = grad.T[None].to(columns.dtype)
        _, grad_gamma, grad_beta = torch.ops.aten.native_batch_norm_backward(
            by_column, columns, gamma, None, None, mean, inverse_std, True, 0.0, [False, True, True]
        )
        sum_gz, sum_g = distributed.summed(torch.stack([grad_gamma, grad_beta]))
        scale = gamma * inverse_std
        # At variance 1, batch norm is a line through each channel in one pass.
        line = torch.nn.functional.batch_norm(
            columns, mean, torch.full_like(mean, 0.5), -scale * slope_factor * sum_gz, -scale * sum_g, eps=0.5
        )
        line[0].unflatten(0, (len(p), -1)).mul_(p)
        return line.addcmul_(by_column, scale[:, None])[0].T.to(grad.dtype), grad_gamma, grad_beta, None, None, None


def _shares(weight: Tensor) -> tuple[Tensor, Tensor]:
    weight = widened(weight)
    total = weight.sum(0)
    return (weight / total).nan_to_num_(0.0), total


def _local_moments(x: Tensor, p: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The mean and biased variance of this process's rows, and the centred rows, in the dtype of `p`."""
    axes = tuple(range(2, x.dim()))
    mean = p @ (x.mean(axes, dtype=p.dtype) if axes else x.to(p.dtype))
    centred = x - _spread(mean, x)
    squares = torch.linalg.vector_norm(centred, dim=axes).square_() if axes else centred.square()
    return mean, p @ squares / math.prod(x.shape[2:]), centred


def merged_moments(mean: Tensor, var: Tensor, squared_sum: Tensor, total: Tensor) -> tuple[Tensor, ...]:
    """The same four statistics over all processes, and this process's share of the weight."""
    message = distributed.stacked(torch.stack(torch.broadcast_tensors(mean.double(), var.double(), squared_sum, total)))
    means, variances, squared_sums, totals = message.unbind(1)
    if not total.dim():  # one weight serves all channels
        squared_sums = squared_sums[:, :1]
        totals = totals[:, :1]
    share, total = _shares(totals)
    global_mean = (share * means).sum(0)
    global_var = (share * (variances + (means - global_mean).square())).sum(0)
    squared_sum = (share.square() * squared_sums).sum(0)
    by_weight = (values.squeeze(0) for values in (squared_sum, total, share[distributed.rank()]))
    return global_mean.to(mean.dtype), global_var.to(var.dtype), *by_weight


def _spread(values: Tensor, x: Tensor) -> Tensor:
    """Values per channel, or per row and channel, shaped to broadcast over the positions of `x`."""
    return values.view(*values.shape, *[1] * (x.dim() - 2))
