"""Constants that a training step needs on its device."""

from collections.abc import Sequence

import torch
from torch import Tensor


class PerDevice:
    """Copies its values to each device once, so that later steps do not wait for a transfer."""

    def __init__(self, values: Tensor | Sequence[float]) -> None:
        self.values = values
        self._copies: dict[torch.device, Tensor] = {}

    def on(self, device: torch.device) -> Tensor:
        if device not in self._copies:
            with torch.inference_mode(False):  # a validation may ask first, and training must be able to use it too
                self._copies[device] = torch.as_tensor(self.values).to(device)
        return self._copies[device]
