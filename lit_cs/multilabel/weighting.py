"""Weights for a row's labels."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lit_cs.weighting.base import Weighting
from lit_cs.weighting.classes import weights_of_counts

FEW_ROWS = 10


def cell_weights(y: Tensor, label_weights: Tensor) -> Tensor:
    """Each cell's weight: its label's if the row has that label, and else 1."""
    return torch.where(y == 1, label_weights, 1.0)


def heaviest_cells(y: Tensor, label_weights: Sequence[float]) -> Tensor:
    """Each row's weight from its labels. It is above 0, so that it can be divided out."""
    return cell_weights(y, torch.tensor(label_weights)).amax(1).clamp(min=1e-30)


class OfLabels(Weighting):
    """Each label gets a weight, and a row weighs as its heaviest cell."""

    def __init__(self, of_classes: Weighting) -> None:
        super().__init__()
        self.of_classes = of_classes

    def fit(self, x: Tensor, y: Tensor) -> None:
        sampling_weight = torch.ones(len(y)) if self.stands_for is None else self.stands_for
        present = y == 1
        # The rows with no label form one more class. However few they are, they are not the rare cases.
        counts = sampling_weight.double() @ torch.cat([present, ~present.any(1, keepdim=True)], 1).double()
        counts[-1] = counts.max()
        # A label with a few stray rows must not take the weight from the others.
        weights = weights_of_counts(self.of_classes, [*(self.class_names or ()), ""], counts.clamp(min=FEW_ROWS))
        self.label_weights = weights[:-1] / weights[-1]

    def raw_weights(self, x: Tensor, y: Tensor) -> Tensor:
        return cell_weights(y, self.label_weights).amax(1)
