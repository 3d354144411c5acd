"""Your own images, in a folder for each class or listed in a table."""

import os
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from lit_cs.data.base import WeightedDataModule
from lit_cs.data.copies import with_copies
from lit_cs.data.prepared import Prepared
from lit_cs.data.requirements import DataRequirements
from lit_cs.data.rows import Rows, Splits
from lit_cs.data.splitting import check_fractions
from lit_cs.description import DataDescription
from lit_cs.errors import listed, require, warn
from lit_cs.images.copies import apart_from_test, copies_among_files
from lit_cs.images.files import ImageFiles, Tones, checked, find_images, is_litter
from lit_cs.images.kinds import image_kind
from lit_cs.images.listing import Listing
from lit_cs.parts import public_class, require_part
from lit_cs.targets import Classes, Target


class ImageFolderDataModule(WeightedDataModule):
    """Images under `root/<class>/`, or listed in `labels`, read when a batch needs them and standardized per channel.

    Args:
        root: The folder that holds one folder for each class, or the files that `labels` lists.
        labels: A table with the columns `path`, relative to `root`, and `label`.
        label_separator: For several labels, the mark between them in a cell of `label`.
        weight_column: A column of `labels` that says how much each image counts.
        group_column: A column of `labels`. The images of each group, such as one patient's, stay in one split. By
            default, a column whose levels are seen to be people.
        test_path: A second folder, with one folder for each class, to test on in place of a share of `root`.
        image_size: Images are scaled to cover a square of this side, and cut to it. By default 224 or, in `fit`, a
            timm backbone's own.
        val_fraction: The share of each class that validates. By default 0.15, or none with `folds`.
        test_fraction: The share of each class that tests.
        separator: As for TableDataModule, for `labels`. So are the next five.
        encoding: The text encoding.
        skip_rows: The number of rows above the header.
        sheet: The sheet of an xlsx file.
        decimal: The decimal mark.
        ignore_case: Whether labels that differ only in case are the same.
    """

    def __init__(
        self,
        *,
        root: str | Path,
        labels: str | Path | pd.DataFrame | None = None,
        label_separator: str | None = None,
        weight_column: str | None = None,
        group_column: str | None = None,
        test_path: str | Path | None = None,
        image_size: int | None = None,
        val_fraction: float | None = None,
        test_fraction: float = 0.2,
        separator: str | None = None,
        encoding: str = "utf-8",
        skip_rows: int = 0,
        sheet: str | None = None,
        decimal: str | None = None,
        ignore_case: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_fractions(val_fraction, test_fraction)
        size = 224 if image_size is None else image_size
        require(size > 0, f"image_size must be positive, got {size}")
        require(labels is not None or not (weight_column or group_column), "weights and groups need --data.labels")
        self.root = Path(root).expanduser()
        self.test_path = Path(test_path).expanduser() if test_path else None
        self.shape = (3, size, size)
        self.val_fraction = val_fraction
        self.test_fraction = test_fraction
        self.labels = labels
        self.weight_column = weight_column
        self.group_column = group_column
        self.label_separator = label_separator
        self.reading = {
            "separator": separator,
            "encoding": encoding,
            "skip_rows": skip_rows,
            "sheet": sheet,
            "decimal": decimal,
            "ignore_case": ignore_case,
        }

    def _suits(self, loaded: Prepared, requirements: DataRequirements) -> bool:
        tones = Tones(loaded.splits.white, loaded.splits.ground)
        return (requirements.trained_on is None or Tones.of(requirements.trained_on) == tones) and super()._suits(
            loaded, requirements
        )

    def load_splits(self) -> Splits:
        listing = self._listing()
        tested = self._test_listing(listing.class_names) if self.test_path else None
        images = {one.path: one for one in checked([*listing.paths, *(tested.paths if tested else ())])}
        if tested:
            listing = listing.take(apart_from_test(listing.paths, tested.paths))
        strata = self._target.strata(torch.from_numpy(listing.y))
        copies = copies_among_files(listing.paths, strata, str(self.root))
        listing = listing._replace(groups=with_copies(listing.groups, copies, strata))

        fractions = self._val_fraction(self.val_fraction, 0.15), 0.0 if tested else self.test_fraction
        parts = self.division.split(self._rows(self.root, listing, Tones()), self._target, *fractions)
        earlier = self.requirements.trained_on or self.requirements.starts_from
        tones = Tones.of(earlier) if earlier else Tones.chosen_for([images[listing.paths[row]] for row in parts.train])
        tones.warn_of_hidden(list(images.values()))
        train, val, test = (self._rows(self.root, listing.take(part), tones) for part in parts)
        if tested and self.test_path:
            test = self._rows(self.test_path, tested, tones)
        return Splits(
            train=train, val=val, test=test, class_names=listing.class_names, target=self._target, **tones._asdict()
        )

    @property
    def _target(self) -> type[Target]:
        wanted = self.requirements.target
        if wanted and image_kind(wanted):
            return wanted
        return public_class("lit_cs.targets.Labels") if self.label_separator else Classes

    @property
    def _fits_class_folders(self) -> bool:
        kind = image_kind(self._target)
        return kind is not None and kind.fits_class_folders

    def _listing(self) -> Listing:
        several = self.label_separator or not self._fits_class_folders
        require(self.labels is not None or not several, "several labels for each image need --data.labels")
        require(self.root.is_dir(), f"{self.root} is not a folder")
        if self.labels is not None:
            require_part("tables", "--data.labels")
            from lit_cs.images.labels_file import read_listing

            return read_listing(
                self.labels,
                self.root,
                self.reading,
                self._target,
                self.label_separator,
                self.weight_column,
                self.group_column,
            )
        by_class = _images_by_class(self.root)
        require(
            not {"train", "test"} <= set(by_class) and not {"train", "val"} <= set(by_class),
            f"{self.root} holds splits, not classes: point --data.root at its train folder, "
            "and --data.test_path at another",
        )
        return _flattened(by_class, list(by_class))

    def test_rows(self, trained: DataDescription) -> Rows | None:
        if not self.test_path or (self._prepared and self._prepared.fingerprint == trained.fingerprint):
            return super().test_rows(trained)
        listing = self._test_listing(trained.class_names)
        Tones.of(trained).warn_of_hidden(checked(listing.paths))
        return self._rows(self.test_path, listing, Tones.of(trained))

    def _test_listing(self, names: list[str]) -> Listing:
        assert self.test_path is not None
        require(self._fits_class_folders, "--data.test_path takes class folders, which cannot give several labels")
        by_class = _images_by_class(self.test_path)
        unknown = [name for name in by_class if name not in names]
        require(
            not unknown,
            f"{self.test_path} has the class {listed(unknown)}, which training lacks. The classes are {listed(names)}",
        )
        return _flattened(by_class, names)

    def _rows(self, root: Path, listing: Listing, tones: Tones) -> Rows:
        names = [Path(os.path.relpath(path, root)).as_posix() for path in listing.paths]
        return Rows(
            ImageFiles(listing.paths, self.shape, tones),
            torch.from_numpy(listing.y),
            listing.weight,
            group=None if listing.groups is None else torch.from_numpy(listing.groups),
            keys=pd.DataFrame({"row": listing.rows, "path": names}),
        )


def _images_by_class(root: Path) -> dict[str, list[Path]]:
    require(root.is_dir(), f"{root} is not a folder")
    entries = sorted((path for path in root.iterdir() if not is_litter(path.name)), key=lambda path: path.name)
    # macOS spells accented names with combining marks.
    found = {unicodedata.normalize("NFC", path.name): find_images(path) for path in entries if path.is_dir()}
    require(
        any(found.values()),
        f"{root} has no images in class folders, as in {root / 'cat' / '1.jpg'}. Else give --data.labels",
    )
    if unused := [name for name, paths in found.items() if not paths] + [
        path.name for path in entries if path.is_file()
    ]:
        warn(f"{root}: passed over {listed(unused)}: a class is a folder that holds images")
    return {name: paths for name, paths in found.items() if paths}


def _flattened(by_class: dict[str, list[Path]], names: list[str]) -> Listing:
    labels = np.repeat([names.index(name) for name in by_class], [len(paths) for paths in by_class.values()])
    return Listing([path for paths in by_class.values() for path in paths], labels, names, np.arange(len(labels)))
