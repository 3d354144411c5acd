"""Weighted batch normalization layers."""

from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _NormBase

from lit_cs.errors import UserError
from lit_cs.nn.functional import weighted_batch_norm
from lit_cs.nn.positions import NormalizePositions, PositionWeights


class WeightedBatchNorm(_NormBase):
    """Batch normalization in which a row of weight 3 counts as three rows.

    It takes `nn.BatchNorm`'s arguments and has its state_dict keys. With `unbiased`, the batch's variance is
    divided by 1 - sum(p^2), p being the rows' shares of the weight; `running_var` always is.
    In a process group, the statistics are those of all processes' rows.

    It is not a `_BatchNorm`, because `SyncBatchNorm.convert_sync_batchnorm` would swap it for an unweighted layer.
    """

    input_dims: ClassVar[tuple[int, ...]] = (2, 3, 4, 5)
    bound_positions: PositionWeights | None = None

    def __init__(self, *args: Any, unbiased: bool = True, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.unbiased = unbiased
        self.bound_weight: Tensor | None = None

    def forward(self, x: Tensor, weight: Tensor | None = None) -> Tensor:
        """Normalize `x`. `weight` has one entry a row, and may instead come from `sample_weights`."""
        self._check_input_dim(x)
        if not self.training and self.track_running_stats:
            return torch.nn.functional.batch_norm(
                x, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
            )
        weight = self._row_weight(x, self._bound_for(x) if weight is None else weight)
        if torch.is_autocast_enabled(x.device.type):
            with torch.autocast(x.device.type, enabled=False):
                return self._normalize_batch(x, weight)
        return self._normalize_batch(x, weight)

    def _check_input_dim(self, x: Tensor) -> None:
        if x.dim() not in self.input_dims or x.shape[1] != self.num_features:
            dims = " or ".join(f"{dim}D" for dim in self.input_dims)
            raise UserError(f"expected {dims} input with {self.num_features} channels, got shape {tuple(x.shape)}")

    def _bound_for(self, x: Tensor) -> Tensor | None:
        """A single weight serves all rows."""
        weight = self.bound_weight
        return weight.expand(len(x)) if weight is not None and weight.shape == (1,) else weight

    def _row_weight(self, x: Tensor, weight: Tensor | None) -> Tensor:
        if weight is None and self.training:
            raise UserError(
                "weighted batch norm is training without weights: call layer(x, weight), "
                "or run the forward and backward pass inside `with sample_weights(network, weight):`"
            )
        if weight is None:
            return x.new_ones(len(x))
        by_member = weight.dim() == x.dim() == 2 and len(weight) == len(x) and x.shape[1] % weight.shape[1] == 0
        if weight.shape != x.shape[:1] and not by_member:
            raise UserError(
                f"expected one weight per row, shape ({len(x)},), got {tuple(weight.shape)}. Weighted batch norm takes "
                "the batch's rows. For two views of them in one tensor, call the network inside `with "
                "self.model.joined_views(2):` or, outside a task, `with lit_cs.nn.joined_views(network, 2):`"
            )
        return weight

    def _normalize_batch(self, x: Tensor, weight: Tensor) -> Tensor:
        dtype = torch.float64 if x.dtype == torch.float64 else torch.float32
        scale = self.weight
        shift = self.bias
        gamma = x.new_ones(self.num_features, dtype=dtype) if scale is None else _cast(scale, dtype)
        beta = torch.zeros_like(gamma) if shift is None else _cast(shift, dtype)
        positions = self.bound_positions
        if positions is not None and x.dim() > 2:
            found = NormalizePositions.apply(x, gamma, beta, positions.of_positions(x, weight), self.eps, self.unbiased)
        else:
            weight = weight if positions is None else positions.of_rows(x, weight)
            found = weighted_batch_norm(x, weight, gamma, beta, self.eps, self.unbiased)
        output, mean, var, has_weight = found
        if self.training and self.track_running_stats:
            self._track(mean, var, has_weight)
        return output

    def _track(self, mean: Tensor, var: Tensor, has_weight: Tensor | bool) -> None:
        """Update the running statistics. A batch with no weight updates them at rate 0."""
        running_mean = self.running_mean
        running_var = self.running_var
        count = self.num_batches_tracked
        assert running_mean is not None and running_var is not None and count is not None
        dtype = running_mean.dtype
        count.add_(has_weight.any() if isinstance(has_weight, Tensor) else int(has_weight))
        rate: Any = has_weight.to(dtype) if isinstance(has_weight, Tensor) else has_weight
        rate = rate / count.clamp(min=1).to(dtype) if self.momentum is None else rate * self.momentum
        running_mean.lerp_(_cast(mean, dtype), rate)
        running_var.lerp_(_cast(var, dtype), rate)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, unbiased={self.unbiased}"


def _cast(value: Tensor, dtype: torch.dtype) -> Tensor:
    # Comparing is far cheaper than a `to` that does nothing.
    return value if value.dtype == dtype else value.to(dtype)


class WeightedBatchNorm1d(WeightedBatchNorm):
    """Weighted batch normalization of (N, C) or (N, C, L) input.

    >>> layer = WeightedBatchNorm1d(1, unbiased=False)
    >>> layer(torch.tensor([[0.0], [5.0]]), torch.tensor([4.0, 1.0])).detach().round(decimals=3).tolist()
    [[-0.5], [2.0]]
    """

    input_dims = (2, 3)


class WeightedBatchNorm2d(WeightedBatchNorm):
    """Weighted batch normalization of (N, C, H, W) input."""

    input_dims = (4,)


class WeightedBatchNorm3d(WeightedBatchNorm):
    """Weighted batch normalization of (N, C, D, H, W) input."""

    input_dims = (5,)
