"""Making any network fit for cross-fitting."""

import copy
from collections.abc import Callable, Sequence
from typing import Self

import torch
from torch import Tensor, nn


class Layout(tuple[int, ...]):
    """The shape of a network's input row, with two more facts for a network that can use them."""

    ranks = 0
    """How many of the last inputs are ranks."""
    folds = 0
    """A network with a `folds` attribute of this value has independent members for each fold, and is not copied."""

    @classmethod
    def of(cls, shape: Sequence[int], ranks: int, folds: int) -> Self:
        layout = cls([shape[0] + ranks] if ranks else shape)
        layout.ranks, layout.folds = ranks, folds
        return layout


class Copies(nn.ModuleList):
    """One network for each fold. It returns (rows, members, outputs), with a fold's members side by side."""

    def forward(self, x: Tensor) -> Tensor:
        scores = [network(x) for network in self]
        return torch.cat([each[:, None] if each.dim() == 2 else each for each in scores], 1)

    def load_pretrained(self) -> None:
        for network in self:
            getattr(network, "load_pretrained", lambda: None)()


def for_folds(make: Callable[[], nn.Module], folds: int) -> nn.Module:
    network = make()
    if not folds or getattr(network, "folds", None) == folds:
        return network
    # `make` may hand out the same layers each time, and members must share nothing.
    return Copies([network, *(copy.deepcopy(make()) for _ in range(folds - 1))])
