"""The one place that knows of an ensemble's members, and of the rows that each may learn from."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from lit_cs.errors import UserError
from lit_cs.nn.conversion import sample_weights


class Members:
    """Turns (rows, members, outputs) scores into the (rows, outputs) that callers expect.

    New rows get the members' mean. Under cross-fitting, the members of fold k give its rows the weight 0 in training,
    and they alone score those rows in validation.
    """

    def __init__(self, folds: int = 0) -> None:
        self.folds = folds
        self._training = self._apart = False
        self._fold: Tensor | None = None
        self._chosen: Tensor | None = None

    def know(self, fold: Tensor | None, device: torch.device) -> None:
        """Take each training row's fold."""
        if fold is not None and (self._fold is None or self._fold.device != device):
            with torch.inference_mode(False):
                self._fold = fold.to(device)

    @property
    def chooses(self) -> bool:
        """Whether only some members count for each row of the present batch."""
        return self._chosen is not None

    def weights(self, weight: Tensor, rows: Tensor) -> Tensor:
        """The weights of these training rows, or under cross-fitting (rows, folds) of them."""
        return weight[:, None] * ~self._in_fold(rows) if self.folds else weight

    def _in_fold(self, rows: Tensor) -> Tensor:
        assert self._fold is not None
        return self._fold[rows, None] == torch.arange(self.folds, device=self._fold.device)

    def mean(self, values: Tensor) -> Tensor:
        """Of (rows, members, ...), over the members that count for each row of the present batch."""
        if self._chosen is None or len(values) != len(self._chosen):
            return values.mean(1)
        chosen = self._chosen_members(values).view(*values.shape[:2], *[1] * (values.dim() - 2))
        return (values * chosen).sum(1) / chosen.sum(1).clamp(min=1)

    def _chosen_members(self, values: Tensor) -> Tensor:
        assert self._chosen is not None
        return self._chosen.to(values.device)[:, :, None].expand(-1, -1, values.shape[1] // self.folds).flatten(1)

    def merged(self, scores: Tensor) -> Tensor:
        if scores.dim() != 3 or self._apart:
            return scores
        if not self._training:
            return self.mean(scores)
        # One member at random for each row: any loss of these is then, in expectation, each member's own loss.
        draws = torch.rand(scores.shape[:2], device=scores.device)
        if self._chosen is not None:
            if len(scores) != len(self._chosen):
                raise UserError("under cross-fitting, a training step must score its batch's rows together, in order")
            draws = draws + self._chosen_members(scores)
        return scores.take_along_dim(draws.argmax(1)[:, None, None], 1)[:, 0]

    @contextmanager
    def apart(self) -> Iterator[None]:
        """Inside the block, every member's scores come through."""
        self._apart = True
        try:
            yield
        finally:
            self._apart = False

    @contextmanager
    def training_on(self, network: nn.Module, weight: Tensor, rows: Tensor) -> Iterator[None]:
        """Inside the block, `network` takes these training rows, with these weights."""
        self._training, self._chosen = True, ~self._in_fold(rows) if self.folds else None
        try:
            with sample_weights(network, self.weights(weight, rows)):
                yield
        finally:
            self._training, self._chosen = False, None

    @contextmanager
    def held_out(self, rows: Tensor | None) -> Iterator[None]:
        """Inside the block, these training rows get their out-of-fold scores."""
        self._chosen = self._in_fold(rows) if self.folds and rows is not None else None
        try:
            yield
        finally:
            self._chosen = None
