"""Masks as people save them: from a file's values to class numbers, and back."""

import io
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import torch
from PIL import ExifTags, Image
from torch import Tensor

from lit_cs.errors import UserError, listed, require, warn
from lit_cs.images.files import opened, stored_size, upright
from lit_cs.segmentation.target import IGNORED

_MOST_CLASSES = 256
_GREY = 0x010101
"""A grey level times this is its colour, as 0xRRGGBB."""
_UPRIGHT = 1
_FAINT = 40
"""JPEG's strays stay within this of black and white, and class numbers are taken to stay under it."""
_FEW_PIXELS = 10
_MAY_BE_VOID = (255, 65535)
_WRITER = "lit_cs"


class MaskFile(NamedTuple):
    """One mask's values: numbers, positions in a `palette` of colours, or colours."""

    values: np.ndarray
    kind: Literal["number", "palette", "colour"] = "number"
    palette: tuple[int, ...] = ()
    is_jpeg: bool = False


class Tally(NamedTuple):
    """A mask's distinct values, and for each its pixels: all, those on a slope, and those inside a grey area."""

    distinct: MaskFile
    counts: np.ndarray
    on_slopes: np.ndarray
    in_grey: np.ndarray

    @classmethod
    def of(cls, mask: MaskFile) -> "Tally":
        values, counts = np.unique(mask.values, return_counts=True)
        if len(values) <= 2 and not mask.is_jpeg:
            return cls(mask._replace(values=values), counts, 0 * counts, 0 * counts)
        pixels = mask.values.astype(np.int64)
        middle = pixels[1:-1, 1:-1]
        left = pixels[1:-1, :-2]
        right = pixels[1:-1, 2:]
        above = pixels[:-2, 1:-1]
        below = pixels[2:, 1:-1]
        on_slope = ((middle - left) * (right - middle) > 0) | ((middle - above) * (below - middle) > 0)
        in_grey = np.all([abs(one - 128) < 128 - _FAINT for one in (middle, left, right, above, below)], 0)
        of_each = [
            np.bincount(values.searchsorted(middle[some]), minlength=len(values)) for some in (on_slope, in_grey)
        ]
        return cls(mask._replace(values=values), counts, *of_each)


def read_mask(path: Path, image: Path) -> MaskFile:
    """The mask, upright as its image is read. One without an orientation of its own turns with its image."""
    with opened(image) as file:
        size = stored_size(file)
        orientation = file.getexif().get(ExifTags.Base.Orientation, _UPRIGHT)
    with opened(path, may_be_float=True) as file:
        require(file.format != "TIFF" or file.n_frames == 1, "it has several pages")
        is_jpeg = file.format == "JPEG"
        turns_with_image = stored_size(file) == size and ExifTags.Base.Orientation not in file.getexif()
        file.load()
        if turns_with_image:
            file.getexif()[ExifTags.Base.Orientation] = orientation
            if orientation in (2, 3, 4) or (orientation in (5, 6, 7, 8) and file.width == file.height):
                warn(
                    "some images have an EXIF orientation, and their masks are turned with them. If the masks were "
                    "drawn upright, save the images upright too"
                )
        mask = upright(file)
    if mask.mode == "F":
        return MaskFile(_whole_numbers(np.asarray(mask), path))
    if mask.mode == "P":
        palette = _colours(np.array(mask.getpalette()).reshape(-1, 3))
        return MaskFile(np.asarray(mask), "palette", tuple(palette.tolist()))
    if mask.mode == "L" or mask.mode.startswith("I"):
        return MaskFile(np.asarray(mask), is_jpeg=is_jpeg)
    pixels = np.asarray(mask.convert("RGBA"))
    is_drawn = pixels[..., 3] > pixels[..., 3].max() // 2  # a brush may be faint
    colours = _colours(pixels[..., :3]) * is_drawn
    if not is_drawn.all() and not colours[is_drawn].all():
        require(
            not colours.any(), f"{path} has black beside other colours on a clear layer: fill the layer, or recolour"
        )
        return MaskFile(is_drawn * np.uint8(255))
    if (colours % _GREY).any():
        return MaskFile(colours, "colour", is_jpeg=is_jpeg)
    return MaskFile(colours // _GREY, is_jpeg=is_jpeg)


def _whole_numbers(values: np.ndarray, path: Path) -> np.ndarray:
    """Class numbers that were saved as floating point. NaN is no class, and so is ignored."""
    values = np.where(np.isnan(values), -1, values)
    require(
        (values == values.round()).all() and abs(values).max() < 2**31,
        f"{path} has values that are no whole numbers, such as probabilities: save each pixel's class",
    )
    return values.astype(np.int32)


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
        totals = _totals(tallies, cls(kind=kind, palette=palette))
        ignored = _ignored_value(ignore_value, kind)
        if ignored is not None and ignored >= 0 and ignored not in totals.index:
            warn(f"no mask has the value {ignore_value} of --data.ignore_value, so no pixel is ignored")
        classes = totals[(totals.index != ignored) & (totals.index >= 0)]
        is_jpeg = any(tally.distinct.is_jpeg for tally in tallies)
        is_smoothed = kind != "palette" and _is_smoothed(classes)
        if kind == "number" and ignore_value is None and (is_jpeg or is_smoothed) and _was_black_and_white(classes):
            warn("the masks have stray grey values, as JPEG leaves along edges. Each counts as the nearer of 0 and 255")
            return cls(values=[0, 255], blurred=True)
        require(
            not is_jpeg,
            "JPEG has changed these masks' values, and only black and white can be restored: save them as PNG",
        )
        values = classes.index.tolist()
        require(
            len(values) <= _MOST_CLASSES and not is_smoothed,
            f"the masks have {len(values):,} values, as after smoothing their edges: save them again without it. If "
            "each is a class, save them as 0, 1, 2, ...",
        )
        last = values[-1] if values else 0
        is_last_unclear = kind != "colour" and len(values) > 2 and last in _MAY_BE_VOID and values[1] < 10
        require(
            not (ignore_value is None and is_last_unclear),
            f"the masks have the values {listed(values)}. If {last} marks pixels to ignore, give --data.ignore_value "
            f"{last}. If it is a class, give --data.ignore_value -1. If it is what other masks call 1, save them all "
            "in one way",
        )
        advice = ": leave out --data.ignore_value if that is a class" if ignored in totals.index else ""
        require(len(values) >= 2, f"the masks need two classes, and have only the value {listed(values)}{advice}")
        found = cls(kind=kind, values=values, ignored=ignored, palette=palette)
        if strays := [found._name(value) for value in classes.index[classes["all"] < _FEW_PIXELS]]:
            warn(f"the masks' class {listed(strays)} has under {_FEW_PIXELS} pixels in all: are they strays?")
        return found

    def ignoring(self, value: int | str | None) -> "MaskFormat":
        return replace(self, ignored=_ignored_value(value, self.kind))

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
            require(
                not 0 < values.max() < _FAINT,
                f"{source} has small numbers, but the other masks are black and white: save them all in one way",
            )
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
        same_meaning = mask.kind == self.kind and (mask.kind != "palette" or self._agrees_with(mask))
        if same_meaning or (self.kind == "palette" and mask.kind == "number"):
            return mask.values
        if mask.kind == "number":
            return mask.values.astype(np.int32) * _GREY
        colours = np.array(mask.palette, np.int32)[mask.values] if mask.kind == "palette" else mask.values
        if self.kind == "palette":
            distinct, place = np.unique(colours, return_inverse=True)
            positions = [self.palette.index(one) if one in self.palette else one for one in distinct.tolist()]
            return np.array(positions)[place].reshape(colours.shape)
        return colours if self.kind == "colour" else np.where(colours % _GREY, colours, colours // _GREY)

    def _agrees_with(self, mask: MaskFile) -> bool:
        """Whether the mask shows each position in the training masks' colour."""
        shown = set(np.unique(mask.values).tolist()) & {*self.values, self.ignored}
        return all(self.palette[value] == mask.palette[value] for value in shown if value < len(self.palette))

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
        exif[ExifTags.Base.Software] = _WRITER
        buffer = io.BytesIO()
        image.save(buffer, "PNG", exif=exif)
        return buffer.getvalue()


def is_predicted(path: Path) -> bool:
    """Whether `as_png` wrote this file."""
    with opened(path) as file:
        return file.getexif().get(ExifTags.Base.Software) == _WRITER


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
        not any(mask.kind == "number" and ((mask.values > 0) & (mask.values < _FAINT)).any() for mask in masks),
        "some masks hold colours and others class numbers: save them all in one way",
    )
    return "colour", []


def _totals(tallies: Sequence[Tally], unknown: MaskFormat) -> pd.DataFrame:
    """The tallies' sums, by value."""
    values = np.concatenate([unknown._in_kind(tally.distinct) for tally in tallies]).astype(np.int64)
    counts = np.concatenate([np.column_stack(tally[1:]) for tally in tallies])
    return pd.DataFrame(counts, columns=["all", "on_slopes", "in_grey"]).groupby(values).sum()


def _is_smoothed(totals: pd.DataFrame) -> bool:
    """Whether the masks' edges have been interpolated.

    A blend of two classes lies on the slope between them. So might a thin class of small numbers.
    """
    return (totals.index >= _FAINT).any() and (totals["on_slopes"] > totals["all"] / 2).any()


def _was_black_and_white(totals: pd.DataFrame) -> bool:
    white = totals["all"][totals.index > 255 - _FAINT].sum()
    return totals.index.max() <= 255 and totals["in_grey"].sum() < 0.02 * white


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
