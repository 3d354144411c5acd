"""The side model: small blends that give what a decision needs beside the network's scores."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lit_cs.description import DataDescription
from lit_cs.nn.members import Members
from lit_cs.parts import LEARNERS
from lit_cs.tables.blend.model import Blend


class SideModel:
    """`fitted` has, for each output, a blend's state and a `bias`."""

    def __init__(self, data: DataDescription, fitted: Sequence[dict[str, Any]]) -> None:
        self.data = data
        self._fitted = list(fitted)
        self.blends = [Blend(list(LEARNERS)) for _ in fitted]
        for blend, state in zip(self.blends, fitted, strict=True):
            blend.restore(state)

    def __call__(self, x: Tensor, members: Members) -> Tensor:
        """The (rows, outputs) scores of raw inputs. `members` says whose count, as for the network."""
        zeros = torch.zeros_like(x[:, :1], dtype=torch.promote_types(x.dtype, torch.float32))
        scores = [blend(zeros, x, self, members) if blend.in_use else zeros for blend in self.blends]
        return torch.cat(scores, 1) + zeros.new_tensor([one["bias"] for one in self._fitted])

    def from_learner(self, outputs: Tensor) -> Tensor:
        return outputs

    def state(self) -> list[dict[str, Any]]:
        return self._fitted
