"""Your own images, in a folder for each class or listed in a table."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from lit_cs.data.augmentation import cuts_before_scaling, fixed_size
from lit_cs.data.base import WeightedDataModule
from lit_cs.data.copies import with_copies
from lit_cs.data.prepared import Prepared
from lit_cs.data.requirements import DataRequirements
from lit_cs.data.rows import Rows, Splits
from lit_cs.data.splitting import check_fractions
from lit_cs.description import DataDescription
from lit_cs.errors import require, warn
from lit_cs.images.checks import examined, require_readable, tones_for, warn_of_hidden
from lit_cs.images.copies import apart_from, are_among, copies_among_files
from lit_cs.images.files import Tones
from lit_cs.images.kinds import image_kind
from lit_cs.images.listing import Listing, is_split_list, of_class_folders, of_split_list
from lit_cs.images.rows import ImageFiles
from lit_cs.parts import public_class, require_part
from lit_cs.targets import Classes, Target

_USUAL_SIZE = 224


class ImageFolderDataModule(WeightedDataModule):
    """Images under `root/<class>/`, or listed in `labels`, read when a batch needs them and standardized per channel.

    Args:
        root: The folder that holds one folder for each class, or the files that `labels` lists.
        labels: A table with the columns `path`, relative to `root`, and `label`; or a .txt file with such a path and a
            class on each line.
        label_separator: For several labels, the mark between them in a cell of `label`.
        weight_column: A column of `labels` that says how much each image counts.
        group_column: A column of `labels`. The images of each group, such as one patient's, stay in one split. By
            default, a column whose levels are seen to be people.
        val_path: Images to validate on, in place of a share of the others: class folders, or a file like `labels`.
        test_path: The same, to test on.
        image_size: Held-out and new images are scaled to cover a square of this side, and cut to it. By default, in
            `fit`, a timm backbone's own; else the size that the augmentation gives, or 224.
        resize_size: Scale their shorter side to this before that cut, such as 256 for 224.
        val_fraction: The share of each class that validates. By default 0.15, or none with `folds`.
        test_fraction: The share of each class that tests.
        separator: As for TableDataModule, for `labels`. So are the next five.
        encoding: The text encoding.
        skip_rows: The number of rows above the header.
        sheet: The sheet of an xlsx file.
        decimal: The decimal mark.
        ignore_case: Whether labels that differ only in case are the same.
    """

    loads_together = True

    def __init__(
        self,
        *,
        root: str | Path,
        labels: str | Path | pd.DataFrame | None = None,
        label_separator: str | None = None,
        weight_column: str | None = None,
        group_column: str | None = None,
        val_path: str | Path | None = None,
        test_path: str | Path | None = None,
        image_size: int | None = None,
        resize_size: int | None = None,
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
        require(image_size is None or image_size > 0, f"image_size must be positive, got {image_size}")
        require(not (val_path and val_fraction), "give --data.val_path or --data.val_fraction, not both")
        require(labels is not None or not (weight_column or group_column), "weights and groups need --data.labels")
        self.root = Path(root).expanduser()
        self.test_path = Path(test_path).expanduser() if test_path else None
        self.val_path = Path(val_path).expanduser() if val_path else None
        self.image_size = image_size
        self.resize_size = resize_size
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
        several = self.label_separator or not self._fits_class_folders
        require(self.labels is not None or not several, "several labels for each image need --data.labels")
        require(self.root.is_dir(), f"{self.root} is not a folder")
        listing = self._listing(self.root if self.labels is None else self.labels)
        paths = {"val": self.val_path, "test": self.test_path}
        given = {name: self._listing(path, listing.class_names) for name, path in paths.items() if path}
        require_readable([file for one in (listing, *given.values()) for file in one.files])
        for name, held_out in given.items():
            listing = listing.take(apart_from(listing.files, held_out.files, f"--data.{name}_path"))
        if len(given) == 2 and (twice := int(are_among(given["test"].files, given["val"].files).sum())):
            warn(f"{twice:,} test images also validate, and so have chosen the epoch and calibrated the model")
        strata = self._target.strata(torch.from_numpy(listing.y))
        copies = copies_among_files(listing.files, strata, str(self.root))
        listing = listing._replace(groups=with_copies(listing.groups, copies, strata))
        val_fraction = 0.0 if self.val_path else self._val_fraction(self.val_fraction, 0.15)
        test_fraction = 0.0 if self.test_path else self.test_fraction
        unread = ImageFiles((), (3, 1, 1), Tones())
        parts = self.division.split(_rows(listing, unread), self._target, val_fraction, test_fraction)
        listings = {name: listing.take(part) for name, part in parts._asdict().items()} | given
        earlier = self.requirements.trained_on or self.requirements.starts_from
        tones = Tones.of(earlier) if earlier else tones_for(listings["train"].files)
        warn_of_hidden([file for one in listings.values() for file in one.files], tones)
        reading = self._reading(tones)
        train, val, test = (_rows(one, reading) for one in listings.values())
        return Splits(
            train=train, val=val, test=test, class_names=listing.class_names, target=self._target, **tones._asdict()
        )

    def _reading(self, tones: Tones) -> ImageFiles:
        """How the files become inputs, with no files yet."""
        side = self.image_size or _USUAL_SIZE
        size = fixed_size(self.augmentation, max(side, self.resize_size or 0))
        shape = (3, side, side) if self.image_size or not size else (3, *size)
        require(
            (self.resize_size or max(shape)) >= min(shape[1:]),
            f"--data.resize_size {self.resize_size} is under the images' size of {min(shape[1:])}",
        )
        scales = size is not None and not cuts_before_scaling(self.augmentation)
        return ImageFiles((), shape, tones, self.resize_size, size or shape[1:], augmentation_scales=scales)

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

    def _listing(self, source: str | Path | pd.DataFrame, names: list[str] | None = None) -> Listing:
        """The examined images of a folder, a list or a table. `names` are training's classes, for other images."""
        path = None if isinstance(source, pd.DataFrame) else Path(source).expanduser()
        require(path is None or path.exists(), f"there is no file or folder {path}")
        encoding = str(self.reading["encoding"])
        is_folder = path is not None and path.is_dir() and (names is not None or self.labels is None)
        if path and (is_folder or is_split_list(path, encoding)):
            require(self._fits_class_folders, f"{path} gives one class for each image: several labels take a table")
            require(
                names or not (self.weight_column or self.group_column), f"{path} has no columns for weights or groups"
            )
            listing = of_class_folders(path, names) if is_folder else of_split_list(path, self.root, encoding, names)
        else:
            listing = self._of_table(source, names)
        return listing._replace(files=examined(listing.paths, path or self.root, shared=self.is_among_processes))

    def _of_table(self, source: str | Path | pd.DataFrame, names: list[str] | None) -> Listing:
        require_part("tables", "a table of labels")
        from lit_cs.images.labels_file import read_listing

        require(
            not (names and self.group_column),
            "groups cannot be kept apart across several tables: list all images in --data.labels, which is then split",
        )
        columns = self.label_separator, self.weight_column, self.group_column
        return read_listing(source, self.root, self.reading, self._target, *columns, names)

    def test_rows(self, trained: DataDescription) -> Rows | None:
        if not self.test_path or (self._prepared and self._prepared.fingerprint == trained.fingerprint):
            return super().test_rows(trained)
        listing = self._listing(self.test_path, trained.class_names)
        require_readable(listing.files)
        warn_of_hidden(listing.files, Tones.of(trained))
        return _rows(listing, ImageFiles((), trained.input_shape, Tones.of(trained), trained.resize_size))


def _rows(listing: Listing, reading: ImageFiles) -> Rows:
    return Rows(
        replace(reading, files=listing.files),
        torch.from_numpy(listing.y),
        listing.weight,
        group=None if listing.groups is None else torch.from_numpy(listing.groups),
        keys=pd.DataFrame({"row": listing.rows, "path": listing.relative_paths()}),
    )
