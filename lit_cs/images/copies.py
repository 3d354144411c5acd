"""Image files with the same bytes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from lit_cs._util.files import file_digest
from lit_cs.data.copies import copies_by_digest
from lit_cs.errors import note, require


def copies_among_files(paths: Sequence[Path], strata: np.ndarray, name: str) -> np.ndarray | None:
    """A group number for each file, the same for its copies; or None if there are none."""
    return copies_by_digest(_contents(paths), strata, f"images of {name} are copies of an earlier file")


def apart_from_test(paths: Sequence[Path], tested: Sequence[Path]) -> np.ndarray:
    """The numbers of the `paths` that are neither one of the `tested` files nor a copy of one."""
    contents = pd.Series(_contents([*paths, *tested]))
    is_tested = contents[: len(paths)].isin(contents[len(paths) :]).to_numpy()
    require(
        is_tested.mean() <= 0.5,
        f"{is_tested.sum():,} of the {len(paths):,} images under --data.root are under --data.test_path too. Give "
        "other images to test on, or no --data.test_path, and a share of them is held out",
    )
    if is_tested.any():
        note(f"Training leaves out {is_tested.sum():,} images under --data.root that are under --data.test_path too")
    return np.flatnonzero(~is_tested)


def _contents(paths: Sequence[Path]) -> np.ndarray:
    """A key for each file that is equal for equal files. Only those whose size recurs are read."""
    sizes = pd.Series([path.stat().st_size for path in paths])
    recurring = zip(paths, sizes.duplicated(keep=False), strict=True)
    return np.array(
        [file_digest(path) if recurs else number for number, (path, recurs) in enumerate(recurring)], object
    )
