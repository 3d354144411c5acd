"""Opening a checkpoint for prediction."""

from collections.abc import Mapping, Sequence
from functools import partial
from os import PathLike
from typing import Any

from torch import nn

from lit_cs.errors import listed, require
from lit_cs.inference.predictor import Predictor
from lit_cs.model.blueprint import OPTIONS, load_model
from lit_cs.model.checkpoints import KEY, own_entry, read_checkpoint, task_config


def open_checkpoint(
    path: str | PathLike[str], options: Mapping[str, Any], allow_modules: Sequence[str], module: nn.Module | None
) -> Predictor:
    checkpoint = read_checkpoint(path)
    entry = own_entry(checkpoint)
    made_by = entry["blueprint"]["made_by"]
    if module is not None:
        require(made_by == "module", f"{path} is the checkpoint of a lit_cs task, which needs no module=")
        require(set(options) <= OPTIONS, f"there is no option {listed(set(options) - OPTIONS)}")
        return Predictor(load_model(checkpoint, options, allow_modules, module))
    task_config(entry)
    without_optimizer = {key: value for key, value in checkpoint.items() if key != "optimizer_states"}
    make_task = partial(_task_of, without_optimizer | {KEY: entry}, options, allow_modules)
    if made_by == "blueprint" and set(options) <= OPTIONS:
        return Predictor(load_model(checkpoint, options, allow_modules), make_task=make_task)
    task = make_task()
    return Predictor(task.model, scorer=task)


def _task_of(checkpoint: dict[str, Any], options: Mapping[str, Any], allow_modules: Sequence[str]) -> Any:
    from lit_cs.tasks import WeightedTask, saving  # here, since they import Lightning

    return saving.load_task(WeightedTask, checkpoint, options, allow_modules)
