"""What the checks found in a folder's files, kept beside torch's downloads. It holds numbers, and no names."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lit_cs._util.files import replacing

Findings = dict[int, list[Any]]
"""Each file's numbers, by the first of them, which is its stamp."""
_VERSION = 1
"""Raise it when the checks change."""


def read(source: Path) -> Findings:
    try:
        return {row[0]: row for row in np.load(_file_for(source)).tolist()}
    except (OSError, ValueError, EOFError):
        return {}


def write(source: Path, findings: Sequence[Sequence[int]]) -> None:
    """Where that cannot be done, the next start checks the files again."""
    with suppress(OSError), replacing(_file_for(source), shared=True) as draft, draft.open("wb") as file:
        np.save(file, np.array(findings, np.int64))


def _file_for(source: Path) -> Path:
    name = hashlib.sha256(os.fsencode(source.resolve())).hexdigest()[:32]
    return Path(torch.hub.get_dir()).parent / "lit_cs" / f"image-checks-{_VERSION}-{name}.npy"
