"""A task into a checkpoint, and back. Every way of opening a checkpoint ends in `restore`."""

import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.utilities.parsing import collect_init_args

from lit_cs.batch import DataDescription
from lit_cs.errors import listed, require
from lit_cs.model import checkpoints
from lit_cs.tasks.options import config_of, instantiate

if TYPE_CHECKING:
    from lit_cs.tasks.base import WeightedTask

_NEEDED_TO_PREDICT = ("network", "calibrator", "rule")


def given_options() -> dict[str, Any]:
    """Within `__init__`, the arguments of the outermost constructor call, which alone make the same task again."""
    return collect_init_args(sys._getframe(1), [], classes=(LightningModule,))[-1]


def write_entry(task: "WeightedTask", checkpoint: dict[str, Any]) -> None:
    assert task.description is not None
    model, unsaved = ({}, []) if task.run_config else config_of(type(task), task.given_options)
    checkpoint["state_dict"] = task.state_dict()
    # Lightning would pickle classes and functions here, which weights_only=True refuses.
    checkpoint.pop(task.CHECKPOINT_HYPER_PARAMS_KEY, None)
    checkpoint[checkpoints.KEY] = {
        "format_version": checkpoints.FORMAT_VERSION,
        "config": task.run_config or {"model": model},
        "unsaved_options": unsaved,
        "description": dict(vars(task.description)),
        "model": task.model.state(),
        "trained": task.trained,
    }


def restore(task: "WeightedTask", checkpoint: dict[str, Any]) -> None:
    """Build the task's model for the checkpoint's data, and give it the checkpoint's state."""
    entry, state = checkpoints.own_entry(checkpoint), checkpoint["state_dict"]
    data = DataDescription(**entry["description"])
    if task.description is None or task.description.fingerprint != data.fingerprint:
        task.build(data)
    if state["model.standardizer.mean"].dtype == torch.float64:
        task.double()
    # A loss may have state, and may differ from training's: predictions do not need it.
    own = task.state_dict()
    for key in [key for key in own.keys() ^ state.keys() if key.startswith("loss.")]:
        state.update({key: own[key]}) if key in own else state.pop(key)
    unfit = sorted(
        key for key in own | state if key not in own or key not in state or own[key].shape != state[key].shape
    )
    require(not unfit, f"the model's options do not fit the checkpoint, which differs in {listed(unfit[:3])}")
    task.load_state_dict(state)
    task.model.restore(entry["model"])
    task.trained, task.needs_calibration = entry["trained"], False


def load_task(base: type, path: Any, options: Mapping[str, Any], allow_modules: Sequence[str]) -> Any:
    checkpoint = checkpoints.read_checkpoint(path)
    entry = checkpoints.own_entry(checkpoint)
    for name in _NEEDED_TO_PREDICT:
        require(
            name in options or name not in entry["unsaved_options"],
            f"{path} was trained with a {name} that no config can describe: pass it as {name}=",
        )
    task = instantiate(base, entry["config"]["model"], options, allow_modules)
    task.on_load_checkpoint(checkpoint)
    task.lost_options = [name for name in entry["unsaved_options"] if name not in options]
    return task
