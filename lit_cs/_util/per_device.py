"""Moving tensors to a device, which may lack float64."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

WITHOUT_FLOAT64 = {"mps"}


def has_float64(device: torch.device) -> bool:
    return device.type not in WITHOUT_FLOAT64


def widest_float(device: torch.device) -> torch.dtype:
    return torch.float64 if has_float64(device) else torch.float32


def widened(values: Tensor) -> Tensor:
    """In float64, where their device has it."""
    return values.to(widest_float(values.device))


def narrowed(values: Tensor) -> Tensor:
    return values.float() if values.dtype == torch.float64 else values


def moved(values: Tensor, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """As `values.to(device, dtype)`, but with float32 for a float64 that the device lacks.

    The cast is a step of its own, on the side that has float64. In one call, MPS gets the gradient wrong.
    """
    dtype = dtype or values.dtype
    if has_float64(device):
        return values.to(device).to(dtype)
    return narrowed(values.to(dtype)).to(device)


class MovesAnywhere(nn.Module):
    """A module whose float64 tensors become float32 when it moves to a device that lacks float64."""

    def _apply(self, fn: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> Self:
        destination = fn(torch.zeros(0, dtype=torch.float32)).device
        if not has_float64(destination):
            self._apply(narrowed)
        return super()._apply(fn, *args, **kwargs)


class PerDevice:
    """Copies its values to each device once, so that later steps do not wait for a transfer."""

    def __init__(self, values: Tensor | Sequence[float]) -> None:
        self.values = values
        self._copies: dict[torch.device, Tensor] = {}

    def on(self, device: torch.device) -> Tensor:
        if device in self._copies:
            return self._copies[device]
        with torch.inference_mode(False):  # a validation may ask first, and training must be able to use it too
            copy = moved(torch.as_tensor(self.values), device)
        if not torch.compiler.is_compiling():  # an export's stand-ins for tensors must not outlive it
            self._copies[device] = copy
        return copy


def channels_last(images: Tensor) -> Tensor:
    """It makes convolutions faster. On MPS, older torch gets batch norm wrong in it (pytorch#175189)."""
    return images if images.device.type == "mps" else images.contiguous(memory_format=torch.channels_last)
