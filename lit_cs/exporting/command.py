"""export: a model that runs without lit_cs, and a JSON file that says how to feed and read it."""

import argparse
import importlib.util
import json
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentParser

from lit_cs._util.files import replacing, write_whole
from lit_cs._util.outputs import contains, has_key, require_replaceable
from lit_cs.cli.arguments import add_checkpoint_options
from lit_cs.cli.lightning import quiet_and_fast
from lit_cs.cli.repeated import joined_flags
from lit_cs.description import DataDescription
from lit_cs.errors import listed, require
from lit_cs.exporting.program import Program
from lit_cs.exporting.tracing import PRODUCER, as_onnx, as_pt2
from lit_cs.model import TrainedModel
from lit_cs.parts import require_part
from lit_cs.tasks import WeightedTask

MOST_BYTES_IN_ONE_FILE = 2**31 - 2**27
_LEAST_EXTERNAL = 1024
_DECISIONS: dict[str, tuple[Any, str]] = {
    "costs": (
        dict[Any, dict[Any, float | str] | float | str] | None,
        "Costs to decide by, in place of the saved ones.",
    ),
    "other_costs": (float | None, "The cost of every mistake that --model.costs leaves out."),
    "actions": (list[str | int] | None, "The answers, where they are not the classes."),
    "policy": (str | int | float | bool | None, "It changes no decision. Give null with costs that are null."),
    "coverage": (float | None, "For numbers, the share of rows between `lower` and `upper`."),
    "class_priors": (dict[Any, float] | None, "The classes' real shares."),
    "required_recall": (dict[Any, float] | None, "A class and the recall that it must reach."),
    "required_precision": (dict[Any, float] | None, "The same, for precision."),
    "confidence": (float, "The chance with which a required recall must hold on new rows."),
}


def run(args: list[str]) -> None:
    parser = ArgumentParser(prog="lit-cs export", description=__doc__)
    parser.add_argument("--ckpt_path", type=str, required=True, help="The checkpoint.")
    parser.add_argument("--output", type=str, default="model.onnx", help="A .onnx file, or .pt2 for torch.export.")
    parser.add_argument("--columns", type=bool, default=False, help="Take a table's own columns by name. ONNX only.")
    for name, (kind, summary) in _DECISIONS.items():
        parser.add_argument(f"--model.{name}", type=kind, default=argparse.SUPPRESS, help=summary)
    add_checkpoint_options(parser)
    options = parser.parse_args(joined_flags(args[1:]))
    output = Path(options.output).expanduser()
    require(output.suffix in (".onnx", ".pt2"), f"--output must end in .onnx or .pt2: {output}")
    require(output.suffix == ".onnx" or not options.columns, "--columns needs an --output that ends in .onnx")
    require(
        output.suffix == ".pt2" or importlib.util.find_spec("onnxscript"),
        "ONNX export needs the extra: pip install 'lit-cs[onnx]'",
    )
    overrides = dict(options.get("model", {}).items())
    task = WeightedTask.load_from_checkpoint(
        options.ckpt_path, allow_modules=options.allow_modules, **overrides
    ).float()
    manual = output.with_suffix(".json")
    is_own = {output: contains(PRODUCER.encode()), manual: has_key("input_shape", "input_columns")}
    require_replaceable(is_own, "export")
    with quiet_and_fast():
        export(task, output, manual, by_columns=options.columns)
    print(f"Wrote {output} and {manual}")


def export(task: WeightedTask, output: Path, manual: Path, *, by_columns: bool = False) -> None:
    model = task.model
    data = model.description
    require(data.inputs != "parts", "export takes a model of one input tensor, and this one takes a dict or tuple")
    text = [column["name"] for column in (data.encoding or {}).get("columns", ()) if column["kind"] == "text"]
    require(
        not text,
        f"this model reads {listed(text)} as free text, which an export cannot do. Predict with lit_cs.load or "
        "`predict`, or train without --data.text",
    )
    program = Program(task).eval()
    inputs = program.example()
    # This call also has the blend average its folds, so that tracing finds the trees as constants.
    outputs = list(program.unchecked(**inputs))
    about: dict[str, Any] = {"outputs": outputs, "classes" if data.class_names else "targets": data.names}
    if actions := model.target.decisions.actions:
        about["actions"] = [str(name) for name in actions]
    if by_columns:
        require(data.encoding, "--columns is for a model that was trained on a table")
        require_part("tables", "--columns")
        from lit_cs.exporting.columns import columns_model, input_columns  # here, since it needs that part and ONNX

        about["input_columns"] = [
            {"name": one.name, "kind": one.kind, "unit": one.unit} for one in input_columns(model)
        ]
        exported = columns_model(program, outputs)
        for key, value in about.items():  # so that a service needs this one file
            exported.metadata_props.add(key=key, value=json.dumps(value, ensure_ascii=False))
        content = _serialized(exported, output)
    elif output.suffix == ".onnx":
        content = _serialized(as_onnx(program, inputs, outputs, model, any_size=data.any_size), output)
    else:
        content = as_pt2(program, inputs, any_size=data.any_size)
    if not by_columns:
        about = {"input_shape": data.input_shape} | about | _about_x(model)
    with replacing(output, shared=True) as draft:
        draft.write_bytes(content)
    write_whole(manual, json.dumps(about, indent=2, ensure_ascii=False) + "\n")


def _serialized(exported: Any, output: Path) -> bytes:
    """One ONNX file holds under 2 GB, so larger weights go into a second, which runtimes find beside it."""
    from onnx import external_data_helper

    large = [(one, size) for one in exported.graph.initializer if (size := len(one.raw_data)) >= _LEAST_EXTERNAL]
    if sum(size for _, size in large) > MOST_BYTES_IN_ONE_FILE:
        weights = output.with_name(f"{output.name}.data")
        require_replaceable({weights: lambda _: output.exists() and contains(weights.name.encode())(output)}, "export")
        with replacing(weights, shared=True) as draft, draft.open("wb") as file:
            for tensor, size in large:
                external_data_helper.set_external_data(tensor, weights.name, file.tell(), size)
                file.write(tensor.raw_data)
                tensor.ClearField("raw_data")
        print(f"The weights are in {weights}, which must stay beside {output.name}")
    return exported.SerializeToString()


def _about_x(model: TrainedModel) -> dict[str, Any]:
    data = model.description
    about: dict[str, Any] = {}
    if data.encoding:
        about["columns"] = data.encoding["columns"]
    if model.target.costs.columns:
        about["cost_columns"] = list(model.target.costs.columns)
    if data.resize_size:
        about["resize_size"] = data.resize_size
    if data.white != DataDescription.white:
        about["white"] = data.white
    if data.ground != DataDescription.ground:
        about["ground"] = data.ground
    return about
