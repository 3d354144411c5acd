"""The loss for a target that is 0 or more."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from lit_cs.description import DataDescription
from lit_cs.errors import require
from lit_cs.losses.base import Loss

LARGEST_LOG = 20.0


class FrequencyAndSeverity(Loss):
    """The log loss of whether the target is above 0 and, where it is, half the gamma deviance of its size.

    The first is least at the true chance, and the second at the true mean size, so their product is the true mean.
    """

    is_row_by_row = True

    def setup(self, data: DataDescription) -> None:
        require("mean_size" in data.summary, "FrequencyAndSeverity is the loss of the TotalsRegressor")

    def forward(self, scores: Tensor, y: Tensor) -> Tensor:
        return 2 * frequency_and_severity_losses(scores, y).mean(1)


def frequency_and_severity_losses(scores: Tensor, y: Tensor) -> Tensor:
    """One loss for each score: first each target's log-odds of being above 0, then each target's log size."""
    log_odds, log_size = scores.chunk(2, 1)
    occurs = y > 0
    log_ratio = y.where(occurs, 1.0).log() - log_size
    severity = (log_ratio.clamp(max=LARGEST_LOG).exp() - log_ratio - 1) * occurs
    return torch.cat([binary_cross_entropy_with_logits(log_odds, occurs.to(scores), reduction="none"), severity], 1)
