"""Finding and reading image files."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from lit_cs.description import DataDescription
from lit_cs.errors import UserError, listed, require, warn

_SUFFIXES = (".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp", ".avif")
_LITTER = {"thumbs.db", "desktop.ini", "__macosx"}
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def is_litter(name: str) -> bool:
    """Whether a file manager or an archiver left this file or folder."""
    return name.startswith(".") or name.lower() in _LITTER


def find_images(folder: Path) -> list[Path]:
    return [Path(path) for path in image_paths(folder)]


def image_paths(folder: Path) -> list[str]:
    """The image files anywhere under `folder`, in order. Other files are passed over, with a warning.

    They are plain strings, since a million `Path` objects take many seconds to make and to sort.
    """
    require(folder.is_dir(), f"{folder} is not a folder")
    images = []
    others = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not is_litter(name)]
        prefix = os.path.join(parent, "")
        for name in names:
            if is_litter(name):
                continue
            if is_image_name(name):
                images.append(prefix + name)
            else:
                others.append(name)
    if others:
        warn(f"{folder}: passed over files that are not images of a known kind: {listed(sorted(others))}")
    # By their parts, so that every system draws the same split.
    return sorted(images, key=lambda path: path.replace(os.sep, "\0"))


def is_image_name(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


class Tones(NamedTuple):
    """How a model reads its images' pixels. `DataDescription` explains both."""

    white: int = DataDescription.white
    ground: int = DataDescription.ground

    @classmethod
    def of(cls, trained: DataDescription) -> "Tones":
        return cls(trained.white, trained.ground)


def on_ground(image: Image.Image, ground: int) -> Image.Image:
    return Image.alpha_composite(Image.new("RGBA", image.size, (ground, ground, ground)), image.convert("RGBA"))


@contextmanager
def opened(path: Path | str, *, may_be_float: bool = False) -> Iterator[Any]:
    try:
        # Given a path, Pillow maps a plain TIFF into memory, and scrambles one that lies on its side.
        with open(path, "rb") as raw, Image.open(raw) as file:
            require(may_be_float or file.mode != "F", "it has floating-point pixels, whose range is unknown")
            yield file
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(f"cannot read the image {path} ({error}): mend or remove it") from error


def upright(file: Image.Image) -> Image.Image:
    """The image, turned as its EXIF orientation says.

    Pillow's `exif_transpose` writes all tags again, and fails on one to which a camera gave the wrong type.
    """
    file.load()  # which turns a TIFF, and drops its tag
    turn = _TURNS.get(file.getexif().get(ExifTags.Base.Orientation, 1))
    return file.copy() if turn is None else file.transpose(turn)


def read_image(path: Path | str, shape: Sequence[int], tones: Tones, resize_size: int | None = None) -> Tensor:
    """The upright image, scaled to cover `shape` (1 or 3 channels, height, width) and cut to it, from 0 to 1.

    With a `resize_size`, its shorter side is scaled to that, so that the cut leaves out a border.
    """
    channels, height, width = shape
    border = (1 - min(height, width) / resize_size) / 2 if resize_size else 0.0
    cut = partial(ImageOps.fit, size=(width, height), method=Image.Resampling.BILINEAR, bleed=border)
    return read_whole_image(path, tones, channels, cut)


def read_whole_image(
    path: Path | str, tones: Tones, channels: int = 3, resize: Callable[[Image.Image], Image.Image] | None = None
) -> Tensor:
    """The same, by default at its own size."""
    white = tones.white
    with opened(path) as file:
        image = upright(file)
        if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip at 255
            image = Image.fromarray(np.asarray(image, np.float32))
        else:
            if image.has_transparency_data:
                image = on_ground(image, tones.ground)
            image = image.convert("RGB" if channels == 3 else "L")
            white = 255
        image = resize(image) if resize else image
        pixels = torch.from_numpy(np.array(image))
    if white > 255 and pixels.max() > white + 1:
        warn(f"some 16-bit images go past {white:,}, which is white for this model: are they scaled as in training?")
    if white == DataDescription.white and 0 < pixels.max() <= white // 16:
        warn(f"some 16-bit images use only 12 bits, and are nearly black beside this model's white of {white:,}")
    return pixels.view(image.height, image.width, -1).permute(2, 0, 1).expand(channels, -1, -1) / white


def stored_size(file: Any) -> tuple[int, int]:
    """The width and height of the pixels as they lie in the file. Of a TIFF, Pillow's `size` is the upright one."""
    if file.format == "TIFF":
        return file.tag_v2[ExifTags.Base.ImageWidth], file.tag_v2[ExifTags.Base.ImageLength]
    return file.size


def upright_size(path: Path) -> tuple[int, int]:
    with opened(path) as file:
        width, height = stored_size(file)
        lies_on_its_side = file.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    return (height, width) if lies_on_its_side else (width, height)
