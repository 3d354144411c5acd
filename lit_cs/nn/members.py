"""The one place that knows of an ensemble's members."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from lit_cs.nn.conversion import sample_weights


class Members:
    """Turns (rows, members, outputs) scores into the (rows, outputs) that callers expect."""

    def __init__(self) -> None:
        self._training = False
        self._apart = False

    def merged(self, scores: Tensor) -> Tensor:
        if scores.dim() != 3 or self._apart:
            return scores
        if not self._training:
            return scores.mean(1)
        # One member at random for each row: any loss of these is then, in expectation, each member's own loss.
        chosen = torch.rand(scores.shape[:2], device=scores.device).argmax(1)
        return scores.take_along_dim(chosen[:, None, None], 1)[:, 0]

    @contextmanager
    def apart(self) -> Iterator[None]:
        """Inside the block, every member's scores come through."""
        self._apart = True
        try:
            yield
        finally:
            self._apart = False

    @contextmanager
    def training_on(self, network: nn.Module, weight: Tensor) -> Iterator[None]:
        """Inside the block, `network` takes a training batch whose rows have these weights."""
        self._training = True
        try:
            with sample_weights(network, weight):
                yield
        finally:
            self._training = False
