"""The weighted z-score."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn

from lit_cs._util.stats import check_weights, variance_correction, weighted_moments
from lit_cs.errors import require


class Standardizer(nn.Module):
    """Subtracts the weighted mean and divides by the unbiased weighted standard deviation.

    A constant feature gets scale 1.

    Args:
        min_std: A floor for the scale, which keeps nearly constant features from exploding on new rows.
        per_channel: One mean and scale for each channel of (N, C, ...) input, in place of one for each position.
        channel_axis: Which axis of one row holds the channels: 0 for (channels, ...), or -1 for (time, channels).

    >>> x = torch.tensor([[0.0], [4.0]])
    >>> Standardizer().fit(x, torch.tensor([3.0, 1.0])).mean.item()
    1.0
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, *, min_std: float = 0.0, per_channel: bool = False, channel_axis: int = 0) -> None:
        super().__init__()
        require(min_std >= 0, f"min_std must not be negative, got {min_std}")
        self.min_std = min_std
        self.per_channel = per_channel
        self.channel_axis = channel_axis
        self.register_buffer("mean", torch.empty(0))
        self.register_buffer("scale", torch.empty(0))

    def fit(self, x: Tensor, weight: Tensor | None = None) -> Self:
        """Fit on training rows, in float64. Without `weight`, this is the plain z-score."""
        weight = torch.ones(len(x), device=x.device) if weight is None else weight
        check_weights(weight, len(x))
        require(weight.any(), "cannot standardize rows whose weights are all zero")
        if self.per_channel and x.dim() > 2:
            return self.fit_channels(x.detach().cpu().split(256), weight).to(x.device)
        mean, var, squared_share_sum = weighted_moments(x.detach(), weight)
        return self._set(mean, var * variance_correction(squared_share_sum), x.dtype).to(x.device)

    def fit_chunks(self, chunks: Iterable[Tensor], weight: Tensor) -> Self:
        """Fit for each position, on rows that arrive in chunks."""
        start = 0
        total = 0.0
        mean = torch.zeros(()).double()
        squares = torch.zeros(()).double()
        for chunk in chunks:
            own = weight[start : start + len(chunk)].double()
            start += len(chunk)
            if added := float(own.sum()):
                chunk_mean, chunk_var, _ = weighted_moments(chunk, own)
                step = chunk_mean - mean
                total = total + added
                mean = mean + step * (added / total)
                squares = squares + added * (chunk_var + step.square() * (1 - added / total))
        correction = variance_correction(weight.double().square().sum() / total**2)
        return self._set(mean, squares / total * correction, chunk.dtype)

    def fit_channels(self, chunks: Iterable[Tensor], weight: Tensor) -> Self:
        """Fit per channel on images that arrive in chunks, so that they never are in memory together."""
        row_moments = []
        for chunk in chunks:
            axes = chunk.dim() - 1
            require(
                -axes <= self.channel_axis < axes, f"channel_axis is {self.channel_axis}, and a row has {axes} axes"
            )
            by_channel = chunk.double().movedim(1 + self.channel_axis % axes, 1).flatten(2)
            row_moments.append(torch.stack(torch.var_mean(by_channel, dim=2, correction=0), dim=1))
        (var_within, mean), (_, var_between), squared_share_sum = weighted_moments(torch.cat(row_moments), weight)
        var = (var_within + var_between) * variance_correction(squared_share_sum / by_channel.shape[2])
        shape = [1] * axes
        shape[self.channel_axis] = -1
        return self._set(mean.view(shape), var.view(shape), chunk.dtype)

    def _set(self, mean: Tensor, var: Tensor, input_dtype: torch.dtype) -> Self:
        require(var.isfinite().all(), "cannot standardize inputs that hold NaN or infinity")
        dtype = torch.promote_types(input_dtype, torch.float32)
        constant = var.sqrt() <= torch.finfo(dtype).eps * mean.abs()
        self.mean = mean.to(dtype)
        self.scale = var.sqrt().masked_fill(constant, 1.0).clamp(min=self.min_std).to(dtype)
        return self

    def forward(self, x: Tensor) -> Tensor:
        require(self.mean.numel(), "this Standardizer is not fitted: call fit(x, weight) first")
        return (x - self.mean) / self.scale

    def _load_from_state_dict(self, state_dict: Mapping[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        # The shapes come from the data, so an unfitted module takes them from the saved one.
        if not self.mean.numel() and f"{prefix}mean" in state_dict:
            self.mean, self.scale = (
                torch.empty_like(state_dict[f"{prefix}mean"], device=self.mean.device) for _ in range(2)
            )
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
