"""Where the recipes lie, and writing files so that a crash or a full disk never leaves half of one."""

import hashlib
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from lit_cs._util.spreadsheet import write_csv
from lit_cs.errors import UserError

_PACKAGE = Path(__file__).parents[1]
RECIPES = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def require_local(path: str | Path) -> None:
    """A `Path` would take s3://bucket for a folder named `s3:`. One letter is a drive."""
    if found := re.match(r"([a-zA-Z][a-zA-Z0-9+]+):(?:[/\\]|$)", str(path)):
        raise UserError(
            f"lit_cs cannot write to {found[1]}:// addresses: give a local path, and copy it there afterwards"
        )


@contextmanager
def replacing(path: Path, *, shared: bool = False) -> Iterator[Path]:
    """A draft to write, which takes the place of `path` if the block ends well.

    The draft lies beside the target, because a rename is atomic only within one file system. Where another
    run may be writing the same path, it is `shared`; elsewhere one name lets the next write clear up after a crash.
    """
    require_local(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    own_mark = f".{secrets.token_hex(4)}" if shared else ""
    draft = path.with_name(f".{path.name}{own_mark}.part")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(draft)):
            raise
        raise OSError(error.errno, f"could not write {path}: {error.strerror}") from error
    finally:
        draft.unlink(missing_ok=True)


def file_digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def write_whole(path: Path, content: str | bytes | memoryview) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)


def write_table(table: pd.DataFrame, path: Path) -> None:
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        write_csv(table, file)
