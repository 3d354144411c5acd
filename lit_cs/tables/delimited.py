"""CSV and TSV files, with every cell as text: a column's kind is decided once, for all its chunks."""

import codecs
import csv
import io
import lzma
import re
import zipfile
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from lit_cs.errors import UserError, listed, require, warn
from lit_cs.tables.headers import PREVIEW_ROWS, clean_name, column_names, find_header
from lit_cs.tables.table import Dialect, is_blank

_SEPARATORS = "\t;,"
_BLOCK_BYTES = 2**22
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}


def delimited_frames(
    path: Path,
    dialect: Dialect,
    text_columns: Collection[str],
    expected: Sequence[str],
    chunk_rows: int,
) -> Iterator[pd.DataFrame]:
    try:
        separator, rows = _preview(path, dialect, expected)
        above, header = find_header(rows, path, dialect, expected)
        width = len(header) if dialect.header is False else max(place + 1 for place, cell in enumerate(header) if cell)
        names = column_names(header[:width])
        if separator == ";" and not (dialect.decimal or dialect.thousands):
            _check_dots(rows[above:], names, path, text_columns)
        usual = mode([len(row) for row in rows[above:] if len(row) >= width] or [width])
        frame = pd.DataFrame()
        for frame in _records(path, dialect, separator, above, width, usual, chunk_rows):
            if usual > width and (overlong := ~frame.iloc[:, width:].apply(is_blank).all(axis=1)).any():
                raise _ragged(path, overlong.idxmax(), separator, "more")
            yield frame.iloc[:, :width].set_axis(names, axis=1)
        if len(frame) and re.search("[\r\n]", str(frame.iloc[-1, -1])):  # a last cell may have swallowed the rest
            with _text(path, dialect) as file:
                if not deque(filter(str.strip, file), 1)[0].rstrip().endswith('"'):
                    raise csv.Error(f"row {frame.index[-1]}")
    except (UnicodeError, csv.Error, pa.ArrowInvalid) as error:
        if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
            raise _wrong_encoding(path, dialect) from error
        raise UserError(
            f"{path} is not a well-formed CSV file; look for a quote that is never closed ({error})"
        ) from error
    except (OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} cannot be read, or it is damaged ({error})") from error


def _records(
    path: Path,
    dialect: Dialect,
    separator: str,
    above: int,
    width: int,
    usual: int,
    chunk_rows: int,
) -> Iterator[pd.DataFrame]:
    """The data rows, by their numbers. pyarrow reads those of the `usual` length, and hands over the others."""
    odd: deque[Any] = deque()
    batches: list[pa.RecordBatch] = []
    names = [str(place) for place in range(usual)]
    done = 0
    known_to_arrow = separator if separator.isascii() else "\x1f"  # under which every row is odd

    def set_aside(row: Any) -> str:
        odd.append(row)
        return "skip"

    def mended(row: Any) -> list[str | None]:
        cells = next(csv.reader(io.StringIO(row.text, newline=""), delimiter=separator, skipinitialspace=True), [])
        if any(map(str.strip, cells[width:])) or (len(cells) < width and any(map(str.strip, cells))):
            require(
                row.text.count('"') % 2 == 0, f"{path}, row {row.number} has a quote that is never closed on its line"
            )
            raise _ragged(path, row.number, separator, "more" if cells[width:] else "fewer")
        return [cell or None for cell in (cells + [""] * usual)[:usual]]

    def numbered(last: bool) -> pd.DataFrame:
        nonlocal done
        frame = pa.Table.from_batches(batches, reader.schema).to_pandas()
        among: list[Any] = []
        while odd and (last or odd[0].number <= done + len(frame) + len(among)):
            among.append(odd.popleft())
        numbers = done + 1 + np.arange(len(frame) + len(among))
        done += len(numbers)
        frame.index = np.setdiff1d(numbers, [row.number for row in among], assume_unique=True)
        if last and among and among[-1].number == done > above and separator not in among[-1].text and width > 2:
            warn(f"{path}: passed over its last line, which has one cell: {among.pop().text[:60]!r}")
        if others := {row.number: mended(row) for row in among if row.number > above}:
            frame = pd.concat([frame, pd.DataFrame(others.values(), others, names, str)]).sort_index()
        batches.clear()
        return frame.iloc[frame.index.searchsorted(above + 1) :]

    with pa.csv.open_csv(
        _unpacked(path),
        # Only on one thread does pyarrow know a row's number.
        pa.csv.ReadOptions(column_names=names, encoding=dialect.encoding, block_size=_BLOCK_BYTES, use_threads=False),
        pa.csv.ParseOptions(
            delimiter=known_to_arrow, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=set_aside
        ),
        pa.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.large_string()), null_values=[""], strings_can_be_null=True
        ),
    ) as reader:
        for batch in reader:
            if sum(map(len, batches)) >= chunk_rows:
                yield numbered(last=False)
            batches.append(batch)
        yield numbered(last=True)


def _unpacked(path: Path) -> Any:
    if (suffix := path.suffix.lower()) == ".zip":
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if not re.search(r"(^|/)(\.|__MACOSX|$)", name)]
            require(len(names) == 1, f"{path} must hold one CSV file, but holds {listed(names) or 'none'}: unpack it")
            return archive.open(names[0])
    return lzma.open(path) if suffix == ".xz" else pa.input_stream(path, _CODECS.get(suffix))


def _text(path: Path, dialect: Dialect) -> io.TextIOWrapper:
    try:
        encoding = "utf-8-sig" if codecs.lookup(dialect.encoding).name == "utf-8" else dialect.encoding
    except LookupError as error:
        raise UserError(f"--data.encoding: {error}") from error
    return io.TextIOWrapper(_unpacked(path), encoding, newline="")


def _preview(path: Path, dialect: Dialect, expected: Sequence[str]) -> tuple[str, list[list[str]]]:
    """The separator, and the first rows. It is the one that shows the most expected columns, then the widest header."""
    with _text(path, dialect) as file:
        lines = list(islice(file, dialect.skip_rows + PREVIEW_ROWS))
    if any("\0" in line for line in lines):
        raise _wrong_encoding(path, dialect)
    parsed = {
        mark: list(csv.reader(lines, delimiter=mark, skipinitialspace=True))
        for mark in dialect.separator or _SEPARATORS
    }

    def merit(mark: str) -> tuple[int, int, bool]:
        rows = [row for row in parsed[mark] if row and dialect.header is not False]
        found = max((len(set(expected) & set(map(clean_name, row))) for row in rows), default=0)
        header = next((row for row in parsed[mark][dialect.skip_rows :] if row), [])
        return found, len(header), len(header) > 1 or mark == "\t"

    separator = max(parsed, key=merit)
    if not dialect.separator and merit(separator)[1] == 1 and "|" in "".join(lines[: dialect.skip_rows + 1]):
        raise UserError(f"{path} has no comma, semicolon or tab in its header: give --data.separator '|'")
    return separator, parsed[separator]


def _check_dots(rows: list[list[str]], names: list[str], path: Path, text_columns: Collection[str]) -> None:
    """Refuse dots that may mark either decimals or thousands.

    Where semicolons are used, 1.234 often means 1234. It is safe to read only beside a number such as 0.5.
    """
    dotted = [
        (name, cell.strip())
        for row in rows
        for name, cell in zip(names, row, strict=False)
        if name not in text_columns and re.fullmatch(r"-?\d*\.\d+", cell.strip())
    ]
    if dotted and all(re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", cell) for _, cell in dotted):
        raise UserError(
            f"{path}, column {dotted[0][0]!r}: the dot in {dotted[0][1]!r} may mark decimals or thousands. "
            "Give --data.decimal '.', or --data.decimal ',' --data.thousands '.'"
        )


def _wrong_encoding(path: Path, dialect: Dialect) -> UserError:
    return UserError(
        f"{path} is not {dialect.encoding} text. Save it as UTF-8, or give --data.encoding, such as cp1252, "
        "cp932 or utf-16"
    )


def _ragged(path: Path, row: object, separator: str, more_or_fewer: str) -> UserError:
    advice = f"Name every column, and put quotes around a cell that holds {separator!r}"
    if separator == ",":
        advice += ", such as a number with a decimal comma or thousands marks"
    if more_or_fewer == "fewer":
        advice = f"Its values may have shifted: mend or remove that line. An empty cell needs its {separator!r} too"
    return UserError(f"{path}, row {row} has {more_or_fewer} cells than the header. {advice}")
