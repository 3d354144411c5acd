"""From a file, a folder of files or rows in memory to tables, a bounded number of rows at a time."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TypeAlias
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from lit_cs.errors import UserError, listed, require
from lit_cs.tables.files import workbooks
from lit_cs.tables.files.delimited import Delimited
from lit_cs.tables.files.packed import require_modest_growth
from lit_cs.tables.in_memory import Records, arrow_frames, records_frame
from lit_cs.tables.layout.rows import laid_out
from lit_cs.tables.names import Wanted, column_names, distinct_names
from lit_cs.tables.spelling import Spelling
from lit_cs.tables.table import Dialect, Table

Source: TypeAlias = str | PathLike[str] | pd.DataFrame | Records


def read_chunks(source: Source, dialect: Dialect, wanted: Wanted, chunk_rows: int) -> Iterator[Table]:
    """The table in chunks.

    Args:
        source: A path, a DataFrame, records, or a table that Arrow can read, such as polars'.
        dialect: The options that overrule what the file shows.
        wanted: The columns that will be read.
        chunk_rows: The most rows in a chunk. A workbook is in memory whole, whatever this is.
    """
    if isinstance(source, str | PathLike):
        path = Path(source).expanduser()
        name = str(path)
        tables = (_folder_tables if path.is_dir() else _file_tables)(path, dialect, wanted, chunk_rows)
    elif isinstance(source, pd.DataFrame):
        name = "the DataFrame"
        tables = _tables([source.reset_index(drop=True)], name, dialect, wanted, typed=True)
    elif isinstance(source, Mapping | pd.Series | list | tuple):
        name, frame = records_frame(source, wanted.needed)
        tables = _tables([frame], name, dialect, wanted, typed=True, of_records=True)
    else:
        name = "the table"
        frames = arrow_frames(_as_arrow(source).to_batches(chunk_rows), first_row=0)
        tables = _tables(frames, name, dialect, wanted, typed=True)
    rows = 0
    for table in tables:
        rows += len(table)
        for start in range(0, len(table), chunk_rows):
            yield table.take(slice(start, start + chunk_rows)) if len(table) > chunk_rows else table
    require(rows, f"{name} has no rows under its header")


def _tables(
    frames: Iterable[pd.DataFrame],
    name: str,
    dialect: Dialect,
    wanted: Wanted,
    *,
    typed: bool,
    of_records: bool = False,
    separator: str = "",
) -> Iterator[Table]:
    """One source's frames as tables, with the wanted columns under the names by which they are wanted."""
    spelling = Spelling(wanted=wanted, has_semicolons=separator == ";", source=None if of_records else name)
    names: list[str] = []
    for frame in frames:
        given = frame.columns.tolist()
        if not names:
            names = distinct_names(column_names(given), name, () if wanted.is_complete else wanted.needed)
            respelled = wanted.respelled(names)
            names = [respelled.get(one, one) for one in names]
            for found, meant in respelled.items():
                spelling.tell("names", f"names match in any case, as {found!r} does {meant!r}")
        frame = frame if names == given else frame.set_axis(names, axis=1)
        yield Table(frame, name, dialect, typed=typed, of_records=of_records, spelling=spelling)


def _as_arrow(source: object) -> pa.Table:
    advice = "give a path, a pandas or polars DataFrame, an Arrow table, a dict or a list of dicts"
    require(hasattr(source, "__arrow_c_stream__"), f"{advice}, and not a {type(source).__name__}")
    try:
        return pa.table(source)
    except pa.ArrowException as error:  # such as for a single column
        raise UserError(f"this {type(source).__name__} cannot be read as a table ({error}): {advice}") from error


def _folder_tables(folder: Path, dialect: Dialect, wanted: Wanted, chunk_rows: int) -> Iterator[Table]:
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
        for table in _file_tables(folder.joinpath(*parts), dialect, wanted, chunk_rows):
            frame = table.frame.assign(**{key: value for key, value in keys.items() if key not in table.frame})
            columns = columns or list(frame)
            differing = sorted(set(columns) ^ set(frame))
            require(not differing, f"{table.name} differs from the folder's first file in column {listed(differing)}")
            frame = frame[columns].set_axis(pd.RangeIndex(len(frame)) + rows + 1)
            rows += len(frame)
            yield replace(table, frame=frame, name=str(folder))


def _file_tables(path: Path, dialect: Dialect, wanted: Wanted, chunk_rows: int) -> Iterator[Table]:
    require(path.is_file(), f"there is no file {path}")
    suffix = path.suffix.lower()
    require(
        suffix not in (".numbers", ".7z", ".rar", ".tgz") and ".tar" not in path.suffixes[-2:],
        f"{path}: save or unpack it as CSV, Parquet or xlsx",
    )
    if suffix in (".parquet", ".pq"):
        return _tables(_parquet_frames(path, chunk_rows), str(path), dialect, wanted, typed=True)
    grid = (workbooks.Sheet if suffix in workbooks.SUFFIXES else Delimited)(path, dialect, wanted)
    frames = laid_out(grid, dialect, wanted, chunk_rows)
    return _tables(frames, str(path), dialect, wanted, typed=False, separator=grid.separator)


def _parquet_frames(path: Path, chunk_rows: int) -> Iterator[pd.DataFrame]:
    try:
        # Unbuffered, a row group is read whole, and it may be the whole file.
        with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            require_modest_growth(path, path.stat().st_size, sum(group.total_byte_size for group in groups))
            yield from arrow_frames(file.iter_batches(chunk_rows), first_row=1)
    except pa.ArrowException as error:
        raise UserError(f"{path} is not a Parquet file, or it is damaged ({error})") from error
