"""Finding and reading image files."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from lit_cs.data.rows import LazyInputs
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
    return sorted(path for path in files if path.suffix.lower() in _SUFFIXES)


def read_image(path: Path, shape: Sequence[int]) -> Tensor:
    """The upright image, scaled to cover `shape` (1 or 3 channels, height, width) and cut to it, from 0 to 1."""
    channels, height, width = shape
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
            require(image.mode != "F", "it has floating-point pixels, whose range is unknown")
            if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip at 255
                image = Image.fromarray((np.asarray(image) // 257).clip(0, 255).astype(np.uint8))
            if image.has_transparency_data:
                image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
            image = ImageOps.fit(
                image.convert("RGB" if channels == 3 else "L"), (width, height), Image.Resampling.BILINEAR
            )
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(f"cannot read the image {path} ({error}): mend or remove it") from error
    return torch.from_numpy(np.array(image)).view(height, width, channels).permute(2, 0, 1) / 255


class ImageFiles(LazyInputs):
    def __init__(self, paths: Sequence[Path], shape: Sequence[int]) -> None:
        self.paths, self.shape = paths, shape

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, rows: Tensor) -> Tensor:
        return torch.stack([read_image(self.paths[row], self.shape) for row in rows.tolist()])

    def identity(self) -> bytes:
        return repr([list(self.shape), *((path.name, path.stat().st_size) for path in self.paths)]).encode()
