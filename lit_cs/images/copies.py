"""Image files with the same bytes."""

from collections.abc import Sequence

import numpy as np

from lit_cs.data.copies import copies_by_digest
from lit_cs.errors import note, require
from lit_cs.images.checks import Checked


def copies_among_files(files: Sequence[Checked], strata: np.ndarray, name: str) -> np.ndarray | None:
    """A group number for each file, the same for its copies; or None if there are none."""
    return copies_by_digest(_digests(files), strata, f"images of {name} are copies of an earlier file")


def are_among(files: Sequence[Checked], others: Sequence[Checked]) -> np.ndarray:
    """For each file, whether it is one of the others or a copy of one."""
    return np.isin(_digests(files), _digests(others))


def apart_from(files: Sequence[Checked], held_out: Sequence[Checked], option: str) -> np.ndarray:
    """The numbers of the training files that are not among those that `option` holds out."""
    is_held_out = are_among(files, held_out)
    require(
        is_held_out.mean() <= 0.5,
        f"{is_held_out.sum():,} of the {len(files):,} images under --data.root are under {option} too. Give "
        f"other images there, or no {option}, and a share of them is held out",
    )
    if is_held_out.any():
        note(f"Training leaves out {is_held_out.sum():,} images under --data.root that are under {option} too")
    return np.flatnonzero(~is_held_out)


def _digests(files: Sequence[Checked]) -> np.ndarray:
    return np.array([file.digest for file in files], np.int64)
