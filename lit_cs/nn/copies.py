"""Making any network fit for cross-fitting."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from lit_cs._util.scores import checked_scores


class Layout(tuple[int, ...]):
    """The shape of a network's input row, with two more facts for a network that can use them."""

    ranks = 0
    """How many of the last inputs are ranks, or the cycles of dates."""
    folds = 0
    """A network with a `folds` attribute of this value has independent members for each fold, and is not copied."""

    @classmethod
    def of(cls, shape: Sequence[int], ranks: int, folds: int) -> Self:
        layout = cls([shape[0] + ranks] if ranks else shape)
        layout.ranks = ranks
        layout.folds = folds
        return layout


class Copies(nn.ModuleList):
    """One network for each fold. Its scores have the members on axis 1, with a fold's members side by side."""

    def forward(self, x: Any) -> Tensor:
        scores = [checked_scores(network(x)) for network in self]
        if scores[0].dim() == 3:  # each is an ensemble itself
            return torch.cat(scores, 1)
        return torch.stack(scores, 1)


def copies_of(network: nn.Module) -> list[nn.Module]:
    """Each fold's own network, or the one network."""
    return list(network) if isinstance(network, Copies) else [network]


def for_folds(make: Callable[[], nn.Module], folds: int) -> nn.Module:
    network = make()
    if not folds or getattr(network, "folds", None) == folds:
        return network
    # `make` may hand out the same layers each time, and members must share nothing.
    return Copies([network, *(copy.deepcopy(make()) for _ in range(folds - 1))])
