"""The tasks' released members, whose work is now the callback's. A subclass that overrides one is still obeyed."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from lit_cs._released.model import forwarded
from lit_cs.batch import Scored
from lit_cs.targets import Classes, Evaluation, Numbers

# The callback's method for each of the task's.
_NOW_OF_THE_CALLBACK = {
    "as_in_use": "as_in_use",
    "learn_from": "learn_from",
    "validation_loss": "validation_loss",
    "evaluate": "evaluate",
    "log_figures": "log_figures",
    "calibrate": "refresh_from_training_rows",
    "calibrate_if_needed": "ready_for_inference",
}


@cache
def _asking_the_task(stock: type) -> type:
    """A callback class that goes through the task's methods, whose defaults lead back to `stock`'s."""

    def through(name: str) -> Any:
        return lambda self, *args: getattr(self.task, name)(*args)

    methods = {new: through(old) for old, new in _NOW_OF_THE_CALLBACK.items()}
    return type(stock.__name__, (stock,), methods | {"stock": stock, "__reduce_ex__": _reduced})


def _reduced(callback: Any, protocol: int) -> tuple[Any, ...]:
    return _unpickled, (callback.stock,), vars(callback)


def _unpickled(stock: type) -> Any:
    return object.__new__(_asking_the_task(stock))


class _IsNumeric:
    def __get__(self, task: Any, kind: Any) -> bool:
        return kind.target_kind.numeric


class ReleasedTask:
    needs_numeric_target = _IsNumeric()

    trained = forwarded("cost_sensitive", "trained")
    weighted_batch_norm = forwarded("cost_sensitive", "weighted_batch_norm")
    costs = forwarded("cost_sensitive.decisions", "costs")
    class_priors = forwarded("cost_sensitive.decisions", "class_priors")
    logit_adjustment = forwarded("cost_sensitive.decisions", "logit_adjustment")
    calibrator = forwarded("cost_sensitive.decisions", "calibrator")
    given_options = forwarded("construction", "given")
    input_dtype = forwarded("model", "input_dtype")

    def __init_subclass__(cls: Any, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)  # type: ignore[misc]
        if "needs_numeric_target" in vars(cls):
            cls.target_kind = Numbers if cls.needs_numeric_target else Classes
        overridden = any(getattr(cls, name) is not getattr(ReleasedTask, name) for name in _NOW_OF_THE_CALLBACK)
        if overridden and not hasattr(cls.callback_class, "stock"):
            cls.callback_class = _asking_the_task(cls.callback_class)

    @property
    def readout(self: Any) -> Any:
        return self.model

    @property
    def rule(self: Any) -> Any:
        return self.model.target.rule if self.description else self.cost_sensitive.decisions.rule_for_classes()

    @rule.setter
    def rule(self: Any, rule: Any) -> None:
        self.cost_sensitive.decisions.rule = rule

    @property
    def target_mean(self: Any) -> Tensor:
        return self.model.standardizer.mean.new_tensor(self.model.description.target_mean)

    @property
    def target_std(self: Any) -> Tensor:
        return self.model.standardizer.mean.new_tensor(self.model.description.target_std)

    def _of_callback(self: Any, name: str, *args: Any) -> Any:
        callback = self.cost_sensitive
        return getattr(getattr(callback, "stock", type(callback)), _NOW_OF_THE_CALLBACK[name])(callback, *args)

    @property
    def threshold(self: Any) -> Any:
        return self.model.target.threshold if self.description else self.cost_sensitive.decisions.threshold()

    # A subclass's code in front of these hooks' `super()` ran before their work, and that behind it after.

    def on_train_batch_end(self: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self.cost_sensitive.unbind()

    def on_validation_batch_end(self: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self.cost_sensitive.unbind()

    def on_train_end(self: Any) -> None:
        if type(self).on_train_end is not ReleasedTask.on_train_end and self.trained:
            with torch.no_grad(), self.trainer.precision_plugin.forward_context():
                self.cost_sensitive.refresh_from_training_rows()

    def fixed_features(self) -> Any:
        return None

    def as_in_use(self, rows: Scored) -> Scored:
        return self._of_callback("as_in_use", rows)

    def learn_from(self, rows: Scored, weighted: Scored) -> None:
        self._of_callback("learn_from", rows, weighted)

    def validation_loss(self, rows: Scored) -> float:
        return self._of_callback("validation_loss", rows)

    def evaluate(self, rows: Scored, model: Any) -> Evaluation:
        return self._of_callback("evaluate", rows, model)

    def log_figures(self, split: str, figures: dict[str, float]) -> None:
        self._of_callback("log_figures", split, figures)

    def calibrate(self) -> None:
        self._of_callback("calibrate")

    def calibrate_if_needed(self) -> None:
        self._of_callback("calibrate_if_needed")
