"""An ONNX model that takes a table's own columns. torch has no strings, so nodes around its graph look those up."""

import unicodedata
from typing import Any

import numpy as np
import onnx
import pandas as pd
import torch
from onnx import TensorProto, helper
from torch import Tensor, nn

from lit_cs.errors import listed, require
from lit_cs.exporting.answers import names_of_answers
from lit_cs.exporting.encoder import Encoder
from lit_cs.exporting.operators import ML_DOMAIN, ML_VERSION
from lit_cs.exporting.program import Program
from lit_cs.exporting.tracing import as_onnx
from lit_cs.model import TrainedModel
from lit_cs.tables.cells import NO_VALUE
from lit_cs.tables.columns import Column
from lit_cs.tables.encoding import TableEncoding
from lit_cs.tables.names import clean_name
from lit_cs.tables.table import Dialect, Table

_UNSEEN = -2.0


class _FromCells(nn.Module):
    def __init__(self, encoder: Encoder, program: Program) -> None:
        super().__init__()
        self.encoder = encoder
        self.program = program

    def forward(self, cells: Tensor) -> Any:
        return self.program(*self.encoder(cells))


def input_columns(model: TrainedModel) -> list[Column]:
    """The features, and then the other columns that costs name."""
    columns = {one.name: one for one in TableEncoding.from_dict(model.description.encoding or {}).columns}
    for name in map(clean_name, model.target.costs.columns):
        kind = columns.setdefault(name, Column(name=name, kind="number")).kind
        require(
            kind == "number",
            f"the column {name!r} is both a cost and a {kind}, and one input cannot be both. Export without --columns",
        )
    return list(columns.values())


def columns_model(program: Program, outputs: list[str]) -> onnx.ModelProto:
    model = program.task.model
    columns = input_columns(model)
    names = [column.name for column in columns]
    require(
        not set(names) & set(outputs),
        f"the column {listed(set(names) & set(outputs))} has the name of an output, which ONNX does not allow. "
        "Rename it and train again, or export without --columns",
    )
    encoding = TableEncoding.from_dict(model.description.encoding or {})
    numbers = [column for column in columns if column.kind != "category"]
    categories = [column for column in columns if column.kind == "category"]
    encoder = Encoder(encoding, numbers + categories, [clean_name(name) for name in model.target.costs.columns])
    cells = torch.zeros(2, len(columns), dtype=torch.float64)
    exported = as_onnx(_FromCells(encoder, program).eval(), {"cells": cells}, outputs, model)

    # All of a graph's values share one set of names, and a column may have any.
    inner = "lit_cs/"
    while any(name.startswith(inner) for name in names):
        inner = f"_{inner}"
    exported = onnx.compose.add_prefix(exported, inner)
    graph = exported.graph
    nodes = [*_gathering(numbers, categories, encoding.dialect, inner), *graph.node]
    for name, output in zip(outputs, graph.output, strict=True):
        if name == "prediction" and (answers := names_of_answers(model.target)):
            nodes.append(_naming(output.name, name, answers))
            output.type.tensor_type.elem_type = TensorProto.STRING
        else:
            nodes.append(helper.make_node("Identity", [output.name], [name]))
        output.name = name
    inputs = [helper.make_tensor_value_info(column.name, _type_of(column), ["batch"]) for column in columns]
    whole = helper.make_graph(nodes, "lit_cs", inputs, graph.output, graph.initializer, value_info=graph.value_info)
    graph.CopyFrom(whole)
    if all(opset.domain != ML_DOMAIN for opset in exported.opset_import):
        exported.opset_import.append(helper.make_opsetid(ML_DOMAIN, ML_VERSION))
    return exported


def _naming(numbers: str, output: str, classes: list[str]) -> onnx.NodeProto:
    """From the classes' numbers to their names. A row with no answer gets an empty one."""
    lookup: dict[str, Any] = {"keys_int64s": range(len(classes)), "values_strings": classes, "default_string": ""}
    return helper.make_node("LabelEncoder", [numbers], [output], domain=ML_DOMAIN, **lookup)


def _type_of(column: Column) -> int:
    return TensorProto.STRING if column.kind == "category" else TensorProto.DOUBLE


def _gathering(numbers: list[Column], categories: list[Column], dialect: Dialect, inner: str) -> list[onnx.NodeProto]:
    """The nodes from the inputs to the Encoder's cells. Inputs of different lengths fail in them."""
    nodes: list[onnx.NodeProto] = []

    def add(operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"{inner}gathering/{len(nodes)}"
        nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    second_axis = add("Constant", value_ints=[1])
    parts = [add("Unsqueeze", column.name, second_axis) for column in numbers]
    levels = []
    for column in categories:
        found = _positions(column, dialect)
        lookup = {"keys_strings": list(found), "values_floats": list(found.values()), "default_float": _UNSEEN}
        levels.append(add("Unsqueeze", add("LabelEncoder", column.name, domain=ML_DOMAIN, **lookup), second_axis))
    if levels:
        parts.append(add("Cast", add("Concat", *levels, axis=1), to=TensorProto.DOUBLE))
    return [*nodes, helper.make_node("Concat", parts, [f"{inner}cells"], axis=1)]


def _positions(column: Column, dialect: Dialect) -> dict[str, float]:
    """ONNX matches whole strings alone. So the reader of files is asked what it makes of each likely spelling."""
    cells = ["", *dialect.missing_values, "NaN", "NaT", *NO_VALUE, *column.levels]
    spellings = list(dict.fromkeys(spelling for cell in cells for spelling in _spellings(cell)))
    positions = column.read(Table(pd.DataFrame({column.name: spellings}), "the levels", dialect))
    values = np.where(column.is_empty(positions), np.nan, positions).tolist()
    return {spelling: value for spelling, value in zip(spellings, values, strict=True) if value != _UNSEEN}


def _spellings(cell: str) -> list[str]:
    found = [cell, cell.lower(), cell.upper(), cell.title(), cell.capitalize(), unicodedata.normalize("NFD", cell)]
    if (whole := cell.removesuffix(".0")).removeprefix("-").isdigit():
        unpadded = whole.lstrip("0") or "0"
        found += [whole, unpadded, f"{unpadded}.0"]
    return found
