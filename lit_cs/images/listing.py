"""Images' paths with their targets: from class folders, or from a list with a path and a class on each line."""

import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from lit_cs.errors import UserError, listed, require, warn
from lit_cs.images.checks import Checked
from lit_cs.images.files import image_paths, is_image_name, is_litter


class Listing(NamedTuple):
    root: Path
    """The folder that holds the files. Each path starts with it."""
    paths: list[str]
    y: np.ndarray
    class_names: list[str]
    rows: np.ndarray
    """The images' numbers in the table, or in the folder."""
    weight: Tensor | None = None
    groups: np.ndarray | None = None
    files: Sequence[Checked] = ()
    """Once they are checked."""

    def take(self, rows: np.ndarray) -> "Listing":
        numbers = rows.tolist()
        return self._replace(
            paths=[self.paths[row] for row in numbers],
            y=self.y[rows],
            rows=self.rows[rows],
            weight=None if self.weight is None else self.weight[rows],
            groups=None if self.groups is None else self.groups[rows],
            files=[self.files[row] for row in numbers] if self.files else (),
        )

    def relative_paths(self) -> list[str]:
        prefix = os.path.join(self.root, "")
        return [path.removeprefix(prefix).replace(os.sep, "/") for path in self.paths]


def of_class_folders(root: Path, names: Sequence[str] | None) -> Listing:
    """`names` are the training images' classes, if these are other images."""
    require(root.is_dir(), f"{root} is not a folder")
    entries = sorted((path for path in root.iterdir() if not is_litter(path.name)), key=lambda path: path.name)
    # macOS spells accented names with combining marks.
    found = {unicodedata.normalize("NFC", path.name): image_paths(path) for path in entries if path.is_dir()}
    require(
        any(found.values()),
        f"{root} has no images in class folders, as in {root / 'cat' / '1.jpg'}. Else list them in a file, for "
        "--data.labels, --data.val_path or --data.test_path",
    )
    unused = [name for name, paths in found.items() if not paths] + [path.name for path in entries if path.is_file()]
    if unused:
        warn(f"{root}: passed over {listed(unused)}: a class is a folder that holds images")
    by_class = {name: paths for name, paths in found.items() if paths}
    require(
        names or "train" not in by_class or not {"val", "test"} & set(by_class),
        f"{root} holds splits, not classes: point --data.root at its train folder, and --data.val_path or "
        "--data.test_path at the others",
    )
    names = list(names or by_class)
    y = np.repeat(_numbers_of(list(by_class), names, root), [len(paths) for paths in by_class.values()])
    return Listing(root, [path for paths in by_class.values() for path in paths], y, names, np.arange(len(y)))


def is_split_list(source: object, encoding: str) -> bool:
    """Whether a file starts with an image's path and a class, as ImageNet-LT's lists do. A table has a header."""
    if not (isinstance(source, str | Path) and Path(source).suffix.lower() in (".txt", ".lst", ".list")):
        return False
    first = next((line for line in _lines(Path(source).expanduser(), encoding) if line.strip()), "")
    return _path_and_class(first) is not None


def of_split_list(source: Path, root: Path, encoding: str, names: Sequence[str] | None) -> Listing:
    root = Path(os.path.abspath(root))
    prefix = os.path.join(root, "")
    rows = []
    paths = []
    labels = []
    for row, line in enumerate(_lines(source, encoding), 1):
        if not line.strip():
            continue
        if (found := _path_and_class(line)) is None:
            raise UserError(f"{source}, line {row}: {line[:80]!r} is not an image's path, a space and a class")
        path = os.path.normpath(os.path.join(prefix, found[0].replace("\\", "/")))
        if not path.startswith(prefix):
            raise UserError(f"{source}, line {row}: {found[0]!r} lies outside {root}, which is --data.root")
        rows.append(row)
        paths.append(path)
        labels.append(found[1])
    if (twice := pd.Index(paths).duplicated()).any():
        raise UserError(f"{source}, line {rows[twice.argmax()]}: {paths[twice.argmax()]} is listed twice")
    distinct = sorted(set(labels))
    names = list(names or (sorted(distinct, key=int) if all(map(str.isdecimal, distinct)) else distinct))
    return Listing(root, paths, _numbers_of(labels, names, source), names, np.array(rows))


def _lines(source: Path, encoding: str) -> list[str]:
    try:
        return source.read_text(encoding).removeprefix("\N{BYTE ORDER MARK}").splitlines()
    except (UnicodeError, LookupError) as error:
        raise UserError(f"{source} is not {encoding} text: give its --data.encoding ({error})") from error


def _path_and_class(line: str) -> list[str] | None:
    words = line.strip().rsplit(maxsplit=1)
    return words if len(words) == 2 and is_image_name(words[0]) else None


def _numbers_of(labels: Sequence[str], names: Sequence[str], source: Path) -> np.ndarray:
    numbers = pd.Index(names).get_indexer(labels).astype(np.int64)
    unknown = dict.fromkeys(labels[row] for row in np.flatnonzero(numbers < 0).tolist())
    require(
        not unknown, f"{source} has the class {listed(unknown)}, which training lacks. The classes are {listed(names)}"
    )
    return numbers
