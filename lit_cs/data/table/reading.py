"""From a CSV, TSV, Parquet or xlsx file, or a DataFrame, to tables with clean headers."""

import codecs
import csv
import re
import unicodedata
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from lit_cs.data.table.table import Dialect, Table
from lit_cs.errors import UserError, listed, require, warn

Source: TypeAlias = str | PathLike[str] | pd.DataFrame

_PREVIEW_ROWS = 200
_SEPARATORS = "\t;,"
_DOTTED = re.compile(r"-?\d*\.\d+")
_DOTTED_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


def clean_name(name: object) -> str:
    return "" if name is None or name != name else unicodedata.normalize("NFC", str(name)).strip()


def is_typed(source: Source) -> bool:
    """Whether the source stores values exactly, as a DataFrame or Parquet does, and not as people typed them."""
    return isinstance(source, pd.DataFrame) or Path(source).suffix.lower() in (".parquet", ".pq")


def read_table(source: Source, dialect: Dialect, *, text_columns: Collection[str], expected: Sequence[str]) -> Table:
    (table,) = read_chunks(source, dialect, text_columns=text_columns, expected=expected, chunk_rows=None)
    return table


def read_chunks(
    source: Source, dialect: Dialect, *, text_columns: Collection[str], expected: Sequence[str], chunk_rows: int | None
) -> Iterator[Table]:
    """The table, whole or in chunks.

    Args:
        source: A path or a DataFrame.
        dialect: How the file is spelled.
        text_columns: Columns whose cells must stay as written, such as ids with leading zeros.
        expected: Columns by which to recognise the header under a title.
        chunk_rows: The size of a chunk. An xlsx file and a DataFrame are in memory whole, whatever this is.
    """
    if isinstance(source, pd.DataFrame):
        frame = source.set_axis(_column_names(source.columns, "the DataFrame"), axis=1).reset_index(drop=True)
        require(len(frame), "the DataFrame has no rows")
        yield from (Table(chunk, "the DataFrame", dialect) for chunk in _sliced(frame, chunk_rows))
        return
    path = Path(source).expanduser()
    require(path.is_file(), f"there is no file {path}")
    suffix = path.suffix.lower()
    require(
        suffix not in (".xls", ".ods", ".numbers", ".gz", ".zip"), f"{path}: save or unpack it as CSV, Parquet or xlsx"
    )
    if is_typed(path):
        frames = _parquet_frames(path, chunk_rows)
    elif suffix in (".xlsx", ".xlsm"):
        frames = _without_blanks(_sliced(_excel_frame(path, dialect, expected), chunk_rows), path)
    else:
        frames = _without_blanks(_text_frames(path, dialect, text_columns, expected, chunk_rows), path)
    rows = 0
    for frame in frames:
        rows += len(frame)
        if len(frame):
            yield Table(frame, str(path), dialect)
    require(rows, f"{path} has no rows under its header")


def _sliced(frame: pd.DataFrame, chunk_rows: int | None) -> Iterator[pd.DataFrame]:
    size = chunk_rows or max(1, len(frame))
    return (frame.iloc[start : start + size] for start in range(0, len(frame), size))


def unnamed(position: int) -> str:
    return f"Unnamed: {position}"  # as pandas names it, so that a file and its DataFrame agree


def _column_names(cells: Any, name: object) -> list[str]:
    names = [clean_name(cell) or unnamed(position) for position, cell in enumerate(cells)]
    repeated = [column for column, count in Counter(names).items() if count > 1]
    require(not repeated, f"{name} has several columns named {listed(repeated)}: rename them")
    return names


def _header_row(rows: list[list[str]], path: Path, dialect: Dialect, expected: Sequence[str]) -> int:
    """The first filled row after the skipped ones. If a later row looks more like the header, say so."""
    filled = [number for number, row in enumerate(rows) if number >= dialect.skip_rows and any(map(clean_name, row))]
    require(filled, f"{path} is empty" + (f" after {dialect.skip_rows} skipped rows" if dialect.skip_rows else ""))
    matches = [len(set(expected) & set(map(clean_name, row))) for row in rows]
    best = max(range(len(rows)), key=lambda number: (matches[number], number == filled[0]))
    require(
        best == filled[0],
        f"{path}: the header seems to be in row {best + 1}. To start there, give --data.skip_rows {best}",
    )
    return best


def _text_frames(
    path: Path, dialect: Dialect, text_columns: Collection[str], expected: Sequence[str], chunk_rows: int | None
) -> Iterator[pd.DataFrame]:
    try:
        encoding = "utf-8-sig" if codecs.lookup(dialect.encoding).name == "utf-8" else dialect.encoding
    except LookupError as error:
        raise UserError(f"--data.encoding: {error}") from error
    try:
        separator, rows = _preview(path, encoding, dialect, expected)
        header = _header_row(rows, path, dialect, expected)
        width = max(position for position, cell in enumerate(rows[header]) if cell.strip()) + 1
        if separator == ";" and not (dialect.decimal or dialect.thousands):
            _check_dots(rows[header + 1 :], rows[header], path, text_columns)
        # Spare columns take trailing separators, and show rows that are too long: pandas would cut or shift those.
        spare = max(len(row) for row in rows[header:]) - width + 1
        names = _column_names(rows[header][:width] + [""] * spare, path)
        read = partial(
            pd.read_csv,
            path,
            sep=separator,
            encoding=encoding,
            decimal=dialect.decimal or ".",
            skiprows=header + 1,
            names=names,
            index_col=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            keep_default_na=False,
            na_values=[""],
        )
        as_text = {name: str for name in names if name in text_columns or dialect.thousands == "."}
        for frame in _parsed(read, as_text, chunk_rows):
            frame.index += header + 2
            overlong = pd.concat([~_is_blank(frame[name]) for name in names[width:]], axis=1).any(axis=1)
            if overlong.any():
                raise _overlong_row(path, overlong.idxmax(), separator)
            yield frame.iloc[:, :width]
    except UnicodeError as error:
        raise _wrong_encoding(path, dialect) from error
    except (pd.errors.ParserError, csv.Error) as error:
        if line := re.search(r"fields in line (\d+)", str(error)):
            raise _overlong_row(path, int(line[1]), separator) from error
        raise UserError(
            f"{path} is not a well-formed CSV file; look for a quote that is never closed ({str(error).strip()})"
        ) from error


def _parsed(read: Callable[..., Any], dtype: dict[str, type[str]], chunk_rows: int | None) -> Iterator[pd.DataFrame]:
    if chunk_rows:
        with read(dtype=dtype, chunksize=chunk_rows, low_memory=False) as reader:
            yield from reader
        return
    # pandas is fastest when it types each part of a file alone, but 007 may then be text in one part and 7 in the next.
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        frame = read(dtype=dtype)
    mixed = {name: str for name in frame if frame[name].dtype == object}
    yield read(dtype=dtype | mixed) if mixed else frame


def _preview(path: Path, encoding: str, dialect: Dialect, expected: Sequence[str]) -> tuple[str, list[list[str]]]:
    """The separator, and the first rows. It is the one that shows the most expected columns, then the widest header."""
    with path.open(encoding=encoding, newline="") as file:
        lines = list(islice(file, dialect.skip_rows + _PREVIEW_ROWS))
    if any("\0" in line for line in lines):
        raise _wrong_encoding(path, dialect)
    parsed = {
        mark: list(csv.reader(lines, delimiter=mark, skipinitialspace=True))
        for mark in dialect.separator or _SEPARATORS
    }

    def evidence(mark: str) -> tuple[int, int, bool]:
        rows = [row for row in parsed[mark] if row]
        found = max((len(set(expected) & set(map(clean_name, row))) for row in rows), default=0)
        header = next((row for row in parsed[mark][dialect.skip_rows :] if row), [])
        return found, len(header), len(header) > 1 or mark == "\t"

    separator = max(parsed, key=evidence)
    if not dialect.separator and evidence(separator)[1] == 1 and "|" in "".join(lines[: dialect.skip_rows + 1]):
        raise UserError(f"{path} has no comma, semicolon or tab in its header: give --data.separator '|'")
    return separator, parsed[separator]


def _check_dots(rows: list[list[str]], header: list[str], path: Path, text_columns: Collection[str]) -> None:
    """Where semicolons are used, 1.234 often means 1234. It is safe to read only beside a number such as 0.5."""
    dotted = [
        (name, cell.strip())
        for row in rows
        for name, cell in zip(map(clean_name, header), row, strict=False)
        if name not in text_columns and _DOTTED.fullmatch(cell.strip())
    ]
    if dotted and all(_DOTTED_THOUSANDS.fullmatch(cell) for _, cell in dotted):
        raise UserError(
            f"{path}, column {dotted[0][0]!r}: the dot in {dotted[0][1]!r} may mark decimals or thousands. "
            "Give --data.decimal '.', or --data.decimal ',' --data.thousands '.'"
        )


def _wrong_encoding(path: Path, dialect: Dialect) -> UserError:
    return UserError(
        f"{path} is not {dialect.encoding} text. Save it as UTF-8, or give --data.encoding, such as cp1252, "
        "cp932 or utf-16"
    )


def _overlong_row(path: Path, row: object, separator: str) -> UserError:
    return UserError(
        f"{path}, row {row} has more cells than the header. Name every column, and put quotes around a cell that holds "
        f"{separator!r}" + (", such as a number with a decimal comma or thousands marks" if separator == "," else "")
    )


def _excel_frame(path: Path, dialect: Dialect, expected: Sequence[str]) -> pd.DataFrame:
    try:
        with warnings.catch_warnings(), pd.ExcelFile(path, engine="openpyxl") as book:
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and validation rules
            sheets = [str(name) for name in book.sheet_names]
            require(
                dialect.sheet in (None, *sheets),
                f"{path} has no sheet {dialect.sheet!r}. Its sheets are {listed(sheets)}",
            )
            cells = pd.read_excel(
                book, dialect.sheet or 0, header=None, dtype=object, keep_default_na=False, na_values=[""]
            )
    except (zipfile.BadZipFile, KeyError) as error:
        raise UserError(f"{path} is not an xlsx workbook, or it is damaged or has a password") from error
    if len(sheets) > 1 and dialect.sheet is None:
        warn(f"{path} has the sheets {listed(sheets)}; reading the first. Choose one with --data.sheet")
    header = _header_row(cells.head(dialect.skip_rows + _PREVIEW_ROWS).to_numpy().tolist(), path, dialect, expected)
    frame = cells.iloc[header + 1 :].set_axis(_column_names(cells.iloc[header], path), axis=1)
    return frame.set_axis(frame.index + 1)


def _parquet_frames(path: Path, chunk_rows: int | None) -> Iterator[pd.DataFrame]:
    try:
        with pq.ParquetFile(path) as file:
            columns, first_row = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")], 1
            for part in file.iter_batches(chunk_rows, columns=columns) if chunk_rows else [file.read(columns)]:
                frame = part.to_pandas(ignore_metadata=True, integer_object_nulls=True)
                yield frame.set_axis(_column_names(frame.columns, path), axis=1).set_axis(frame.index + first_row)
                first_row += len(frame)
    except pa.ArrowException as error:
        raise UserError(f"{path} is not a Parquet file, or it is damaged ({error})") from error


def _is_blank(cells: pd.Series) -> pd.Series:
    if pd.api.types.is_numeric_dtype(cells):
        return cells.isna()
    return cells.isna() | (cells.astype(str).str.strip() == "")


def _without_blanks(frames: Iterator[pd.DataFrame], path: Path) -> Iterator[pd.DataFrame]:
    """Leave out the rows that are empty throughout, and say how many there were."""
    skipped = 0
    for frame in frames:
        blank = frame
        for name in frame:
            blank = blank[_is_blank(blank[name])]
            if blank.empty:
                break
        skipped += len(blank)
        yield frame.drop(index=blank.index) if len(blank) else frame
    if skipped:
        warn(f"{path}: passed over {skipped:,} empty row{'s' * (skipped > 1)}")
