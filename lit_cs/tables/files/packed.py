"""A text file's blocks of whole lines, whether or not it is packed."""

import codecs
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from lit_cs.errors import UserError, listed, require

LONGEST_ROW = 16_000_000
"""In characters."""
_FREE_BYTES = 32_000_000
_MOST_GROWTH = 300
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}


@dataclass(frozen=True)
class Lines:
    text: str
    first: int
    """The number of its first line."""

    @cached_property
    def count(self) -> int:
        """Each ends in LF, CR or both."""
        lone_returns = self.text.count("\r") - self.text.count("\r\n") if "\r" in self.text else 0
        return self.text.count("\n") + lone_returns

    def number_at(self, position: int) -> int:
        return self.first + Lines(self.text[:position], self.first).count


def require_modest_growth(path: Path, packed: int, unpacked: int) -> None:
    require(
        unpacked <= _FREE_BYTES + _MOST_GROWTH * packed,
        f"{path} unpacks to over {_MOST_GROWTH} times its size, which is the limit. If it is sound, save it unpacked",
    )


def blocks_of_lines(path: Path, encoding: str, characters: int) -> Iterator[Lines]:
    """The file's text, about so many `characters` at a time."""
    first = 1
    unpacked = 0
    try:
        with path.open("rb") as raw, io.TextIOWrapper(_unpacked(raw, path), _codec(encoding), newline="") as file:
            while text := file.read(characters):
                lines = Lines(text + file.readline(LONGEST_ROW), first)
                first += lines.count
                require(
                    len(lines.text) < len(text) + LONGEST_ROW,
                    f"{path}, line {first} is longer than the limit of {LONGEST_ROW:,} characters",
                )
                unpacked += len(lines.text)
                require_modest_growth(path, raw.tell(), unpacked)
                yield _without_padding(lines, path) if "\0" in lines.text else lines
    except UnicodeError as error:
        raise UserError(
            f"{path} is not {encoding} text. Save it as UTF-8, or give --data.encoding, such as cp1252, cp932 or utf-16"
        ) from error
    except (OSError, EOFError, lzma.LZMAError, zlib.error, zipfile.BadZipFile) as error:
        raise UserError(f"{path} cannot be read, or it is damaged ({error})") from error


def _codec(encoding: str) -> str:
    try:
        "".encode(encoding)  # which refuses a codec such as base64 too
    except LookupError as error:
        raise UserError(f"--data.encoding: {error}") from error
    return "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding


def _unpacked(raw: BinaryIO, path: Path) -> Any:
    suffix = path.suffix.lower()
    if suffix == ".zip":
        archive = zipfile.ZipFile(raw)
        names = [name for name in archive.namelist() if not re.search(r"(^|/)(\.|__MACOSX|$)", name)]
        require(len(names) == 1, f"{path} must hold one CSV file, but holds {listed(names) or 'none'}: unpack it")
        return archive.open(names[0])
    if suffix == ".xz":
        return lzma.open(raw)
    return pa.CompressedInputStream(raw, _CODECS[suffix]) if suffix in _CODECS else raw


def _without_padding(lines: Lines, path: Path) -> Lines:
    """Exports of fixed width fill a cell up with NUL. Before text, it is a sign of damage or of UTF-16."""
    if inside := re.search(r"\0\w", lines.text):
        raise UserError(
            f"{path}, line {lines.number_at(inside.start())} has a NUL character inside a cell. Remove it or, if the "
            "file is UTF-16, give --data.encoding utf-16"
        )
    return Lines(lines.text.replace("\0", ""), lines.first)
