"""From a file, a folder of files or rows in memory to tables, a bounded number of rows at a time."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TypeAlias
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from lit_cs.errors import UserError, listed, require, warn
from lit_cs.tables.delimited import delimited_frames
from lit_cs.tables.headers import column_names, distinct_names
from lit_cs.tables.in_memory import Records, arrow_frames, records_table
from lit_cs.tables.table import Dialect, Table, is_blank
from lit_cs.tables.workbooks import sheet_frame

Source: TypeAlias = str | PathLike[str] | pd.DataFrame | Records


def read_chunks(
    source: Source,
    dialect: Dialect,
    *,
    text_columns: Collection[str],
    expected: Sequence[str],
    chunk_rows: int,
    may_repeat: bool = False,
) -> Iterator[Table]:
    """The table in chunks.

    Args:
        source: A path, a DataFrame, records, or a table that Arrow can read, such as polars'.
        dialect: How the file is spelled.
        text_columns: Columns that hold no numbers, whatever they look like.
        expected: Columns by which to recognise the header under a title.
        chunk_rows: The most rows in a chunk. An xlsx file is in memory whole, whatever this is.
        may_repeat: Whether several columns may have one of the `expected` names.
    """
    unique = () if may_repeat else expected
    if isinstance(source, str | PathLike):
        path = Path(source).expanduser()
        name = str(path)
        read = partial(
            _file_tables, dialect=dialect, text_columns=text_columns, expected=expected, unique=unique, size=chunk_rows
        )
        tables = _folder_tables(path, read) if path.is_dir() else read(path)
    elif isinstance(source, pd.DataFrame):
        name = "the DataFrame"
        frame = source.reset_index(drop=True)
        tables = iter([Table(_named(frame, name, unique), name, dialect, typed=True)])
    elif isinstance(source, Mapping | pd.Series | list | tuple):
        table = records_table(source, dialect, expected)
        name = table.name
        tables = iter([table])
    else:
        name = "the table"
        frames = arrow_frames(_as_arrow(source).to_batches(chunk_rows), first_row=0)
        tables = (Table(_named(frame, name, unique), name, dialect, typed=True) for frame in frames)
    rows = 0
    for table in tables:
        rows += len(table)
        for start in range(0, len(table), chunk_rows):
            yield table.take(slice(start, start + chunk_rows)) if len(table) > chunk_rows else table
    require(rows, f"{name} has no rows under its header")


def _as_arrow(source: object) -> pa.Table:
    advice = "give a path, a pandas or polars DataFrame, an Arrow table, a dict or a list of dicts"
    require(hasattr(source, "__arrow_c_stream__"), f"{advice}, and not a {type(source).__name__}")
    try:
        return pa.table(source)
    except pa.ArrowException as error:  # such as for a single column
        raise UserError(f"this {type(source).__name__} cannot be read as a table ({error}): {advice}") from error


def _named(frame: pd.DataFrame, name: str, unique: Collection[str]) -> pd.DataFrame:
    given = frame.columns.tolist()
    names = distinct_names(column_names(given), name, unique)
    return frame if names == given else frame.set_axis(names, axis=1)


def _folder_tables(folder: Path, read: Callable[[Path], Iterator[Table]]) -> Iterator[Table]:
    """All files as one table, whose rows are numbered through. A subfolder such as year=2024 gives a column."""
    found = sorted(path.relative_to(folder).parts for path in folder.rglob("*") if path.is_file())
    files = [parts for parts in found if not any(part.startswith(("_", ".")) and "=" not in part for part in parts)]
    kinds = sorted({Path(parts[-1]).suffix.lower() for parts in files})
    require(len(kinds) == 1, f"the folder {folder} must hold tables of one kind, but holds {listed(kinds) or 'none'}")
    rows = 0
    columns = None
    for parts in files:
        pairs = [map(unquote, part.split("=", 1)) for part in parts[:-1] if "=" in part]
        keys = {key: None if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in pairs}
        for table in read(folder.joinpath(*parts)):
            frame = table.frame.assign(**{key: value for key, value in keys.items() if key not in table.frame})
            columns = columns or list(frame)
            differing = sorted(set(columns) ^ set(frame))
            require(not differing, f"{table.name} differs from the folder's first file in column {listed(differing)}")
            frame = frame[columns].set_axis(pd.RangeIndex(len(frame)) + rows + 1)
            rows += len(frame)
            yield Table(frame, str(folder), table.dialect, typed=table.typed)


def _file_tables(
    path: Path,
    dialect: Dialect,
    text_columns: Collection[str],
    expected: Sequence[str],
    unique: Collection[str],
    size: int,
) -> Iterator[Table]:
    require(path.is_file(), f"there is no file {path}")
    suffix = path.suffix.lower()
    skipped = 0
    require(
        suffix not in (".xls", ".ods", ".numbers", ".7z", ".rar", ".tgz") and ".tar" not in path.suffixes[-2:],
        f"{path}: save or unpack it as CSV, Parquet or xlsx",
    )
    typed = suffix in (".parquet", ".pq")
    if typed:
        frames = _parquet_frames(path, size)
    elif suffix in (".xlsx", ".xlsm"):
        frames = iter([sheet_frame(path, dialect, expected)])
    else:
        frames = delimited_frames(path, dialect, text_columns, expected, size)
    names: list[str] = []
    for frame in frames:
        names = names or distinct_names(frame.columns, path, unique)
        frame.columns = names
        if typed:
            yield Table(frame, str(path), dialect, typed=True)
            continue
        blank = _blank_rows(frame)
        skipped += len(blank)
        yield Table(frame.drop(index=blank) if len(blank) else frame, str(path), dialect)
    if skipped:
        warn(f"{path}: passed over {skipped:,} empty {'rows' if skipped > 1 else 'row'}")


def _blank_rows(frame: pd.DataFrame) -> pd.Index:
    """The index of the rows whose cells are all blank. The first column usually shows that there are none."""
    for name in frame:
        blank = is_blank(frame[name])
        if not blank.any():
            return frame.index[:0]
        frame = frame[blank]
    return frame.index


def _parquet_frames(path: Path, chunk_rows: int) -> Iterator[pd.DataFrame]:
    try:
        # Unbuffered, a row group is read whole, and it may be the whole file.
        with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            yield from arrow_frames(file.iter_batches(chunk_rows), first_row=1)
    except pa.ArrowException as error:
        raise UserError(f"{path} is not a Parquet file, or it is damaged ({error})") from error
