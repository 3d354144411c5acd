"""Losses for numeric targets. They are taken in standard deviations, so that several targets count alike."""

import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from lit_cs.description import DataDescription
from lit_cs.errors import require
from lit_cs.losses.base import Loss


class _ForTargets(Loss):
    def setup(self, data: DataDescription) -> None:
        require(data.target_names, f"{type(self).__name__} is a loss for a numeric target, and the data has classes")


class Squared(_ForTargets):
    """The squared error."""

    is_row_by_row = True

    def forward(self, scores: Tensor, y: Tensor) -> Tensor:
        return (scores - y).square().mean(1)


class Absolute(_ForTargets):
    """The absolute error."""

    is_row_by_row = True

    def forward(self, scores: Tensor, y: Tensor) -> Tensor:
        return (scores - y).abs().mean(1)


class Huber(_ForTargets):
    """Half the squared error near the target, and linear beyond.

    Args:
        delta: Where it turns linear, in standard deviations of the target.
    """

    is_row_by_row = True

    def __init__(self, *, delta: float = 1.0) -> None:
        super().__init__()
        require(delta > 0, f"the Huber loss's delta must be positive, got {delta}")
        self.delta = delta

    def forward(self, scores: Tensor, y: Tensor) -> Tensor:
        return huber_loss(scores, y, reduction="none", delta=self.delta).mean(1)


class BalancedMSE(_ForTargets):
    """(s - y)^2 + 2 v log E[exp(-(s - t)^2 / 2v)], for a noise variance v and training targets t (Ren et al. 2022).

    The mean is over a histogram of the whole weighted training set, not over the batch. So the loss balances only what
    the weighting has left, and is the same on any number of devices. Several targets are balanced one by one.

    Args:
        noise_std: The targets' spread around a perfect prediction, in standard deviations of the target.
    """

    is_row_by_row = True
    values: Tensor
    log_shares: Tensor

    def __init__(self, *, noise_std: float = 0.5) -> None:
        super().__init__()
        require(noise_std > 0, f"noise_std must be positive, got {noise_std}")
        self.noise_std = noise_std

    def setup(self, data: DataDescription) -> None:
        super().setup(data)
        require(data.target_histogram, "this checkpoint lacks the targets' histogram: start a new run for BalancedMSE")
        values, shares = torch.tensor(data.target_histogram).unbind(1)
        mean, std = torch.tensor([data.target_mean, data.target_std])[:, :, None]
        self.register_buffer("values", (values - mean) / std, persistent=False)
        self.register_buffer("log_shares", shares.log(), persistent=False)

    def forward(self, scores: Tensor, y: Tensor) -> Tensor:
        spread = 2 * self.noise_std**2
        # Past the last target the density falls as fast as the error grows, and rows at that edge would run away.
        inside = scores.clamp(self.values.amin(1), self.values.amax(1))
        log_density = (self.log_shares - (inside[:, :, None] - self.values).square() / spread).logsumexp(2)
        return ((scores - y).square() + spread * log_density).mean(1)
