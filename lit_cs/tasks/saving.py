"""A task into a checkpoint, and back. Every way of opening a checkpoint as a task ends in `restore`."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from jsonargparse import ArgumentError, ArgumentParser
from pytorch_lightning import LightningModule
from pytorch_lightning.utilities.parsing import collect_init_args

from lit_cs._util.imports import importing_only_allowed
from lit_cs.description import DataDescription
from lit_cs.errors import UserError, require
from lit_cs.model.blueprint import load_state
from lit_cs.model.checkpoints import KEY, own_entry, task_config
from lit_cs.model.options import blueprint_config, config_of, import_path, still_in_force

_NEEDED_TO_PREDICT = ("network", "blend", "calibrator", "rule")


class Construction:
    """How a task was made. It must be created within the task's `__init__`."""

    def __init__(self) -> None:
        self.given: dict[str, Any] = collect_init_args(sys._getframe(1), [], classes=(LightningModule,))[-1]
        """The arguments of the outermost constructor call, which alone make the same task again."""
        self.configs: dict[str, Any] = {}
        """The plain values that some of those were made from, where a parser made them."""
        self.lost: list[str] = []
        """Options that training had, and that the checkpoint could not hold."""


def options_of(task: Any) -> tuple[dict[str, Any], list[str]]:
    """The task's options as plain values, and the names of those that no config can hold."""
    made = task.construction
    options, unsaved = config_of({name: value for name, value in made.given.items() if name not in made.configs})
    return options | made.configs, unsaved


def save(task: Any, checkpoint: dict[str, Any]) -> None:
    options, unsaved = options_of(task)
    config = {"model": {"class_path": import_path(type(task)), "init_args": options}}
    checkpoint[KEY] = task.cost_sensitive.entry() | {
        "config": task.run_config or config,
        "unsaved_options": [] if task.run_config else unsaved,
        "blueprint": blueprint_of(task),
    }
    checkpoint["state_dict"] = task.state_dict()  # with the statistics that `entry` has just renewed
    # Lightning would pickle classes and functions here, which weights_only=True refuses.
    checkpoint.pop(task.CHECKPOINT_HYPER_PARAMS_KEY, None)


def blueprint_of(task: Any) -> dict[str, Any]:
    options = task.blueprint()
    if options is None:
        return {"options": {}, "unsaved": [], "made_by": "task"}
    given = task.construction.given
    # A subclass may hand on other values than it was given.
    unchanged = [name for name, value in options.items() if name in given and given[name] is value]
    known = {name: task.construction.configs[name] for name in unchanged if name in task.construction.configs}
    saved = blueprint_config(options, known, made_by="blueprint")
    return saved if set(saved["unsaved"]) <= set(unchanged) else saved | {"made_by": "task"}


def restore(task: Any, checkpoint: dict[str, Any]) -> None:
    """Build the task's model for the checkpoint's data, and give it the checkpoint's state."""
    entry = own_entry(checkpoint)
    task_config(entry)
    data = DataDescription(**entry["description"])
    if task.description is None or task.description.training_key != data.training_key:
        task.build(data)
    # A loss may have state, and may differ from training's: predictions do not need it.
    state = checkpoint["state_dict"]
    own = task.state_dict()
    for key in [key for key in own.keys() ^ state.keys() if key.startswith("loss.")]:
        if key in own:
            state[key] = own[key]
        else:
            del state[key]
    load_state(task, state)
    task.cost_sensitive.restore(entry)


def load_task(base: type, checkpoint: dict[str, Any], options: Mapping[str, Any], allow_modules: Sequence[str]) -> Any:
    """The subclass of `base` that the checkpoint's config describes, with some options changed."""
    entry = own_entry(checkpoint)
    saved = task_config(entry)["model"]
    lost = [name for name in entry["unsaved_options"] if name not in options]
    for name in _NEEDED_TO_PREDICT:
        require(
            name not in lost, f"this model was trained with a {name} that no config can describe: pass it as {name}="
        )
    kept = still_in_force(saved["init_args"], options, entry)
    parser = ArgumentParser(exit_on_error=False)
    parser.add_subclass_arguments(base, "model", fail_untyped=False)
    try:
        with importing_only_allowed(saved | {"init_args": kept}, allow_modules):
            config = parser.parse_object({"model": saved | {"init_args": kept}})
    except ArgumentError as error:
        raise UserError(f"the checkpoint's model cannot be rebuilt: {error}") from error
    task = parser.instantiate(config).model
    if options:
        task = type(task)(**{**task.construction.given, **options})
    task.construction.configs = kept
    task.construction.lost = lost
    task.on_load_checkpoint(checkpoint)
    return task.eval()
