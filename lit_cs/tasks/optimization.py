"""Making the optimizer and its scheduler, and changing their settings on resuming."""

from itertools import chain, repeat
from typing import Any

import numpy as np
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from lit_cs.callbacks.workarounds import detach
from lit_cs.errors import require

_NO_SETTINGS: dict[str, Any] = {"kind": None, "groups": []}


def optimizer_for(task: nn.Module, make: Any, learning_rate: float | None) -> Optimizer:
    """A module's `lr_factors()` may give some of its parameters a share of the learning rate."""
    factors = {key: value for one in task.modules() for key, value in getattr(one, "lr_factors", dict)().items()}
    groups: dict[float, list[Tensor]] = {}
    for parameter in task.parameters():
        if parameter.requires_grad:
            groups.setdefault(factors.get(parameter, 1.0), []).append(parameter)
    shares = sorted(groups, reverse=True)
    optimizer = make(groups[1.0] if shares == [1.0] else [{"params": groups[share]} for share in shares])
    for group, share in zip(optimizer.param_groups, chain(shares, repeat(1.0)), strict=False):
        if learning_rate is not None or share != 1:
            group["lr"] = share * (group["lr"] if learning_rate is None else learning_rate)
    return optimizer


def scheduled(optimizer: Optimizer, make_scheduler: Any, interval: str) -> Any:
    """What `configure_optimizers` returns."""
    if make_scheduler is None:
        return optimizer
    scheduler = make_scheduler(optimizer)
    plateau = {"monitor": "val/loss", "strict": False} if isinstance(scheduler, ReduceLROnPlateau) else {}
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": interval, **plateau}}


def following_the_loss(trainer: Trainer) -> list[Any]:
    """The ReduceLROnPlateau schedulers that monitor val/loss, which `OptimizerUpkeep` steps in Lightning's place."""
    configs = [config for config in trainer.lr_scheduler_configs if config.monitor == "val/loss"]
    return [config.scheduler for config in configs if isinstance(config.scheduler, ReduceLROnPlateau)]


class OptimizerUpkeep(Callback):
    """What resuming exactly takes beside Lightning's own state.

    Restoring an optimizer brings back its old settings, so this puts those that the user has since changed in place.
    """

    def __init__(self) -> None:
        self.given: dict[str, Any] = _NO_SETTINGS
        self.saved = _NO_SETTINGS
        """Those of the checkpoint that the run resumes from."""

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.saved = _NO_SETTINGS
        if getattr(pl_module, "optimizer_upkeep", None) is not self:  # the Trainer has gone on to another module
            detach(trainer, self)

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        require(
            pl_module.data.validates or not following_the_loss(trainer),
            "ReduceLROnPlateau follows val/loss: raise --data.val_fraction",
        )
        self._note_given(trainer.optimizers[0])
        if trainer.gradient_clip_val:
            _allow_clipping(trainer.optimizers[0])

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._apply_changes(trainer)

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        # Lightning would step it after the epoch's checkpoint is written, and a resumed run would miss that step.
        if trainer.state.fn != "fit" or trainer.sanity_checking:
            return
        for scheduler in following_the_loss(trainer):
            scheduler.step(pl_module.evaluations["val"].figures["loss"])

    def _note_given(self, optimizer: Optimizer) -> None:
        kind = type(optimizer).__name__
        require(
            self.saved["kind"] in (None, kind),
            f"this run trained with {self.saved['kind']}, and cannot go on with {kind}: start a new run",
        )
        groups = [group | {"lr": group.get("initial_lr", group["lr"])} for group in optimizer.param_groups]
        numbers = [{name: value for name, value in group.items() if _is_setting(name, value)} for group in groups]
        self.given = {"kind": kind, "groups": numbers}

    def _apply_changes(self, trainer: Trainer) -> None:
        groups = zip(self.given["groups"], self.saved["groups"], trainer.optimizers[0].param_groups, strict=False)
        for number, (given, saved, group) in enumerate(groups):
            for name, value in given.items():
                if np.array_equal(before := saved.get(name, value), value):
                    continue
                if name == "lr" and before:
                    # A schedule goes on from where it is, as if it had started from the new rate.
                    group |= {key: group[key] * value / before for key in ("lr", "initial_lr") if key in group}
                    for config in trainer.lr_scheduler_configs:
                        _scale_schedule(config.scheduler, number, value / before)
                else:
                    group[name] = value
        self.saved = self.given


def _allow_clipping(optimizer: Optimizer) -> None:
    """In mixed precision, a fused optimizer would unscale the gradients itself, too late for them to be clipped."""
    if getattr(optimizer, "_step_supports_amp_scaling", False):
        optimizer._step_supports_amp_scaling = False  # type: ignore[attr-defined]


def _is_setting(name: str, value: Any) -> bool:
    values = value if isinstance(value, tuple) else [value]
    return name != "initial_lr" and all(type(one) in (int, float) for one in values)


def _scale_schedule(scheduler: Any, group: int, factor: float) -> None:
    if hasattr(scheduler, "base_lrs"):
        scheduler.base_lrs[group] *= factor
    for inner in getattr(scheduler, "_schedulers", ()):  # of SequentialLR and ChainedScheduler
        _scale_schedule(inner, group, factor)
