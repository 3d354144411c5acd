"""A folder of images, beside a folder of their masks."""

import logging
import unicodedata
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor

from lit_cs.data.base import WeightedDataModule
from lit_cs.data.rows import Rows, Splits
from lit_cs.data.splitting import check_fractions
from lit_cs.description import DataDescription
from lit_cs.errors import listed, require, warn
from lit_cs.images.checks import Checked, checked, tones_for, warn_of_hidden
from lit_cs.images.copies import apart_from, copies_among_files
from lit_cs.images.files import Tones, find_images, read_whole_image, upright_size
from lit_cs.segmentation.format import MaskFormat, Tally, read_mask
from lit_cs.segmentation.rows import MaskedImages
from lit_cs.segmentation.target import Pixels

log = logging.getLogger(__name__)

_PIXELS_KEPT_IN_MEMORY = 2**24


class _Pair(NamedTuple):
    image: Path
    mask: Path
    tally: Tally
    checked: Checked


class SegmentationDataModule(WeightedDataModule):
    """`root/images` and `root/masks`, paired by their names without the suffix. The images may have any sizes.

    Args:
        root: The folder that holds those two.
        ignore_value: The masks' value for pixels that count nowhere, such as 255, or a colour such as '#e0e0c0'.
        crop_size: The side of the squares that training cuts from the images.
        test_path: A second such folder, to test on in place of a share of `root`.
        val_fraction: The share of the images that validates. By default 0.15.
        test_fraction: The share of the images that tests.
    """

    def __init__(
        self,
        *,
        root: str | Path,
        ignore_value: int | str | None = None,
        crop_size: int = 64,
        test_path: str | Path | None = None,
        val_fraction: float | None = None,
        test_fraction: float = 0.2,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_fractions(val_fraction, test_fraction)
        self.root = Path(root).expanduser()
        self.ignore_value = ignore_value
        self.crop_size = crop_size
        self.test_path = Path(test_path).expanduser() if test_path else None
        self.val_fraction = 0.15 if val_fraction is None else val_fraction
        self.test_fraction = 0.0 if test_path else test_fraction

    def load_splits(self) -> Splits:
        require(not self.folds, "masks are not cross-fitted: give --data.folds 0")
        pairs = _pairs_in(self.root)
        tested = _pairs_in(self.test_path) if self.test_path else []
        if tested:
            apart = apart_from([pair.checked for pair in pairs], [pair.checked for pair in tested], "--data.test_path")
            pairs = [pairs[number] for number in apart]
        mask_format = MaskFormat.of([pair.tally for pair in pairs], self.ignore_value)
        log.info("The masks' classes are %s", listed(mask_format.names))
        earlier = self.requirements.trained_on or self.requirements.starts_from
        tones = Tones.of(earlier) if earlier else tones_for([pair.checked for pair in pairs])
        rows = self._rows(self.root, pairs, mask_format, tones)
        copies = copies_among_files([pair.checked for pair in pairs], Pixels.strata(rows.y), str(self.root))
        parts = self.division.split(rows.grouped_by(copies), Pixels, self.val_fraction, self.test_fraction)
        train, val, test = map(rows.take, parts)
        if self.test_path:
            test = self._rows(self.test_path, tested, mask_format, tones)
        return Splits(train=train, val=val, test=test, class_names=mask_format.names, target=Pixels, **tones._asdict())

    def test_rows(self, trained: DataDescription) -> Rows | None:
        if not self.test_path or (self._prepared and self._prepared.fingerprint == trained.fingerprint):
            return super().test_rows(trained)
        mask_format = MaskFormat(**trained.summary["masks"])
        if mask_format.ignored is None:
            mask_format = mask_format.ignoring(self.ignore_value)
        return self._rows(self.test_path, _pairs_in(self.test_path), mask_format, Tones.of(trained))

    def _rows(self, root: Path, pairs: Sequence[_Pair], mask_format: MaskFormat, tones: Tones) -> Rows:
        warn_of_hidden([pair.checked for pair in pairs], tones)
        counts = torch.stack([mask_format.counts(pair.tally, pair.mask) for pair in pairs])
        paths = [pair.image.relative_to(root / "images").as_posix() for pair in pairs]
        keys = pd.DataFrame({"row": range(len(pairs)), "path": paths})
        return Rows(_Files(pairs, mask_format, self.crop_size, tones), counts, keys=keys)


class _Files(MaskedImages):
    def __init__(self, pairs: Sequence[_Pair], mask_format: MaskFormat, crop_size: int, tones: Tones) -> None:
        super().__init__(len(pairs), mask_format, crop_size)
        self.paths = [(pair.image, pair.mask) for pair in pairs]
        self.digests = [pair.checked.digest for pair in pairs]
        self.tones = tones
        is_small = sum(int(pair.tally.counts.sum()) for pair in pairs) <= _PIXELS_KEPT_IN_MEMORY
        self._decoded: dict[int, tuple[Tensor, Tensor]] | None = {} if is_small else None

    def read(self, number: int) -> tuple[Tensor, Tensor]:
        if self._decoded is not None and number in self._decoded:
            return self._decoded[number]
        image, mask = self.paths[number]
        pair = read_whole_image(image, self.tones), self.format.classes(read_mask(mask, image), mask)
        if self._decoded is not None:
            self._decoded[number] = pair
        return pair

    def identity(self) -> bytes:
        images = [self.paths[number][0] for number in self.numbers.tolist()]
        return repr([self.crop_size, *((path.name, path.stat().st_size) for path in images)]).encode()

    def digest(self, row: int) -> bytes:
        return self.digests[int(self.numbers[row])].to_bytes(8, signed=True)


def by_stem(folder: Path) -> dict[str, Path]:
    """The image files under `folder`, by their relative paths without the suffix."""
    found: dict[str, Path] = {}
    for path in find_images(folder):
        stem = unicodedata.normalize("NFC", path.relative_to(folder).with_suffix("").as_posix())
        require(stem not in found, f"{found.get(stem)} and {path} have the same name but for the suffix: keep one")
        found[stem] = path
    require(found, f"there are no images in {folder}")
    return found


def _pairs_in(root: Path) -> list[_Pair]:
    """The folder's images with their masks.

    One message names every image that has no mask, or one of another size.
    """
    require((root / "images").is_dir() and (root / "masks").is_dir(), f"{root} must hold the folders images and masks")
    images = by_stem(root / "images")
    masks = by_stem(root / "masks")
    if spare := [masks[stem].name for stem in masks if stem not in images]:
        warn(f"{root}: passed over masks that have no image of their name: {listed(spare)}")
    decoded = checked([*images.values(), *(masks[stem] for stem in images if stem in masks)], root)

    def paired(stem: str, one: Checked) -> _Pair | str:
        image = images[stem]
        if stem not in masks:
            return f"{image} has no mask"
        mask = read_mask(masks[stem], image)
        width, height = upright_size(image)
        if mask.values.shape != (height, width):
            return f"{image} is {width} by {height}, and its mask {mask.values.shape[1]} by {mask.values.shape[0]}"
        return _Pair(image, masks[stem], Tally.of(mask), one)

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        found = list(pool.map(paired, images, decoded))
    faults = [one for one in found if isinstance(one, str)]
    require(
        not faults,
        "\n  ".join([f"{len(faults):,} of {len(found):,} images lack a mask of their name and size:", *faults]),
    )
    return [one for one in found if isinstance(one, _Pair)]
