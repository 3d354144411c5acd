"""Finding and reading image files."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from lit_cs.data.rows import LazyInputs
from lit_cs.description import DataDescription
from lit_cs.errors import UserError, listed, require, warn

_SUFFIXES = {".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp", ".avif"}
_LITTER = {"thumbs.db", "desktop.ini", "__macosx"}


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


def checked_levels(paths: Sequence[Path]) -> list[int]:
    """Decode every image, and name all that cannot be. Return each 16-bit image's highest level, and 0 for others."""

    def level(path: Path) -> int | str:
        try:
            with opened(path) as file:
                if not file.mode.startswith("I") and ";16" in str(file.tile[:1]):
                    warn("Pillow reads 16-bit colour images at 8 bits; only grey ones keep all their levels")
                file.draft(file.mode, (1, 1))  # a JPEG is then decoded at an eighth of its size
                file.load()
                return int(np.asarray(file).max()) if file.mode.startswith("I") else 0
        except UserError as error:
            return f"{path} ({error.__cause__})"

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        found = [one for part in pool.map(lambda part: list(map(level, part)), _batched(paths)) for one in part]
    bad = [one for one in found if isinstance(one, str)]
    require(not bad, "\n  ".join([f"cannot read {len(bad):,} of {len(paths):,} images; mend or remove them:", *bad]))
    return [int(one) for one in found]


def _batched(paths: Sequence[Path]) -> list[Sequence[Path]]:
    return [paths[start : start + 256] for start in range(0, len(paths), 256)]


def white_of(levels: Sequence[int]) -> int:
    """A 12-bit scan is saved in 16 bits, and would be nearly black. One level for all keeps their brightness apart."""
    return 2 ** max(8, max(levels).bit_length()) - 1 if any(levels) else DataDescription.white


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    try:
        with Image.open(path) as file:
            require(file.mode != "F", "it has floating-point pixels, whose range is unknown")
            yield file
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(f"cannot read the image {path} ({error}): mend or remove it") from error


def read_image(path: Path, shape: Sequence[int], white: int = DataDescription.white) -> Tensor:
    """The upright image, scaled to cover `shape` (1 or 3 channels, height, width) and cut to it, from 0 to 1."""
    channels, height, width = shape
    return read_whole_image(path, white, channels, (width, height))


def read_whole_image(path: Path, white: int, channels: int = 3, size: tuple[int, int] | None = None) -> Tensor:
    """The same, by default at its own size."""
    with opened(path) as file:
        image = ImageOps.exif_transpose(file)
        if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip at 255
            image = Image.fromarray(np.asarray(image, np.float32))
        else:
            if image.has_transparency_data:
                image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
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
    white: int

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, rows: Tensor) -> Tensor:
        return torch.stack([read_image(self.paths[row], self.shape, self.white) for row in rows.tolist()])

    def digest(self, row: int) -> bytes:
        return hashlib.sha256(self.paths[row].read_bytes()).digest()

    def identity(self) -> bytes:
        return repr([list(self.shape), *((path.name, path.stat().st_size) for path in self.paths)]).encode()
