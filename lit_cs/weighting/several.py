"""Class weights for rows that hold several classes: an image's pixels, or a row's labels."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lit_cs._util.labels import FEW_ROWS, cell_weights
from lit_cs.weighting.base import Weighting


def _class_weights(weighting: Weighting, names: Sequence[str], counts: Tensor) -> Tensor:
    """The weighting sees one row for each class that occurs, which stands for all of that class."""
    present = counts.nonzero()[:, 0]
    weighting.class_names = names
    weighting.stands_for = counts[present].double()
    weights = weighting.fit_weights(torch.empty(len(present), 0), present)
    return torch.zeros(len(counts), dtype=torch.float64).index_put_((present,), weights.double())


class OfPixels(Weighting):
    """y holds each image's pixels by class, and an image weighs as much as its pixels together."""

    def __init__(self, of_classes: Weighting, temper: float) -> None:
        super().__init__()
        self.of_classes = of_classes
        self.temper = temper

    def fit(self, x: Tensor, y: Tensor) -> None:
        pixels = y.sum(0) if self.stands_for is None else self.stands_for @ y.double()
        self.class_weights = _class_weights(self.of_classes, self.class_names or (), pixels)
        self.pixel_weights = tempered(self.class_weights, pixels, self.temper)

    def raw_training_weights(self, x: Tensor, y: Tensor) -> Tensor:
        return y.double() @ self.pixel_weights

    def raw_weights(self, x: Tensor, y: Tensor) -> Tensor:
        """A held-out image is scored whole, so its pixels count by themselves."""
        return torch.ones(len(y))


def tempered(class_weights: Tensor, counts: Tensor, temper: float) -> Tensor:
    """What a pixel of each class weighs in training. Over the pixels, the mean is 1."""
    weights = class_weights.double() ** temper
    return weights * counts.sum() / (weights @ counts.double())


class OfLabels(Weighting):
    """Each label gets a weight, and a row weighs as its heaviest cell."""

    def __init__(self, of_classes: Weighting) -> None:
        super().__init__()
        self.of_classes = of_classes

    def fit(self, x: Tensor, y: Tensor) -> None:
        stands_for = torch.ones(len(y)) if self.stands_for is None else self.stands_for
        present = y == 1
        # The rows with no label form one more class. However few they are, they are not the rare cases.
        counts = stands_for.double() @ torch.cat([present, ~present.any(1, keepdim=True)], 1).double()
        counts[-1] = counts.max()
        # A label with a few stray rows must not take the weight from the others.
        weights = _class_weights(self.of_classes, [*(self.class_names or ()), ""], counts.clamp(min=FEW_ROWS))
        self.label_weights = weights[:-1] / weights[-1]

    def raw_weights(self, x: Tensor, y: Tensor) -> Tensor:
        return cell_weights(y, self.label_weights).amax(1)
