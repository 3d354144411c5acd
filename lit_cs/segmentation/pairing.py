"""Finding a folder's images, and the mask of each."""

import re
import unicodedata
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import product, takewhile
from pathlib import Path

from PIL import Image

from lit_cs.errors import listed, note, require, warn
from lit_cs.images.files import find_images

MOST_PIXELS = 8192 * 8192
"""A whole image is held as floats, with a class for each pixel."""
_FOLDERS = {
    "images": r"images?|imgs?|jpegimages",
    "masks": r"masks?|labels?|annotations?|gt|ground[_ ]?truths?|segmentation(?:s|class)?",
}


def folder_of(root: Path, content: str) -> Path:
    """The subfolder that holds the "images" or the "masks", under that name or another usual one."""
    if (root / content).is_dir():
        return root / content
    folders = sorted(path for path in root.iterdir() if path.is_dir()) if root.is_dir() else []
    found = [path for path in folders if re.fullmatch(_FOLDERS[content], path.name.lower())]
    require(found, f"{root} must hold the folders images and masks")
    require(
        len(found) == 1, f"any of {listed(path.name for path in found)} in {root} may hold the {content}: name it so"
    )
    return found[0]


def by_stem(folder: Path) -> dict[str, Path]:
    """The image files under `folder`, by their relative paths without the suffix."""
    found: dict[str, Path] = {}
    for path in find_images(folder):
        stem = unicodedata.normalize("NFC", path.relative_to(folder).with_suffix("").as_posix())
        require(stem not in found, f"{found.get(stem)} and {path} have the same name but for the suffix: keep one")
        found[stem] = path
    require(found, f"there are no images in {folder}")
    return found


def masks_by_image(root: Path) -> dict[Path, Path | None]:
    """Each image's mask. It has the image's name, but for a word that all masks or all images have, such as _mask."""
    images = by_stem(folder_of(root, "images"))
    masks = by_stem(folder_of(root, "masks"))
    if not images.keys() & masks.keys():
        readings = [(one, other) for one in _shortened(images) for other in _shortened(masks)]
        images, masks = max(readings, key=lambda pair: len(pair[0].keys() & pair[1].keys()))
        if shared := sorted(images.keys() & masks.keys()):
            note(f"{root}: masks are paired as {masks[shared[0]].name} is with {images[shared[0]].name}")
    if spare := [masks[stem].name for stem in masks if stem not in images]:
        warn(f"{root}: passed over masks that have no image of their name: {listed(spare)}")
    return {image: masks.get(stem) for stem, image in images.items()}


def _shortened(files: Mapping[str, Path]) -> list[dict[str, Path]]:
    """The files as they are, and without the words that start or end all their names."""
    names = [stem.rpartition("/")[2] for stem in files]
    start = re.sub(r"\d.*", "", _common_start(names))
    end = _common_start([name[::-1] for name in names])[::-1]
    found = []
    for prefix, suffix in product(dict.fromkeys(["", start]), dict.fromkeys(["", *_ends(end)])):
        parts = ((*stem.rpartition("/"), path) for stem, path in files.items())
        found.append(
            {f"{folder}/{name.removeprefix(prefix).removesuffix(suffix)}": path for folder, _, name, path in parts}
        )
    return found


def _common_start(names: list[str]) -> str:
    return "".join(
        letters[0] for letters in takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))
    )


def _ends(words: str) -> list[str]:
    """Of `0_left_mask`, both `_left_mask` and `_mask`; and of `0mask`, `mask`."""
    return [words[mark.start() :] for mark in re.finditer(r"[-_. ]|[^\W\d_]+$", words)]


def require_few_enough_pixels(paths: Iterable[Path]) -> None:
    """It reads their headers alone. A file that cannot be read is named later, with the others."""
    for path in paths:
        width, height = 0, 0
        unreadable = suppress(OSError, ValueError, SyntaxError, Image.DecompressionBombError)
        with unreadable, warnings.catch_warnings(action="ignore"), Image.open(path) as file:
            width, height = file.size
        require(
            width * height <= MOST_PIXELS,
            f"{path} is {width:,} by {height:,}, and the limit for masks is {MOST_PIXELS:,} pixels: cut it into parts",
        )
