"""torchvision's MixUp and CutMix, for weighted rows."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torchvision.transforms import v2

from lit_cs.batch import Batch
from lit_cs.errors import require


def mixes_rows(transform: Any) -> bool:
    """Whether it is MixUp or CutMix, or holds one, as RandomChoice may."""
    return any(True for _ in _mixers(transform))


def mixed(batch: Batch, transforms: Sequence[Any]) -> Batch:
    """A row that is a share s of row i and the rest of row j gets the loss s w_i l(y_i) + (1 - s) w_j l(y_j).

    That is the mixed weight times the loss of a y in which each row counts by its share of that weight.
    `batch.y` holds vectors, such as one-hot classes.
    """
    transforms = copy.deepcopy(transforms)
    for mixer in (mixer for transform in transforms for mixer in _mixers(transform)):
        mixer.num_classes = None  # the labels below have one more column
        require(batch.x.dim() == 4 or isinstance(mixer, v2.MixUp), "CutMix needs images: for other rows, use MixUp")
    images = batch.x if batch.x.dim() == 4 else batch.x.reshape(len(batch.x), 1, 1, -1)
    weight = batch.weight[:, None]
    labels = torch.cat([weight, weight * batch.y], 1)
    for transform in transforms:
        images, labels = transform(images.float(), labels)
    weight = labels[:, :1]
    y = torch.where(weight > 0, labels[:, 1:] / weight, batch.y.to(labels))
    require(images.numel() == batch.x.numel(), "augmentation must keep a row's shape")
    return Batch(images.reshape(batch.x.shape), y, weight[:, 0], batch.index)


def _mixers(transform: Any) -> Iterator[Any]:
    if isinstance(transform, v2.MixUp | v2.CutMix):
        yield transform
    for inner in getattr(transform, "transforms", ()):
        yield from _mixers(inner)
