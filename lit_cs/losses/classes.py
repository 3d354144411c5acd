"""Losses for classes."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from lit_cs.description import DataDescription
from lit_cs.errors import require, warn
from lit_cs.losses.base import Loss


class ForClasses(Loss):
    """A loss of (rows, classes) logits."""

    uses_class_counts = False

    def setup(self, data: DataDescription) -> None:
        require(data.class_names, f"{type(self).__name__} is a loss for classes, and the target is a number")


class CrossEntropy(ForClasses):
    """-log p, where p is the true class's softmax.

    Args:
        label_smoothing: The share of each label that is spread evenly over all classes.
    """

    is_row_by_row = True
    takes_shares = True

    def __init__(self, *, label_smoothing: float = 0.0) -> None:
        super().__init__()
        require(0 <= label_smoothing < 1, f"label_smoothing must be at least 0 and under 1, got {label_smoothing}")
        self.label_smoothing = label_smoothing

    def forward(self, scores: Tensor, y: Tensor) -> Tensor:
        return cross_entropy(scores, y, reduction="none", label_smoothing=self.label_smoothing)


class Focal(ForClasses):
    """-(1 - p)^gamma log p, which discounts the rows that are already right (Lin et al. 2017).

    The paper's alpha is the weighting's job.

    Args:
        gamma: 0 gives cross-entropy.
    """

    is_row_by_row = True

    def __init__(self, *, gamma: float = 2.0) -> None:
        super().__init__()
        require(gamma >= 0, f"gamma must not be negative, got {gamma}")
        self.gamma = gamma

    def forward(self, scores: Tensor, y: Tensor) -> Tensor:
        loss = cross_entropy(scores, y, reduction="none")
        # Kept off 0, where a power under 1 has an infinite slope.
        return (-(-loss).expm1()).clamp(min=1e-12) ** self.gamma * loss


class LDAM(ForClasses):
    """Cross-entropy with a margin for the true class, proportional to its count to the power -1/4 (Cao et al. 2019).

    Args:
        max_margin: The rarest class's margin. Under a cosine head, as in the paper, it is one between cosines.
        scale: Multiplies the scores and margins. A cosine head has a scale of its own.
    """

    is_row_by_row = True
    uses_class_counts = True
    margins: Tensor

    def __init__(self, *, max_margin: float = 0.5, scale: float = 1.0) -> None:
        super().__init__()
        require(max_margin >= 0 and scale > 0, "LDAM needs a max_margin of 0 or more, and a positive scale")
        self.max_margin = max_margin
        self.scale = scale

    def setup(self, data: DataDescription) -> None:
        super().setup(data)
        counts = torch.tensor(data.class_priors)
        fewest = counts[counts > 0].min()
        margins = self.max_margin * (fewest / counts.clamp(min=fewest)) ** 0.25
        self.register_buffer("margins", margins, persistent=False)

    def meet_cosine_head(self, scale: float) -> None:
        require(self.scale == 1 or scale == 1, "the cosine head has scaled the scores already: leave LDAM's scale at 1")
        self.margins = self.margins * scale

    def forward(self, scores: Tensor, y: Tensor) -> Tensor:
        lowered = scores.scatter_add(1, y[:, None], -self.margins[y, None].to(scores.dtype))
        return cross_entropy(self.scale * lowered, y, reduction="none")


class BalancedSoftmax(ForClasses):
    """Cross-entropy of the scores plus the log of each class's share (Ren et al. 2020).

    The shares are those of the training weight, so the loss balances only what the weighting has left.
    """

    is_row_by_row = True
    uses_class_counts = True
    balances = True
    takes_shares = True
    log_shares: Tensor

    def setup(self, data: DataDescription) -> None:
        super().setup(data)
        shares = torch.tensor(data.class_priors) * torch.tensor(data.class_weights) ** data.temper
        shares = shares / shares.max()
        if shares[shares > 0].min() > 0.999 and not np.allclose(data.class_priors, data.class_priors[0]):
            warn(
                "the weighting already balances the classes, so BalancedSoftmax is plain cross-entropy. "
                "To let the loss do it, give --data.weighting Uniform"
            )
        self.register_buffer("log_shares", shares.masked_fill(shares == 0, 1.0).log(), persistent=False)

    def forward(self, scores: Tensor, y: Tensor) -> Tensor:
        return cross_entropy(scores + self.log_shares, y, reduction="none")
