"""The transforms of training rows, and what they do to an image's size."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from lit_cs.batch import Batch
from lit_cs.data.mixing import mixed, mixes_rows
from lit_cs.data.resizing import Resized, resized
from lit_cs.data.rows import LazyInputs, Rows
from lit_cs.errors import UserError, note, require
from lit_cs.targets import Target

# By name, since torchvision has each in two versions.
_CUTTING = {"RandomCrop", "CenterCrop"}
_SCALING = {"Resize", "RandomResize", "RandomResizedCrop", "RandomShortestSize", "ScaleJitter"}
_DONE_ALREADY = {"Normalize", "ToTensor", "PILToTensor"}


def without_preprocessing(transforms: Sequence[Any], *, standardizes: bool) -> list[Any]:
    """A usual pipeline ends in steps that every row needs, and that a model here has for itself."""
    steps = [step for transform in transforms for step in _steps(transform)]
    left_out = [_name(step) for step in steps if _name(step) in _DONE_ALREADY]
    require(
        standardizes or "Normalize" not in left_out,
        "augmentation reaches training rows alone, so leave Normalize out of it, and drop standardize=False",
    )
    if left_out:
        note(f"The augmentation leaves out {' and '.join(left_out)}: it gets tensors, and the model standardizes them")
    return [step for step in steps if _name(step) not in _DONE_ALREADY]


def _steps(transform: Any) -> Iterator[Any]:
    if _name(transform) != "Compose":
        yield transform
        return
    for inner in transform.transforms:
        yield from _steps(inner)


def _name(transform: Any) -> str:
    """Of one of torchvision's."""
    return type(transform).__name__ if type(transform).__module__.startswith("torchvision.") else ""


def cuts_before_scaling(transforms: Sequence[Any]) -> bool:
    """Then an image must reach them at the scale that validation gives it."""
    return next((_name(one) in _CUTTING for one in transforms if _name(one) in _CUTTING | _SCALING), False)


def size_after(transforms: Sequence[Any], image: Tensor) -> tuple[int, int]:
    """The height and width that the transforms give this image."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        try:
            height, width = _transformed(image, transforms).shape[-2:]
        except (TypeError, ValueError, RuntimeError) as error:
            raise UserError(
                f"the augmentation fails on a float tensor of shape {tuple(image.shape)}: {error}. Of torchvision's "
                "transforms, use those in torchvision.transforms.v2"
            ) from error
    return height, width


def fixed_size(transforms: Sequence[Any], side: int) -> tuple[int, int] | None:
    """The one size, if there is one, that they give all colour images whose shorter side is `side`."""
    wide, tall = (
        size_after(transforms, torch.full(shape, 0.5)) for shape in [(3, side, 2 * side), (3, 2 * side, side)]
    )
    return wide if wide == tall else None


def at_augmented_size(splits: dict[str, Rows], transforms: Sequence[Any]) -> dict[str, Rows]:
    """Where the transforms give the images of "train" another size, all splits get that size."""
    x = splits["train"].x
    if not transforms or (isinstance(x, LazyInputs) and (x.training_size or not x.stacks)):
        return splits
    first = _to_augment(x, torch.tensor([0]))[0]
    if first.dim() != 3 or (size := size_after(transforms, first.float())) == first.shape[1:]:
        return splits
    resize_size = max(min(first.shape[1:]), min(size)) if cuts_before_scaling(transforms) else min(size)
    return {name: replace(rows, x=Resized(rows.x, size, resize_size)) for name, rows in splits.items()}


def _to_augment(x: Tensor | LazyInputs, rows: Tensor) -> Sequence[Tensor]:
    return list(x[rows]) if isinstance(x, Tensor) else x.to_augment(rows)


def augmented_inputs(x: Tensor | LazyInputs, rows: Tensor, transforms: Sequence[Any]) -> Tensor:
    """Each row goes through the transforms alone."""
    if isinstance(x, Tensor) or x.training_size is None:
        return each_transformed(x[rows], transforms)
    return torch.stack(
        [resized(_transformed(one, transforms), x.training_size, x.resize_size) for one in x.to_augment(rows)]
    )


def each_transformed(x: Any, transforms: Sequence[Any]) -> Tensor:
    require(isinstance(x, Tensor), "augmentation takes one tensor: transform a dict's parts in your Dataset")
    rows = [_transformed(row, transforms) for row in x]
    for row in rows:
        require(
            row.shape == x.shape[1:],
            f"the augmentation turned a row of shape {tuple(x.shape[1:])} into {tuple(row.shape)}. It may change only "
            "the height and width of (channels, height, width) images, to one size for all",
        )
    return torch.stack(rows)


def _transformed(row: Tensor, transforms: Sequence[Any]) -> Tensor:
    for transform in transforms:
        row = row if mixes_rows(transform) else transform(row)
    return row.as_subclass(Tensor)


def with_rows_mixed(batch: Batch, transforms: Sequence[Any], target: type[Target], names: Sequence[str]) -> Batch:
    mixers = [transform for transform in transforms if mixes_rows(transform)]
    return mixed(batch._replace(y=target.as_vectors(batch.y, names)), mixers) if mixers else batch
