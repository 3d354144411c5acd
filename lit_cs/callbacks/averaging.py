"""A moving average of the parameters."""

from typing import Any

import torch
from torch import Tensor, nn


class MovingAverage:
    """The model holds the trained parameters during steps, and their average whenever it is scored or saved."""

    def __init__(self, decay: float) -> None:
        self.decay = decay
        self.updates = 0
        self.in_use = False
        self.other: list[Tensor] = []

    @torch.no_grad()
    def update(self, model: nn.Module) -> None:
        parameters = _trained(model)
        if [value.shape for value in self.other] != [value.shape for value in parameters]:
            self.other = [value.clone() for value in parameters]
            self.updates = 0
        self.updates += 1
        # At first it spans the last fifth or so of the steps, or the random start would linger.
        torch._foreach_lerp_(self.other, parameters, max(1 - self.decay, 5 / (self.updates + 4)))

    @torch.no_grad()
    def use(self, model: nn.Module, wanted: bool) -> None:
        if wanted == self.in_use:
            return
        self.in_use = wanted
        parameters = _trained(model)
        if len(parameters) == len(self.other):
            held = [value.clone() for value in parameters]
            for parameter, value in zip(parameters, self.other, strict=True):
                parameter.copy_(value)
            self.other = held

    def state(self) -> dict[str, Any]:
        return {"updates": self.updates, "trained_parameters": self.other}

    def restore(self, state: dict[str, Any]) -> None:
        self.updates = state.get("updates", 0)
        self.in_use = True
        self.other = state.get("trained_parameters", [])


def _trained(model: nn.Module) -> list[Tensor]:
    return [parameter for parameter in model.parameters() if parameter.requires_grad]
