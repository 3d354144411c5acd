"""export: a model that runs without lit_cs, and a JSON file that says how to feed and read it."""

import argparse
import importlib.util
import json
import logging
import warnings
from pathlib import Path
from typing import Any

import torch
from jsonargparse import ArgumentParser
from torch import Tensor, nn

from lit_cs._util.files import replacing, write_whole
from lit_cs.cli.arguments import add_checkpoint_options
from lit_cs.description import DataDescription
from lit_cs.errors import listed, require
from lit_cs.tasks import WeightedTask

_DECISIONS: dict[str, tuple[Any, str]] = {
    "costs": (dict[Any, dict[Any, float | str]] | None, "Costs to decide by, in place of the saved ones."),
    "class_priors": (dict[Any, float] | None, "The classes' real shares."),
    "required_recall": (dict[Any, float] | None, "A class and the recall that it must reach."),
    "required_precision": (dict[Any, float] | None, "The same, for precision."),
    "confidence": (float, "The chance with which a required recall must hold on new rows."),
}


class _Exported(nn.Module):
    """Standardization, the network and the decision rule."""

    def __init__(self, task: WeightedTask) -> None:
        super().__init__()
        self.task = task

    def forward(self, x: Tensor, costs: Tensor | None = None) -> Tensor | tuple[Tensor, ...]:
        outputs = tuple(self.task.model.predictions(self.task.model.target.score(self.task, x), costs).values())
        return outputs if len(outputs) > 1 else outputs[0]


def run(args: list[str]) -> None:
    parser = ArgumentParser(prog="lit-cs export", description=__doc__)
    parser.add_argument("--ckpt_path", type=str, required=True, help="The checkpoint.")
    parser.add_argument("--output", type=str, default="model.onnx", help="A .onnx file, or .pt2 for torch.export.")
    for name, (kind, summary) in _DECISIONS.items():
        parser.add_argument(f"--model.{name}", type=kind, default=argparse.SUPPRESS, help=summary)
    add_checkpoint_options(parser)
    options = parser.parse_args(args[1:])
    output = Path(options.output).expanduser()
    require(output.suffix in (".onnx", ".pt2"), f"--output must end in .onnx or .pt2: {output}")
    require(
        output.suffix == ".pt2" or importlib.util.find_spec("onnxscript"),
        "ONNX export needs the extra: pip install '.[onnx]'",
    )
    overrides = dict(options.get("model", {}).items())
    task = WeightedTask.load_from_checkpoint(
        options.ckpt_path, allow_modules=options.allow_modules, **overrides
    ).float()
    manual = output.with_suffix(".json")
    require(
        not manual.exists() or b'"input_shape"' in manual.read_bytes(),
        f"{manual} would be overwritten: choose another --output",
    )
    export(task, output, manual)
    print(f"Wrote {output} and {manual}")


def export(task: WeightedTask, output: Path, manual: Path) -> None:
    data = task.description
    assert data is not None
    require(data.inputs != "parts", "export takes a model of one input tensor, and this one takes a dict or tuple")
    text = [column["name"] for column in (data.encoding or {}).get("columns", ()) if column["kind"] == "text"]
    require(
        not text,
        f"this model reads {listed(text)} as free text, which an export cannot do. Predict with lit_cs.load or "
        "`predict`, or train without --data.text",
    )
    module, cost_columns = _Exported(task).eval(), list(task.model.target.costs.columns)
    # Where sizes vary, an example of the crops' size would be taken for the only one that needs no padding.
    shape = [data.input_shape[0], 101, 135] if data.any_size else data.input_shape
    inputs = {"x": torch.zeros(2, *shape)} | ({"costs": torch.zeros(2, len(cost_columns))} if cost_columns else {})
    example = tuple(inputs.values())
    sides = dict.fromkeys((2, 3), torch.export.Dim.DYNAMIC) if data.any_size else {}
    dynamic = ({0: torch.export.Dim("batch"), **sides},) * len(inputs)
    names = list(task.model.predictions(task.model.target.score(task, inputs["x"]), inputs.get("costs")))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with replacing(output, shared=True) as draft, warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # torch's exporters warn about their own internals
        warnings.filterwarnings("ignore", ".*axis name")  # that two inputs share the batch axis
        if output.suffix == ".onnx":
            program = torch.onnx.export(
                module, example, input_names=list(inputs), output_names=names, dynamic_shapes=dynamic, verbose=False
            )
            assert program is not None
            draft.write_bytes(program.model_proto.SerializeToString())
        else:
            with draft.open("wb") as file:
                torch.export.save(torch.export.export(module, example, dynamic_shapes=dynamic), file)
    labels = {"classes": data.class_names} if data.class_names else {"targets": data.target_names}
    columns = {"columns": data.encoding["columns"]} if data.encoding else {}
    columns |= {"cost_columns": cost_columns} if cost_columns else {}
    columns |= {"white": data.white} if data.white != DataDescription.white else {}
    write_whole(
        manual,
        json.dumps(
            {"input_shape": data.input_shape, "outputs": names, **labels, **columns}, indent=2, ensure_ascii=False
        )
        + "\n",
    )
