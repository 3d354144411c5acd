"""Finding and reading image files."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from lit_cs._util.files import file_digest
from lit_cs.data.rows import LazyInputs
from lit_cs.description import DataDescription
from lit_cs.errors import UserError, listed, note, require, warn

_SUFFIXES = {".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp", ".avif"}
_LITTER = {"thumbs.db", "desktop.ini", "__macosx"}
_NEARLY_OPAQUE = 6
_GROUNDS = {255: "white", 0: "black", 128: "grey"}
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
    """The image files anywhere under `folder`, in order. Other files are passed over, with a warning."""
    require(folder.is_dir(), f"{folder} is not a folder")
    files = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not is_litter(name)]
        files += [Path(parent, name) for name in names if not is_litter(name)]
    if others := sorted(path.name for path in files if path.suffix.lower() not in _SUFFIXES):
        warn(f"{folder}: passed over files that are not images of a known kind: {listed(others)}")
    # Windows would order the paths themselves without regard to case, and so draw another split.
    return sorted((path for path in files if path.suffix.lower() in _SUFFIXES), key=lambda path: path.parts)


class Checked(NamedTuple):
    path: Path
    level: int = 0
    """A 16-bit image's highest."""
    fault: str = ""
    hidden_on: tuple[int, ...] = ()
    """The grounds on which its transparency leaves next to nothing to see."""


class Tones(NamedTuple):
    """How a model reads its images' pixels. `DataDescription` explains both."""

    white: int = DataDescription.white
    ground: int = DataDescription.ground

    @classmethod
    def of(cls, trained: DataDescription) -> "Tones":
        return cls(trained.white, trained.ground)

    @classmethod
    def chosen_for(cls, images: Sequence[Checked]) -> "Tones":
        """The tones that suit these images.

        A 12-bit scan is saved in 16 bits, and would be nearly black. One white for all keeps their levels apart.
        """
        highest = max((one.level for one in images), default=0)
        white = 2 ** max(8, highest.bit_length()) - 1 if highest else DataDescription.white
        ground = min(_GROUNDS, key=lambda ground: sum(ground in one.hidden_on for one in images))
        if ground != DataDescription.ground:
            note(f"What is transparent is read as {_GROUNDS[ground]}, since white would erase some of the images")
        return cls(white, ground)

    def warn_of_hidden(self, images: Sequence[Checked]) -> None:
        if hidden := [one.path for one in images if self.ground in one.hidden_on]:
            warn(
                f"transparency erases or veils {len(hidden):,} of {len(images):,} images, such as {hidden[0]}, since "
                f"this model reads what is transparent as {_GROUNDS[self.ground]}. If the alpha channel is a fourth "
                "band, such as infrared, save three bands as RGB, or give all four to a DatasetModule"
            )


def checked(paths: Sequence[Path], masks: Sequence[Path] = ()) -> list[Checked]:
    """Decode every file, and name all that cannot be. Return what was found of `paths`."""
    files = [*paths, *masks]
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        found = [one for part in pool.map(lambda part: list(map(_checked, part)), _batched(files)) for one in part]
    bad = [one.fault for one in found if one.fault]
    require(not bad, "\n  ".join([f"cannot read {len(bad):,} of {len(files):,} images; mend or remove them:", *bad]))
    return found[: len(paths)]


def _checked(path: Path) -> Checked:
    try:
        with opened(path) as file:
            if not file.mode.startswith("I") and ";16" in str(file.tile[:1]):
                warn("Pillow reads 16-bit colour images at 8 bits; only grey ones keep all their levels")
            file.draft(file.mode, (1, 1))  # a JPEG is then decoded at an eighth of its size
            image = upright(file)
            if image.mode.startswith("I"):
                return Checked(path, level=int(np.asarray(image).max()))
            return Checked(path, hidden_on=_hiding_grounds(image) if image.has_transparency_data else ())
    except UserError as error:
        return Checked(path, fault=f"{path} ({error.__cause__})")


def _on_ground(image: Image.Image, ground: int) -> Image.Image:
    return Image.alpha_composite(Image.new("RGBA", image.size, (ground, ground, ground)), image.convert("RGBA"))


def _hiding_grounds(image: Image.Image) -> tuple[int, ...]:
    """Any ground veils an image whose alpha is a picture of its own, and no outline."""
    image = image.convert("RGBA")
    alpha = np.array(image.getchannel("A").histogram())
    if alpha[-1] == alpha.sum():
        return ()
    is_a_band = alpha[1:-_NEARLY_OPAQUE].sum() > 0.9 * alpha.sum() and np.count_nonzero(alpha) > 1
    if is_a_band and _contrast(image.convert("RGB")):
        return tuple(_GROUNDS)
    return tuple(ground for ground in _GROUNDS if _contrast(_on_ground(image, ground)) < 0.1 * _contrast(image))


def _contrast(image: Image.Image) -> int:
    return int(np.ptp(image.getextrema(), axis=1).max())


def _batched(paths: Sequence[Path]) -> list[Sequence[Path]]:
    return [paths[start : start + 256] for start in range(0, len(paths), 256)]


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    try:
        with Image.open(path) as file:
            require(file.mode != "F", "it has floating-point pixels, whose range is unknown")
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


def read_image(path: Path, shape: Sequence[int], tones: Tones) -> Tensor:
    """The upright image, scaled to cover `shape` (1 or 3 channels, height, width) and cut to it, from 0 to 1."""
    channels, height, width = shape
    return read_whole_image(path, tones, channels, (width, height))


def read_whole_image(path: Path, tones: Tones, channels: int = 3, size: tuple[int, int] | None = None) -> Tensor:
    """The same, by default at its own size."""
    white = tones.white
    with opened(path) as file:
        image = upright(file)
        if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip at 255
            image = Image.fromarray(np.asarray(image, np.float32))
        else:
            if image.has_transparency_data:
                image = _on_ground(image, tones.ground)
            image = image.convert("RGB" if channels == 3 else "L")
            white = 255
        image = ImageOps.fit(image, size, Image.Resampling.BILINEAR) if size else image
        pixels = torch.from_numpy(np.array(image))
    if white > 255 and pixels.max() > white + 1:
        warn(f"some 16-bit images go past {white:,}, which is white for this model: are they scaled as in training?")
    if white == DataDescription.white and 0 < pixels.max() <= white // 16:
        warn(f"some 16-bit images use only 12 bits, and are nearly black beside this model's white of {white:,}")
    return pixels.view(image.height, image.width, -1).permute(2, 0, 1).expand(channels, -1, -1) / white


def upright_size(path: Path) -> tuple[int, int]:
    with opened(path) as file:
        width, height = file.size
        lies_on_its_side = file.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    return (height, width) if lies_on_its_side else (width, height)


@dataclass(frozen=True)
class ImageFiles(LazyInputs):
    paths: Sequence[Path]
    shape: Sequence[int]
    tones: Tones

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, rows: Tensor) -> Tensor:
        return torch.stack([read_image(self.paths[row], self.shape, self.tones) for row in rows.tolist()])

    def digest(self, row: int) -> bytes:
        return file_digest(self.paths[row])

    def identity(self) -> bytes:
        return repr([list(self.shape), *((path.name, path.stat().st_size) for path in self.paths)]).encode()
