"""A table's rows as the other model reads them."""

from dataclasses import asdict, replace

import pandas as pd

from lit_cs.analysis.source import table_of
from lit_cs.data import Rows, WeightedDataModule
from lit_cs.description import DataDescription
from lit_cs.errors import require
from lit_cs.tables.encoding import TableEncoding
from lit_cs.tables.module import TableDataModule
from lit_cs.tables.table import Dialect
from lit_cs.tables.text.identity import text_digests

_LAYOUT = ("separator", "encoding", "quotes", "skip_rows", "header", "all_rows", "sheet", "decimal", "thousands")


def table_rows(trained: DataDescription, tested: DataDescription, data: WeightedDataModule) -> Rows | None:
    """The test rows in the encoding of the model that was `trained` so, or None if they are not a table's."""
    if not isinstance(data, TableDataModule):
        return None
    require(trained.encoding, "that model was not trained on a table")
    encoding = TableEncoding.from_dict(trained.encoding or {})
    dialect = _dialect_for(encoding, data, tested)
    ((table, x),) = encoding.encoded([table_of(data, "test", data.tested, encoding, dialect)])
    return replace(data.tested, x=x, text_digest=text_digests(table, list(encoding.text_columns)))


def _dialect_for(theirs: TableEncoding, data: TableDataModule, tested: DataDescription) -> Dialect:
    """The file is laid out as the tested model reads it, but its cells mean to the other what they did in training."""
    now = asdict(data.dialect)
    saved = asdict(TableEncoding.from_dict(tested.encoding or {}).dialect)
    options = {name: value for name, value in now.items() if name in _LAYOUT or value not in (None, saved[name])}
    # A word for "no value" that it has never met would only stop it.
    levels = {level for column in theirs.columns for level in column.categories}
    is_word = pd.to_numeric(pd.Series(now["missing_values"], dtype=str), errors="coerce").isna()
    added = [
        value
        for value, word in zip(now["missing_values"], is_word, strict=True)
        if value not in saved["missing_values"] or (word and value not in levels)
    ]
    options["missing_values"] = (*theirs.dialect.missing_values, *added)
    return replace(theirs.dialect, **options)
