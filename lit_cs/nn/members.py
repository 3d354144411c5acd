"""From the scores of an ensemble's members to one score for each row."""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn

from lit_cs._util.setting import setting


class Members:
    """Turns (rows, members, outputs) scores into the (rows, outputs) that callers expect: by default, their mean.

    Under cross-fitting, each of the `folds` has an equal run of the members, and `CrossFit` says which of them count.
    """

    is_apart = False
    """Whether every member's scores come through."""
    is_drawing = False
    """Whether each row gets a random member's scores. Any loss is then, on average, each member's own."""
    views = 1
    """How many views of each row the network is being given at once."""
    _recorded: list[Tensor] | None = None

    def __init__(self, folds: int = 0) -> None:
        self.folds = folds
        self.most_rows = 0
        """That the network has scored at once under `only`."""
        self._counted: Tensor | None = None
        self._only: Tensor | None = None

    def counting(self, counted: Tensor) -> AbstractContextManager[None]:
        """Inside the block, a (rows, folds) mask says whose members count for each row of the batch."""
        return setting(self, "_counted", counted)

    def only(self, folds: Tensor) -> AbstractContextManager[None]:
        """Inside the block, the network returns the scores of the first of these folds alone, however it is called.

        While `is_apart`, it returns those of all of them.
        """
        return setting(self, "_only", folds)

    def recording(self, into: list[Tensor]) -> AbstractContextManager[None]:
        """Inside the block, each call of the network adds its scores by fold, as (rows, folds, ...)."""
        return setting(self, "_recorded", into)

    def watch(self, network: nn.Module) -> None:
        """Make `only` and `recording` hold for this network."""
        network.register_forward_hook(self._drop_others)

    @property
    def chooses(self) -> bool:
        """Whether only some of the members count at present."""
        return self._counted is not None or self._only is not None

    def taking_part(self, scores: Tensor) -> Tensor:
        """(rows, members, ...) scores, without the members that `only` leaves out."""
        if self._only is None:
            return scores
        folds = self._only if self.is_apart else self._only[:1]
        return scores.unflatten(1, (self.folds, -1)).index_select(1, folds.to(scores.device)).flatten(1, 2)

    def merged(self, scores: Tensor) -> Tensor:
        if self.is_apart:
            return scores
        if not self.is_drawing:
            return self.mean(scores)
        draws = torch.rand(scores.shape[:2], device=scores.device)
        if self._counted is not None:
            draws = draws + self._mask(scores)
        return scores[torch.arange(len(scores), device=scores.device), draws.argmax(1)]

    def mean(self, values: Tensor) -> Tensor:
        """Of (rows, members, ...), over the members that count for each row."""
        if self._counted is None:
            return values.mean(1)
        mask = self._mask(values).view(*values.shape[:2], *[1] * (values.dim() - 2))
        return (values * mask).sum(1) / mask.sum(1).clamp(min=1)

    def _mask(self, values: Tensor) -> Tensor:
        assert self._counted is not None
        per_fold = values.shape[1] // self.folds
        return self._counted.to(values.device)[:, :, None].expand(-1, -1, per_fold).flatten(1)

    def _drop_others(self, network: nn.Module, inputs: Any, scores: Tensor) -> Tensor:
        if self._recorded is not None:
            self._recorded.append(scores.detach().unflatten(1, (self.folds, -1)).float().mean(2))
        if self._only is not None:
            self.most_rows = max(self.most_rows, len(scores) // self.views)
        return self.taking_part(scores)
