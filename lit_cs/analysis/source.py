"""Reading a split's rows from their table again, for columns that the model was not given."""

from collections.abc import Sequence

import numpy as np

from lit_cs.data import Rows
from lit_cs.errors import require, without_notes
from lit_cs.tables.encoding import TableEncoding
from lit_cs.tables.module import TableDataModule
from lit_cs.tables.sampling import CHUNK_ROWS, joined
from lit_cs.tables.table import Dialect, Table


def table_of(
    data: TableDataModule,
    split: str,
    rows: Rows,
    encoding: TableEncoding,
    dialect: Dialect,
    also_text: Sequence[str] = (),
) -> Table:
    """The cells of these rows in their order, read as for a model of this encoding."""
    separate = data.test_path if split == "test" else data.val_path
    source = data.path if separate is None else separate
    numbers = rows.keys_of(np.arange(len(rows)))["row"]
    with without_notes():
        chunks = encoding.chunks(source, dialect, CHUNK_ROWS, text=also_text)
        parts = [chunk.take(np.flatnonzero(chunk.frame.index.isin(numbers))) for chunk in chunks]
    table = joined([part for part in parts if len(part)] or parts)
    table.spelling.source = None
    places = table.frame.index.get_indexer(numbers)
    require((places >= 0).all(), f"{table.name} has changed while it was being read")
    return table.take(places)
