"""From a new table to a trained model's inputs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from lit_cs.data.inputs import Chunk, Inputs, rows_per_chunk
from lit_cs.description import DataDescription
from lit_cs.errors import warn
from lit_cs.model import TrainedModel
from lit_cs.tables import labels
from lit_cs.tables.cost_columns import known_amounts, policy_in
from lit_cs.tables.encoding import TableEncoding
from lit_cs.tables.names import clean_name
from lit_cs.tables.reading import Source
from lit_cs.tables.table import CellError, Table

_TABLE_ROWS_PER_CHUNK = 8192


class TableReader:
    """The `InputReader` of a model that was trained on a table."""

    def __init__(self, trained: DataDescription) -> None:
        self.encoding = TableEncoding.from_dict(trained.encoding or {})

    def inputs(self, source: Any, *, cells: bool, policy: bool = False, **reading: Any) -> Inputs:
        return _Table(source, self.encoding, cells, policy, reading)


@dataclass
class _Table(Inputs):
    source: Source
    encoding: TableEncoding
    with_cells: bool
    with_policy: bool
    reading: dict[str, Any]

    def chunks(self, model: TrainedModel) -> Iterator[Chunk]:
        encoding = self.encoding
        reading = dict(self.reading)
        id_column = reading.pop("id_column", encoding.id_column)
        dialect = replace(encoding.dialect, **reading)
        size = rows_per_chunk(model, _TABLE_ROWS_PER_CHUNK)
        names = [column.name for column in encoding.columns]
        weight_column = model.description.profile.get("weight_column")
        costs = model.target.costs
        others = [clean_name(name) for name in (*costs.columns, costs.layout.policy, weight_column)]
        tables = encoding.chunks(self.source, dialect, size, others, [id_column or ""])
        for number, (table, x) in enumerate(encoding.encoded(tables)):
            ids = labels.ids(table, id_column) if id_column and id_column in table.frame else None
            if ids is None and id_column and not number:
                warn(f"{table.name} has no column {id_column!r}, so the predictions have no ids")
            amounts = known_amounts(table, costs.columns)
            cells = table.frame[names] if self.with_cells else None
            weight = _weights(table, weight_column)
            policy = _policy(table, model) if self.with_policy else None
            yield Chunk(x, ids, amounts, cells, table.frame.index.to_numpy(), weight, policy)


def _policy(table: Table, model: TrainedModel) -> Tensor | None:
    column = model.target.costs.layout.policy
    return policy_in(table, column, model.target.decisions.answers(model.description.class_names)) if column else None


def _weights(table: Table, column: str | None) -> Tensor | None:
    if column is None or column not in table.frame:
        return None
    try:
        return torch.tensor(labels.row_weights(table, column))
    except CellError:  # predictions do not need it, so it may be blank or hold anything
        return None
