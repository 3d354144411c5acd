"""Rows that a program hands over as dicts, or in Arrow's format."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import is_list_like

from lit_cs.errors import UserError, require
from lit_cs.tables.names import Wanted, column_names, distinct_names, folded_name

Records: TypeAlias = Mapping[Any, Any] | Sequence[Mapping[Any, Any]]


def records_frame(source: Records | pd.Series, needed: Sequence[str]) -> tuple[str, pd.DataFrame]:
    """The name for messages and the frame of one record, a list of them, or a dict of columns.

    Cells stay as given, so that none depends on the others.
    """
    if isinstance(source, pd.Series):
        source = source.to_dict()
    if not isinstance(source, Mapping):
        name = "the list of records"
        keys, cells = _cells_of_records(source, needed)
    elif _holds_columns(source, needed):
        name = "the dict of columns"
        keys, cells = _cells_of_columns(source)
    else:
        name = "the record"
        keys, cells = _cells_of_records([source], needed)
    names = pd.Index(distinct_names(column_names(keys), name, needed), dtype=object)
    return name, pd.DataFrame(cells, columns=names, dtype=object)


def _cells_of_records(records: Sequence[Any], needed: Sequence[str]) -> tuple[list[Any], np.ndarray]:
    require(records, "the list of records is empty")
    keys: dict[Any, Any] = {}
    for number, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise UserError(f"record {number} is a {type(record).__name__}: give a dict from column names to values")
        keys.update(record)
    wanted = Wanted(needed)
    for number, record in enumerate(records):
        # A misspelled key must not pass for an empty cell.
        if len(record) < len(keys) and (absent := [k for k in keys if k not in record and wanted.count_in([k])]):
            raise UserError(f"record {number} has no key {absent[0]!r}. If it has no such value, give None")
    cells = np.fromiter((record.get(key) for record in records for key in keys), object)
    return list(keys), cells.reshape(len(records), len(keys))


def _holds_columns(source: Mapping[Any, Any], needed: Sequence[str]) -> bool:
    """Whether the dict is one of columns. A record may hold lists too, under keys that the model does not read."""
    lists = {folded_name(key) for key, value in source.items() if _is_column(value)}
    return bool(lists) and lists >= set(map(folded_name, source)) & set(map(folded_name, needed))


def _is_column(value: Any) -> bool:
    return is_list_like(value, allow_sets=False) and not isinstance(value, Mapping)


def _cells_of_columns(source: Mapping[Any, Any]) -> tuple[list[Any], np.ndarray]:
    columns = {key: np.fromiter(values, object) for key, values in source.items() if _is_column(values)}
    lengths = sorted({len(values) for values in columns.values()})
    require(len(lengths) == 1, f"the dict's columns differ in length, from {lengths[0]:,} to {lengths[-1]:,}")
    return list(columns), np.column_stack(list(columns.values()))


def arrow_frames(batches: Iterable[pa.RecordBatch], *, first_row: int) -> Iterator[pd.DataFrame]:
    """The batches as frames, with the rows numbered through, and without an index that pandas has stored."""
    for batch in batches:
        index = [name for name in batch.schema.names if name.startswith("__index_level_")]
        frame = batch.drop_columns(index).to_pandas(ignore_metadata=True, integer_object_nulls=True, split_blocks=True)
        yield frame.set_axis(column_names(frame.columns), axis=1).set_axis(frame.index + first_row)
        first_row += len(frame)
