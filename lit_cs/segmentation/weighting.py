"""Class weights for an image's pixels."""

import torch
from torch import Tensor

from lit_cs.weighting.base import Weighting
from lit_cs.weighting.classes import weights_of_counts


class OfPixels(Weighting):
    """A weighting of classes, applied to pixels.

    y holds each image's pixels by class, and an image weighs as much as its pixels together.
    """

    def __init__(self, of_classes: Weighting, temper: float) -> None:
        super().__init__()
        self.of_classes = of_classes
        self.temper = temper

    def fit(self, x: Tensor, y: Tensor) -> None:
        pixels = y.sum(0) if self.stands_for is None else self.stands_for @ y.double()
        self.class_weights = weights_of_counts(self.of_classes, self.class_names or (), pixels)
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
