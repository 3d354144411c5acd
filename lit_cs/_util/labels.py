"""What the weighting of labels and their loss must agree on."""

import torch
from torch import Tensor

FEW_ROWS = 10


def cell_weights(y: Tensor, label_weights: Tensor) -> Tensor:
    """A cell that has its label weighs as that label does, and any other 1."""
    return torch.where(y == 1, label_weights, 1.0)
