"""Which of a user's code gets to see a batch. It is read off the classes, before anything runs."""

from collections.abc import Iterable
from typing import Any

from pytorch_lightning import Callback, LightningModule

from lit_cs.callbacks import CostSensitive
from lit_cs.callbacks.workarounds import trainer_of
from lit_cs.data import WeightedDataModule
from lit_cs.data.mixing import mixes_rows

TRANSFER_HOOKS = ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer")
LOADERS = ("train_dataloader", "val_dataloader")
MAKE_THE_MODEL = (
    *("build", "build_model", "build_network", "on_load_checkpoint", "load_state_dict", "set_extra_state"),
    *("forward", "__call__", "train", "eval"),
)
"""A task that overrides one of these is needed to load its model and predict."""


def overrides(instance: Any, stock: type, names: Iterable[str]) -> bool:
    # The instance is asked, and not its __dict__, in which DDP leaves the task's own `forward` after a step.
    return any(getattr(getattr(instance, name), "__func__", None) is not getattr(stock, name) for name in names)


def transforms_batches(task: LightningModule, stock: type) -> bool:
    """Whether a batch may be changed on its way from the rows to the step."""
    data = getattr(trainer_of(task), "datamodule", None)
    if overrides(task, stock, TRANSFER_HOOKS):
        return True
    return isinstance(data, WeightedDataModule) and overrides(data, WeightedDataModule, [*TRANSFER_HOOKS, *LOADERS])


def may_mix_rows(task: LightningModule, stock: type, split: str) -> bool:
    """Whether anything but `stock`'s own code meets the batches of "train" or "val" before or in their step."""
    data = getattr(trainer_of(task), "datamodule", None)
    if split == "train":
        hook = "on_train_batch_start"
        methods = ["training_step", "row_losses"]
        if any(map(mixes_rows, getattr(data, "augmentation", ()))):
            return True
    else:
        hook = "on_validation_batch_start"
        methods = ["validation_step", "score"]
    callbacks = getattr(trainer_of(task), "callbacks", ())
    return (
        overrides(task, stock, ["forward", hook, *methods])
        or transforms_batches(task, stock)
        or getattr(data, "collate_fn", None) is not None
        or any(_has_own(callback, hook) for callback in callbacks)
    )


def _has_own(callback: Callback, hook: str) -> bool:
    function = getattr(getattr(callback, hook), "__func__", None)
    is_lightning_s = getattr(function, "__module__", "").startswith("pytorch_lightning.")
    return not is_lightning_s and function is not getattr(CostSensitive, hook)
