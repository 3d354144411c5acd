"""A command replaces a file only if that is its own kind of earlier output, which the content shows."""

import csv
import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from lit_cs.errors import listed, require

IsOwn = Callable[[Path], object]


def require_replaceable(files: Mapping[Path, IsOwn], command: str) -> None:
    """Each file is absent or empty, or passes its test."""
    others = [str(path) for path, is_own in files.items() if path.exists() and not _passes(path, is_own)]
    require(
        not others,
        f"--output would overwrite {listed(others)}, which `{command}` did not write as it stands: give another "
        "--output, or move that away",
    )


def remove_own(files: Mapping[Path, IsOwn]) -> None:
    for path, is_own in files.items():
        if _passes(path, is_own):
            path.unlink()


def _passes(path: Path, is_own: IsOwn) -> bool:
    with suppress(ValueError, csv.Error):  # it is not even of our format
        return path.is_file() and (path.stat().st_size == 0 or bool(is_own(path)))
    return False


def require_outside(outputs: Iterable[Path], inputs: Iterable[object]) -> None:
    """No output is an input, or lies in a folder that is one, where it would be read as data the next time."""
    places = [path.resolve() for path in outputs]
    for source in inputs:
        if isinstance(source, str | Path):
            read = Path(source).expanduser().resolve()
            harm = "write into" if read.is_dir() else "overwrite"
            require(
                not any(place.is_relative_to(read) for place in places),
                f"--output would {harm} the input {source}: give another --output",
            )


def header_of(path: Path, separator: str = ",") -> list[str]:
    with path.open(encoding="utf-8", newline="") as file:
        return next(csv.reader(file, delimiter=separator), [])


def has_header(*first_columns: str, last: str | None = None) -> IsOwn:
    """A `last` column shows that none was added after it."""

    def is_own(path: Path) -> bool:
        header = header_of(path)
        return header[: len(first_columns)] == list(first_columns) and last in (None, header[-1])

    return is_own


def has_key(*keys: str) -> IsOwn:
    """For a JSON object with any of them."""

    def is_own(path: Path) -> bool:
        content: Any = json.loads(path.read_bytes())
        return isinstance(content, dict) and any(key in content for key in keys)

    return is_own


def contains(mark: bytes) -> IsOwn:
    return lambda path: mark in path.read_bytes()
