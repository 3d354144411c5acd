"""A task that was fitted under ddp_notebook or ddp_spawn can predict.

Lightning then trains in processes of its own, and gives the caller's task only their state_dict. So all that a
checkpoint holds travels in that.
"""

from typing import Any

from pytorch_lightning.strategies.launchers import _MultiProcessingLauncher

from lit_cs.model.checkpoints import KEY
from lit_cs.tasks import saving


def offer(task: Any) -> None:
    """In a process that ends with the fit."""
    if not isinstance(task.trainer.strategy.launcher, _MultiProcessingLauncher):  # Lightning has no public name for it
        return
    checkpoint: dict[str, Any] = {}
    task.on_save_checkpoint(checkpoint)

    def add_entry(_: Any, state: dict[str, Any], *__: Any) -> None:
        state[KEY] = checkpoint[KEY]

    task.register_state_dict_post_hook(add_entry)


def take(task: Any, state: dict[str, Any]) -> None:
    """Before any state_dict is loaded."""
    if KEY in state:
        entry = state.pop(KEY)
        saving.restore(task, {"state_dict": dict(state), KEY: entry})
