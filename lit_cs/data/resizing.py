"""Bringing an image to a model's size, as validation does: scaled by its shorter side, and cut at the centre."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from lit_cs.data.rows import LazyInputs


def covering_size(size: Sequence[int], resize_size: int | None) -> tuple[int, int]:
    """The height and width that an image is scaled to cover, before it is cut to `size`."""
    factor = (resize_size or min(size)) / min(size)
    return round(size[0] * factor), round(size[1] * factor)


def covering(image: Tensor, size: Sequence[int]) -> Tensor:
    """(..., channels, height, width), scaled until it just covers `size`."""
    own = image.shape[-2:]
    factor = max(wanted / side for wanted, side in zip(size, own, strict=True))
    if factor == 1:
        return image
    scaled = [max(wanted, round(side * factor)) for wanted, side in zip(size, own, strict=True)]
    batch = image.float().reshape(-1, *image.shape[-3:])
    return interpolate(batch, scaled, mode="bilinear", antialias=True).reshape(*image.shape[:-2], *scaled)


def resized(image: Tensor, size: Sequence[int], resize_size: int | None) -> Tensor:
    """One that has the size already stays as it is."""
    if list(image.shape[-2:]) == list(size):
        return image
    image = covering(image, covering_size(size, resize_size))
    top, left = ((side - wanted) // 2 for wanted, side in zip(size, image.shape[-2:], strict=True))
    return image[..., top : top + size[0], left : left + size[1]]


class Resized(LazyInputs):
    """Images whose augmentation gives them another size. That is the model's, and they get it without one too."""

    def __init__(self, images: Tensor | LazyInputs, size: Sequence[int], resize_size: int) -> None:
        self.images = images
        self.size = size
        self.resize_size = resize_size
        self.training_size = size

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: Tensor) -> Tensor:
        return torch.stack([resized(image, self.size, self.resize_size) for image in self.to_augment(rows)])

    def to_augment(self, rows: Tensor) -> Sequence[Tensor]:
        return list(self.images[rows]) if isinstance(self.images, Tensor) else self.images.to_augment(rows)

    def identity(self) -> bytes:
        own = self.images.contiguous().numpy().tobytes() if isinstance(self.images, Tensor) else self.images.identity()
        return own + repr([*self.size, self.resize_size]).encode()
