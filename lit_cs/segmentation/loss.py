"""A loss for masks."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from lit_cs._util import distributed
from lit_cs.description import DataDescription
from lit_cs.errors import require
from lit_cs.losses.base import Loss


class DiceCrossEntropy(Loss):
    """Each pixel's cross-entropy, plus 1 less the batch's soft Dice score over all classes but the commonest.

    Args:
        dice_weight: The factor on the second term.
    """

    is_row_by_row = True

    def __init__(self, *, dice_weight: float = 1.0) -> None:
        super().__init__()
        require(dice_weight >= 0, f"dice_weight must not be negative, got {dice_weight}")
        self.dice_weight = dice_weight

    def setup(self, data: DataDescription) -> None:
        require("masks" in data.summary, "DiceCrossEntropy is a loss for the Segmenter")
        self.commonest = data.commonest_class

    def forward(self, scores: Tensor, y: Tensor) -> Tensor:
        classes = torch.arange(scores.shape[1], device=y.device)
        truth = (y[:, None] == classes[:, None, None]).float()
        probabilities = scores.float().softmax(1) * (y >= 0)[:, None]
        own = torch.stack([(probabilities * truth).sum((0, 2, 3)), (probabilities + truth).sum((0, 2, 3))])
        # The value is that of all processes' pixels. DDP averages the gradients, which must be summed.
        scaled = own * distributed.world_size()
        overlap, sizes = scaled + (distributed.summed(own) - scaled).detach()
        dice = (2 * overlap + 1) / (sizes + 1)
        mean_dice = (dice * (classes != self.commonest)).sum() / (len(classes) - 1)
        return cross_entropy(scores, y, reduction="none") + self.dice_weight * (1 - mean_dice)
