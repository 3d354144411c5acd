"""From a table's feature columns to a tensor of inputs."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, fields
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_cs.errors import listed, require, warn
from lit_cs.tables import cells
from lit_cs.tables.calendar import CycleColumn
from lit_cs.tables.columns import Column
from lit_cs.tables.names import Wanted
from lit_cs.tables.reading import Source, read_chunks
from lit_cs.tables.table import Dialect, Table
from lit_cs.tables.text.column import TextColumn

MAX_WIDTH = 50_000
MAX_VALUES = 2_000_000_000
_CLASSES: dict[str, type[Column]] = {"text": TextColumn, "cycles": CycleColumn}
_VALUES_PER_BLOCK = 2**19
_ROUNDED_CODE = r"\d(?:[.,]\d+)?E\+\d+"
"""What a spreadsheet makes of a long code."""


@dataclass(frozen=True, kw_only=True)
class TableEncoding:
    """All that is needed to read a new file as the training file was read."""

    columns: list[Column]
    id_column: str | None = None
    dialect: Dialect = field(default_factory=Dialect)

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "TableEncoding":
        columns = [_CLASSES.get(column["kind"], Column)(**column) for column in saved["columns"]]
        dialect = Dialect(**saved["dialect"])
        return cls(columns=columns, id_column=saved["id_column"], dialect=dialect)

    def as_dict(self) -> dict[str, Any]:
        # Not `asdict` of the whole, which would copy the target encoding of each of a column's many levels.
        columns = [{one.name: getattr(column, one.name) for one in fields(column)} for column in self.columns]
        return {"columns": columns, "id_column": self.id_column, "dialect": asdict(self.dialect)}

    @property
    def width(self) -> int:
        return sum(column.width for column in self.columns)

    @property
    def text_columns(self) -> dict[str, TextColumn]:
        return {column.name: column for column in self.columns if isinstance(column, TextColumn)}

    def text_inputs(self) -> list[tuple[int, str]]:
        """The place of each score of free text, and what it is of."""
        return [
            pair
            for column, span in self.spans()
            if isinstance(column, TextColumn)
            for pair in enumerate(column.scored, span.start)
        ]

    def derived_inputs(self) -> list[int]:
        """The places of target encodings and of the scores of text."""
        places = range(self.width)
        derived = [(column, span) for column, span in self.spans() if column.effects or column.kind == "text"]
        return [place for column, span in derived for place in places[span][column.effect_inputs]]

    def spans(self) -> list[tuple[Column, slice]]:
        """Each column, and where its inputs lie."""
        edges = pairwise(accumulate((column.width for column in self.columns), initial=0))
        return [(column, slice(*ends)) for column, ends in zip(self.columns, edges, strict=True)]

    def inputs(self, values: list[np.ndarray], order: np.ndarray | None = None) -> Tensor:
        """Assemble the columns' values, as `Column.read` gives them, with the rows in `order`."""
        order = np.arange(len(values[0])) if order is None else order
        rows = len(order)
        width = self.width
        require(
            width <= MAX_WIDTH and rows * width <= MAX_VALUES,
            f"the table would encode to {rows:,} rows of {width:,} inputs; the limits are {MAX_WIDTH:,} inputs and "
            f"{MAX_VALUES:,} values. The widest column is {max(self.columns, key=lambda column: column.width).name!r}: "
            "list columns in --data.exclude, or lower --data.max_rows",
        )
        inputs = np.empty((rows, width), dtype=np.float32)
        size = max(1024, _VALUES_PER_BLOCK // width)
        spans = self.spans()

        def write_block(start: int) -> None:
            # Transposed while it fits the cache, because a column's inputs lie far apart in memory.
            taken = order[start : start + size]
            block = np.empty((width, len(taken)), dtype=np.float32)
            for (column, span), column_values in zip(spans, values, strict=True):
                column.write(column_values.take(taken, 0), block[span])
            inputs[start : start + size] = block.T

        if rows <= size:
            write_block(0)
        else:
            with ThreadPoolExecutor(torch.get_num_threads()) as pool:
                list(pool.map(write_block, range(0, rows, size)))
        return torch.from_numpy(inputs)

    def chunks(
        self, source: Source, dialect: Dialect, chunk_rows: int, others: Sequence[str] = (), text: Sequence[str] = ()
    ) -> Iterator[Table]:
        """Another table, which must have these columns. `others` of numbers and of `text` will be read too."""
        names = [column.name for column in self.columns]
        text = [*text, self.id_column or ""]
        no_numbers = {*(column.name for column in self.columns if column.kind != "number"), *text}
        wanted = Wanted(names, [*others, *text], no_numbers, is_complete=True)
        return read_chunks(source, dialect.after(self.dialect), wanted, chunk_rows)

    def encoded(self, tables: Iterable[Table]) -> Iterator[tuple[Table, Tensor]]:
        """Each table with its inputs. One warning at the end tells what training never saw."""
        novel: dict[str, dict[str, None]] = {}
        for table in tables:
            table.require_columns([column.name for column in self.columns], "the model was trained on it")
            values = [column.read(table) for column in self.columns]
            for column, column_values in zip(self.columns, values, strict=True):
                if found := _novelties(table, column, column_values):
                    examples = novel.setdefault(column.name, {})
                    examples.update(dict.fromkeys(found[: max(0, 5 - len(examples))]))
            yield table, self.inputs(values)
        if novel:
            places = "; ".join(f"column {name!r} has {listed(examples)}" for name, examples in novel.items())
            warn(
                f"{table.name} holds values that training never saw: {places}. They count as no category, "
                "or as the median"
            )


def _novelties(table: Table, column: Column, values: np.ndarray) -> list[str]:
    found = ["(empty)"] if not column.flags_empty and column.is_empty(values).any() else []
    # Of many levels, some new ones are expected. If all are new, their spelling has changed.
    unexpected = column.effects is None or (column.effects and len(values) >= 100 and values.max() < 0)
    if column.kind == "category" and (values == -2).any():
        text = cells.text(table, column.name)
        new = text.values.iloc[np.unique(text.codes[values == -2])]
        found += (new if unexpected else new[new.str.fullmatch(_ROUNDED_CODE)]).tolist()
    return found
