"""A folder of images, beside a folder of their masks."""

import logging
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
from lit_cs.errors import listed, require
from lit_cs.images.checks import Checked, checked, tones_for, warn_of_hidden
from lit_cs.images.copies import apart_from, copies_among_files
from lit_cs.images.files import Tones, read_whole_image, upright_size
from lit_cs.segmentation.format import MaskFormat, Tally, read_mask
from lit_cs.segmentation.pairing import folder_of, masks_by_image, require_few_enough_pixels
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
    """`root/images` and `root/masks`, or the like, paired by their names. The images may have any sizes.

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
        folder = folder_of(root, "images")
        paths = [pair.image.relative_to(folder).as_posix() for pair in pairs]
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


def _pairs_in(root: Path) -> list[_Pair]:
    """The folder's images with their masks.

    One message names every image that has no mask, or one of another size.
    """
    masks = masks_by_image(root)
    require_few_enough_pixels([*masks, *filter(None, masks.values())])
    decoded = checked(list(masks), root)

    def paired(image: Path, one: Checked) -> _Pair | str:
        if (path := masks[image]) is None:
            return f"{image} has no mask"
        mask = read_mask(path, image)
        width, height = upright_size(image)
        if mask.values.shape != (height, width):
            return f"{image} is {width} by {height}, and its mask {mask.values.shape[1]} by {mask.values.shape[0]}"
        return _Pair(image, path, Tally.of(mask), one)

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        found = list(pool.map(paired, masks, decoded))
    faults = [one for one in found if isinstance(one, str)]
    require(
        not faults,
        "\n  ".join([f"{len(faults):,} of {len(found):,} images lack a mask of their name and size:", *faults]),
    )
    return [one for one in found if isinstance(one, _Pair)]
