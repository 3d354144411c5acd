"""Checked image files as a split's inputs."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from PIL import Image, ImageOps
from torch import Tensor

from lit_cs.data.resizing import covering_size
from lit_cs.data.rows import LazyInputs
from lit_cs.images.checks import Checked
from lit_cs.images.files import Tones, read_image, read_whole_image


@dataclass(frozen=True)
class ImageFiles(LazyInputs):
    files: Sequence[Checked]
    shape: Sequence[int]
    tones: Tones
    resize_size: int | None = None
    training_size: Sequence[int] | None = None
    augmentation_scales: bool = False
    """Whether it scales images itself, and so gets every pixel. Else it gets them at validation's scale, uncut."""

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, rows: Tensor) -> Tensor:
        paths = (self.files[row].path for row in rows.tolist())
        return torch.stack([read_image(path, self.shape, self.tones, self.resize_size) for path in paths])

    def to_augment(self, rows: Tensor) -> Sequence[Tensor]:
        height, width = covering_size(self.shape[1:], self.resize_size)
        scale = partial(ImageOps.cover, size=(width, height), method=Image.Resampling.BILINEAR)
        resize = None if self.augmentation_scales else scale
        return [read_whole_image(self.files[row].path, self.tones, self.shape[0], resize) for row in rows.tolist()]

    def digest(self, row: int) -> bytes:
        return self.files[row].digest.to_bytes(8, signed=True)

    def identity(self) -> bytes:
        shape = [*self.shape, self.resize_size] if self.resize_size else list(self.shape)
        return repr([shape, *((file.path.rpartition(os.sep)[2], file.size) for file in self.files)]).encode()
