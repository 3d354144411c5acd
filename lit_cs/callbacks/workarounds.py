"""Where Lightning has no public way to keep a promise of the manual. Each says which promise."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.utilities.model_helpers import is_overridden

from lit_cs.errors import warn


class MeetsModuleEarly(Callback):
    """A module with no `test_step` can be tested. Lightning would refuse it before it calls any hook.

    What it does before that is to give each callback the module's `log` method.
    """

    def on_meeting(self, module: LightningModule) -> None:
        raise NotImplementedError

    @property
    def log(self) -> Any:
        return self._log

    @log.setter
    def log(self, of_module: Any) -> None:
        self._log = of_module
        self.on_meeting(of_module.__self__)


def add_missing_steps(module: LightningModule, predict_step: Callable[..., Any]) -> None:
    """A module needs only a training step. Without another, Lightning would skip the loop that scores its rows."""
    for step in ("validation_step", "test_step"):
        if not is_overridden(step, module):
            setattr(module, step, _no_step)
    if not is_overridden("predict_step", module) or isinstance(module.predict_step, partial):
        module.predict_step = partial(predict_step)  # type: ignore[method-assign]


def _no_step(*args: Any, **kwargs: Any) -> None:
    pass


@contextmanager
def apart_from_own_logs(module: LightningModule) -> Iterator[None]:
    """A module may log a name that the callback logs too.

    Lightning refuses one name twice from one hook, and the module's own hook of this name is yet to run.
    """
    hook = module._current_fx_name
    module._current_fx_name = hook and hook.replace("epoch_end", "epoch_start")
    try:
        yield
    finally:
        module._current_fx_name = hook


def callbacks_of(trainer: Trainer) -> list[Callback]:
    """The Trainer's own list, to read or to change.

    A task keeps its callback though a subclass or the Tuner drops it, and a Trainer may go on to another task.
    """
    return trainer.callbacks  # type: ignore[attr-defined]


def detach(trainer: Trainer, callback: Callback) -> None:
    """A task's callback leaves a Trainer that has gone on to another module. Lightning is looping over the old list."""
    trainer.callbacks = [one for one in callbacks_of(trainer) if one is not callback]  # type: ignore[attr-defined]


def trainer_of(module: LightningModule) -> Trainer | None:
    """A task also works with no Trainer, and the property then raises."""
    return module._trainer


def warn_of_other_lightning() -> None:
    """Its Trainer refuses our classes, with a TypeError that does not say why, before any code of ours runs."""
    if "lightning.pytorch" in sys.modules:
        warn(
            "lit_cs is built on pytorch_lightning, and a Trainer or LightningModule from `import lightning` does not "
            "take its classes. Import those from pytorch_lightning"
        )
