"""Masks as people save them: from a file's values to class numbers, and back."""

import io
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from lit_cs.data.images.files import opened
from lit_cs.errors import UserError, listed, require, warn
from lit_cs.targets.pixels import IGNORED

_MOST_CLASSES = 256
_GREY = 0x010101
"""A grey level times this is its colour, as 0xRRGGBB."""
_UPRIGHT = 1


class MaskFile(NamedTuple):
    """One mask's values: numbers, positions in a `palette` of colours, or colours."""

    values: np.ndarray
    kind: Literal["number", "palette", "colour"] = "number"
    palette: tuple[int, ...] = ()
    is_jpeg: bool = False


class Tally(NamedTuple):
    """A mask's distinct values, and how many pixels have each."""

    distinct: MaskFile
    counts: np.ndarray

    @classmethod
    def of(cls, mask: MaskFile) -> "Tally":
        values, counts = np.unique(mask.values, return_counts=True)
        return cls(mask._replace(values=values), counts)


def read_mask(path: Path, image: Path) -> MaskFile:
    """Upright, as its image is read. One without an orientation of its own turns with its image."""
    with opened(image) as file:
        stored_size = file.size
        orientation = file.getexif().get(ExifTags.Base.Orientation, _UPRIGHT)
    with opened(path) as file:
        is_jpeg = file.format == "JPEG"
        file.load()
        if file.size == stored_size:
            file.getexif().setdefault(ExifTags.Base.Orientation, orientation)
        mask = ImageOps.exif_transpose(file)
    if mask.mode == "P":
        palette = _colours(np.array(mask.getpalette()).reshape(-1, 3))
        return MaskFile(np.asarray(mask), "palette", tuple(palette.tolist()))
    if mask.mode == "L" or mask.mode.startswith("I"):
        return MaskFile(np.asarray(mask), is_jpeg=is_jpeg)
    pixels = np.asarray(mask.convert("RGBA"))
    is_opaque = pixels[..., 3] >= 128
    colours = _colours(pixels[..., :3]) * is_opaque
    if not (colours.any() or is_opaque.all()):  # drawn in black on a clear layer
        return MaskFile(is_opaque * np.uint8(255))
    if (colours % _GREY).any():
        return MaskFile(colours, "colour", is_jpeg=is_jpeg)
    return MaskFile(colours // _GREY, is_jpeg=is_jpeg)


def _colours(rgb: np.ndarray) -> np.ndarray:
    return rgb.astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)


@dataclass(frozen=True, kw_only=True)
class MaskFormat:
    """How the training masks say a class. `values` has each class's number, palette position or colour."""

    kind: Literal["number", "palette", "colour"] = "number"
    values: list[int] = field(default_factory=list)
    ignored: int | None = None
    palette: list[int] = field(default_factory=list)
    blurred: bool = False
    """Black and white, with stray values along the edges, which count as the nearer of the two."""

    @classmethod
    def of(cls, tallies: Sequence[Tally], ignore_value: int | str | None) -> "MaskFormat":
        kind, palette = _kind_of([tally.distinct for tally in tallies])
        unknown = cls(kind=kind, palette=palette)
        counts: Counter[int] = Counter()
        for tally in tallies:
            for value, count in zip(unknown._in_kind(tally.distinct).tolist(), tally.counts.tolist(), strict=True):
                counts[value] += count
        is_jpeg = any(tally.distinct.is_jpeg for tally in tallies)
        if kind == "number" and ignore_value is None and _is_blurred(counts, is_jpeg=is_jpeg):
            warn("the masks have stray grey values, as JPEG leaves along edges. Each counts as the nearer of 0 and 255")
            return cls(values=[0, 255], blurred=True)
        require(
            not is_jpeg,
            "JPEG has changed these masks' values, and only black and white can be restored: save them as PNG",
        )

        ignored = _ignored_value(ignore_value, kind)
        values = sorted(value for value in counts if value != ignored and value >= 0)
        require(
            len(values) <= _MOST_CLASSES and not (kind == "colour" and _has_blended_edges(counts)),
            f"the masks have {len(values):,} values, as after smoothing their edges: save them again without it",
        )
        require(
            not (
                ignore_value is None
                and kind != "colour"
                and len(values) > 2
                and values[-1] == 255
                and values[-2] < 200
                and values[1] < 10
            ),
            f"the masks have the values {listed(values)}. If 255 marks pixels to ignore, give --data.ignore_value 255. "
            "If it is a class, give --data.ignore_value -1",
        )
        advice = ": leave out --data.ignore_value if that is a class" if ignored in counts else ""
        require(len(values) >= 2, f"the masks need two classes, and have only the value {listed(values)}{advice}")
        return cls(kind=kind, values=values, ignored=ignored, palette=palette)

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def names(self) -> list[str]:
        return [self._name(value) for value in self.values]

    def _name(self, value: int) -> str:
        return f"#{value:06x}" if self.kind == "colour" else str(value)

    def classes(self, mask: MaskFile, source: object) -> Tensor:
        """Class numbers, and IGNORED. A message calls the mask `source`."""
        values = torch.from_numpy(self._in_kind(mask).astype(np.int32))
        if self.blurred:
            return (values >= 128).short()
        known = torch.tensor(self.values, dtype=torch.int32)
        numbers = torch.bucketize(values, known).clamp_(max=len(known) - 1)
        is_ignored = (values < 0) | (values == self.ignored)
        if (unknown := values[(known[numbers] != values) & ~is_ignored]).numel():
            raise UserError(
                f"{source} has the value {self._name(int(unknown[0]))}. The classes are {listed(self.names)}"
            )
        return numbers.masked_fill_(is_ignored, IGNORED).short()

    def counts(self, tally: Tally, source: object) -> Tensor:
        classes = self.classes(tally.distinct, source).long()
        counts = torch.zeros(len(self.values), dtype=torch.long)
        return counts.index_add_(0, classes[classes >= 0], torch.from_numpy(tally.counts)[classes >= 0])

    def _in_kind(self, mask: MaskFile) -> np.ndarray:
        if mask.kind == self.kind or (self.kind == "palette" and mask.kind == "number"):
            return mask.values
        if mask.kind == "number":
            return mask.values.astype(np.int32) * _GREY
        colours = np.array(mask.palette, np.int32)[mask.values] if mask.kind == "palette" else mask.values
        if self.kind == "palette":
            return np.array(
                [self.palette.index(one) if one in self.palette else one for one in colours.ravel().tolist()]
            ).reshape(colours.shape)
        return colours if self.kind == "colour" else np.where(colours % _GREY, colours, colours // _GREY)

    def as_png(self, classes: Tensor) -> bytes:
        """A mask with the training masks' values."""
        values = np.array(self.values, np.uint8 if max(self.values) < 256 else np.int32)[classes.numpy()]
        if self.kind == "colour":
            image = Image.fromarray(_rgb(values))
        else:
            image = Image.fromarray(values if values.dtype == np.uint8 else values.astype(np.uint16))
        if self.kind == "palette":
            image.putpalette(_rgb(np.array(self.palette)).tobytes())
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = _UPRIGHT  # so that it is not turned with its image once more
        image.save(buffer := io.BytesIO(), "PNG", exif=exif)
        return buffer.getvalue()


def _rgb(colours: np.ndarray) -> np.ndarray:
    return np.stack([colours.astype(np.int32) >> shift & 255 for shift in (16, 8, 0)], -1).astype(np.uint8)


def _kind_of(masks: Sequence[MaskFile]) -> tuple[Any, list[int]]:
    """A palette's positions are the classes if every file shows each position in the same colour, its own."""
    with_palette = [mask for mask in masks if mask.kind == "palette"]
    shown = {(value, mask.palette[value]) for mask in with_palette for value in mask.values.tolist()}
    has_colours = any(mask.kind == "colour" for mask in masks)
    has_numbers = any(mask.kind == "number" and mask.values.any() for mask in masks)
    agree = len(dict(shown)) == len(shown)
    if with_palette and agree and not (has_colours or has_numbers):
        palette = [0] * (max(dict(shown)) + 1)
        for position, colour in shown:
            palette[position] = colour
        return "palette", palette
    if not has_colours and not any(colour % _GREY for _, colour in shown):
        return "number", []
    require(
        not any(mask.kind == "number" and ((mask.values > 0) & (mask.values < 32)).any() for mask in masks),
        "some masks hold colours and others class numbers: save them all in one way",
    )
    return "colour", []


def _is_blurred(counts: Counter[int], *, is_jpeg: bool) -> bool:
    """Whether the masks were black and white before a lossy format or smoothing."""
    if max(counts) > 255 or not (is_jpeg or (sum(128 <= value < 255 for value in counts) >= 16 and 255 in counts)):
        return False
    white = sum(count for value, count in counts.items() if value > 200)
    # A grey class would stand out from the values beside it, which strays do not.
    grey = max(sum(counts[value] for value in range(start, start + 9)) for start in range(40, 192))
    return white > 0 and grey < 0.2 * white


def _has_blended_edges(counts: Counter[int]) -> bool:
    total = sum(counts.values())
    rare = [count for count in counts.values() if count < 1e-5 * total or count < 4]
    return len(rare) > 16 and len(rare) > len(counts) / 2


def _ignored_value(given: int | str | None, kind: str) -> int | None:
    if isinstance(given, str):
        digits = given.removeprefix("#")
        is_colour = len(digits) == 6 and all(digit in "0123456789abcdefABCDEF" for digit in digits)
        require(
            is_colour and kind == "colour",
            "--data.ignore_value is a number or, for masks of colours, one such as '#e0e0c0'",
        )
        return int(digits, 16)
    return given * _GREY if given is not None and kind == "colour" else given
