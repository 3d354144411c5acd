"""Your own images, in a folder for each class."""

import unicodedata
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from lit_cs.batch import DataDescription
from lit_cs.data.base import WeightedDataModule
from lit_cs.data.images import ImageFiles, find_images, is_litter
from lit_cs.data.rows import Rows, Splits
from lit_cs.data.splitting import check_fractions, stratified
from lit_cs.errors import listed, require, warn


class ImageFolderDataModule(WeightedDataModule):
    """Images under `root/<class>/`, read when a batch needs them and standardized per channel.

    Args:
        root: The folder that holds one folder for each class.
        test_path: A second folder of the same layout, to test on in place of a share of `root`.
        image_size: Images are scaled to cover a square of this side, and cut to it.
        val_fraction: The share of each class that validates. By default 0.15, or none with `folds`.
        test_fraction: The share of each class that tests.
    """

    def __init__(
        self,
        *,
        root: str | Path,
        test_path: str | Path | None = None,
        image_size: int = 224,
        val_fraction: float | None = None,
        test_fraction: float = 0.2,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_fractions(val_fraction, test_fraction)
        require(image_size > 0, f"image_size must be positive, got {image_size}")
        self.root, self.test_path = Path(root).expanduser(), Path(test_path).expanduser() if test_path else None
        self.shape, self.val_fraction, self.test_fraction = (3, image_size, image_size), val_fraction, test_fraction

    def load_splits(self) -> Splits:
        by_class = _images_by_class(self.root)
        require(
            not {"train", "test"} <= set(by_class) and not {"train", "val"} <= set(by_class),
            f"{self.root} holds splits, not classes: point --data.root at its train folder, "
            "and --data.test_path at another",
        )
        names = list(by_class)
        paths, labels = _flattened(by_class, names)
        fractions = self._val_fraction(self.val_fraction, 0.15), 0.0 if self.test_path else self.test_fraction
        train, val, test = (
            self._rows(self.root, paths, labels, part) for part in stratified(labels, *fractions, self.rng())
        )
        return Splits(
            train=train, val=val, test=self._separate_test(names) if self.test_path else test, class_names=names
        )

    def test_rows(self, trained: DataDescription) -> Rows | None:
        return self._separate_test(trained.class_names) if self.test_path else super().test_rows(trained)

    def _separate_test(self, names: list[str]) -> Rows:
        assert self.test_path is not None
        by_class = _images_by_class(self.test_path)
        unknown = [name for name in by_class if name not in names]
        require(
            not unknown,
            f"{self.test_path} has the class {listed(unknown)}, which training lacks. The classes are {listed(names)}",
        )
        paths, labels = _flattened(by_class, names)
        return self._rows(self.test_path, paths, labels, np.arange(len(paths)))

    def _rows(self, root: Path, paths: list[Path], labels: np.ndarray, part: np.ndarray) -> Rows:
        chosen = [paths[row] for row in part]
        keys = pd.DataFrame({"row": part, "path": [path.relative_to(root).as_posix() for path in chosen]})
        return Rows(ImageFiles(chosen, self.shape), torch.from_numpy(labels[part]), keys=keys)


def _images_by_class(root: Path) -> dict[str, list[Path]]:
    require(root.is_dir(), f"{root} is not a folder")
    entries = sorted(path for path in root.iterdir() if not is_litter(path.name))
    # macOS spells accented names with combining marks.
    found = {unicodedata.normalize("NFC", path.name): find_images(path) for path in entries if path.is_dir()}
    require(any(found.values()), f"{root} has no images in class folders, as in {root / 'cat' / '1.jpg'}")
    if unused := [name for name, paths in found.items() if not paths] + [
        path.name for path in entries if path.is_file()
    ]:
        warn(f"{root}: passed over {listed(unused)}: a class is a folder that holds images")
    return {name: paths for name, paths in found.items() if paths}


def _flattened(by_class: dict[str, list[Path]], names: list[str]) -> tuple[list[Path], np.ndarray]:
    labels = np.repeat([names.index(name) for name in by_class], [len(paths) for paths in by_class.values()])
    return [path for paths in by_class.values() for path in paths], labels
