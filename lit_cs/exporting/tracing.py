"""From a torch module to an ONNX graph or a torch.export program, for any number of rows."""

import io
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from lit_cs.model import TrainedModel
from lit_cs.parts import missing

if TYPE_CHECKING:
    import onnx

PRODUCER = __package__
"""Every export holds this name, by which `export` knows a file that it may replace."""


def as_pt2(module: nn.Module, inputs: Mapping[str, Tensor], *, any_size: bool) -> bytes:
    with _quiet():
        program = torch.export.export(module, tuple(inputs.values()), dynamic_shapes=_shapes(inputs, any_size))
        _forget_source(program)
        torch.export.save(program, file := io.BytesIO(), extra_files={"producer": PRODUCER})
    return file.getvalue()


def as_onnx(
    module: nn.Module, inputs: Mapping[str, Tensor], outputs: list[str], model: TrainedModel, *, any_size: bool = False
) -> "onnx.ModelProto":
    from onnxscript import ir  # here, since ONNX is an extra

    blends: list[Any] = [*filter(None, [model.blend]), *(model.side.blends if model.side else ())]
    if blends and not missing("learners"):
        from lit_cs.exporting import trees

        with trees.as_single_nodes(blends):
            program = _traced(module, inputs, outputs, any_size)
        trees.fill_in(program.model)
    else:
        program = _traced(module, inputs, outputs, any_size)
    ir.passes.common.NameFixPass()(program.model)  # torch names a value after its operator, which may be `mean`
    program.model.producer_name = PRODUCER
    program.model.producer_version = None
    ir.passes.common.ClearMetadataAndDocStringPass()(program.model)  # stack traces, with this machine's paths
    return program.model_proto


def _traced(
    module: nn.Module, inputs: Mapping[str, Tensor], outputs: list[str], any_size: bool
) -> "torch.onnx.ONNXProgram":
    with _quiet():
        program = torch.onnx.export(
            module,
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=outputs,
            dynamic_shapes=_shapes(inputs, any_size),
            verbose=False,
        )
    assert program is not None
    return program


def _forget_source(program: torch.export.ExportedProgram) -> None:
    """Drop the stack traces, which hold this machine's paths."""
    for module in program.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            node.meta.pop("stack_trace", None)
            node.meta.pop("from_node", None)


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
