"""A Dataset of (image, mask) or (image, mask, weight)."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_cs.data.items import as_input
from lit_cs.data.rows import Rows
from lit_cs.errors import require
from lit_cs.segmentation.format import MaskFile, MaskFormat, Tally
from lit_cs.segmentation.rows import MaskedImages


def masked_rows(
    datasets: Mapping[str, Any], class_names: Sequence[str] | None, ignore_value: int | None, crop_size: int | None
) -> tuple[dict[str, Rows], list[str]]:
    """Each split's rows, and the classes' names. A first pass counts the masks' pixels."""
    tallies: dict[str, list[Tally]] = {name: [] for name in datasets}
    weights: dict[str, list[float]] = {name: [] for name in datasets}
    with torch.random.fork_rng(devices=[]):  # the counts must not depend on a Dataset's random transforms
        torch.default_generator.manual_seed(0)
        for name, dataset in datasets.items():
            for row in range(len(dataset)):
                _, mask, *weight = _item(dataset, name, row)
                tallies[name].append(Tally.of(mask))
                weights[name] += map(float, weight)
    if class_names:
        mask_format = MaskFormat(values=list(range(len(class_names))), ignored=ignore_value)
    else:
        mask_format = MaskFormat.of([tally for split in tallies.values() for tally in split], ignore_value)
    rows = {}
    for name, dataset in datasets.items():
        counts = torch.stack([mask_format.counts(tally, f"{name}[{row}]") for row, tally in enumerate(tallies[name])])
        rows[name] = Rows(_Items(name, dataset, mask_format, crop_size), counts)
        if weights[name]:
            rows[name] = replace(rows[name], weight=torch.tensor(weights[name], dtype=torch.float64))
    return rows, list(class_names or mask_format.names)


class _Items(MaskedImages):
    def __init__(self, name: str, dataset: Any, mask_format: MaskFormat, crop_size: int | None) -> None:
        super().__init__(len(dataset), mask_format, crop_size)
        self.name = name
        self.dataset = dataset

    def read(self, number: int) -> tuple[Tensor, Tensor]:
        image, mask, *_ = _item(self.dataset, self.name, number)
        return image, self.format.classes(mask, f"{self.name}[{number}]")

    def identity(self) -> bytes:
        return repr((self.crop_size, self.numbers.tolist())).encode()


def _item(dataset: Any, name: str, row: int) -> tuple[Any, ...]:
    item = dataset[row]
    require(
        isinstance(item, tuple | list) and len(item) in (2, 3),
        f"{name}[{row}] must be (image, mask) or (image, mask, weight)",
    )
    image = as_input(item[0])
    require(isinstance(image, Tensor) and image.dim() == 3, f"{name}[{row}]: an image is (channels, height, width)")
    mask = np.asarray(item[1])
    mask = mask[0] if mask.ndim == 3 and len(mask) == 1 else mask
    require(
        mask.shape == image.shape[1:],
        f"{name}[{row}] has an image of {tuple(image.shape[1:])} pixels, and a mask of the shape {mask.shape}. A mask "
        "holds a class number for each pixel",
    )
    require(
        not (mask % 1).any() if mask.dtype.kind == "f" else True,
        f"{name}[{row}]: a mask holds whole numbers, so resize it by its nearest pixel",
    )
    return image.as_subclass(Tensor), MaskFile(mask.astype(np.int32)), *item[2:]
