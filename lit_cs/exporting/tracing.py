"""From a torch module to an ONNX graph or a torch.export program, for any number of rows."""

import io
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from lit_cs.model.blend import Blend

if TYPE_CHECKING:
    import onnx


def as_pt2(module: nn.Module, inputs: Mapping[str, Tensor], *, any_size: bool) -> bytes:
    with _quiet():
        program = torch.export.export(module, tuple(inputs.values()), dynamic_shapes=_shapes(inputs, any_size))
        torch.export.save(program, file := io.BytesIO())
    return file.getvalue()


def as_onnx(
    module: nn.Module, inputs: Mapping[str, Tensor], outputs: list[str], blend: Blend, *, any_size: bool = False
) -> "onnx.ModelProto":
    from lit_cs.exporting import trees  # here, since ONNX is an extra

    with _quiet(), trees.as_single_nodes(blend):
        program = torch.onnx.export(
            module,
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=outputs,
            dynamic_shapes=_shapes(inputs, any_size),
            verbose=False,
        )
    assert program is not None
    trees.fill_in(program.model)
    return program.model_proto


def _shapes(inputs: Mapping[str, Tensor], any_size: bool) -> tuple[dict[int, Any], ...]:
    sides = dict.fromkeys((2, 3), torch.export.Dim.DYNAMIC) if any_size else {}
    return ({0: torch.export.Dim("batch"), **sides},) * len(inputs)


@contextmanager
def _quiet() -> Iterator[None]:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # torch's exporters warn about their own internals
        warnings.filterwarnings("ignore", ".*axis name")  # that two inputs share the batch axis
        yield
