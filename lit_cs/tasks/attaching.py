"""Giving a Trainer a task's own callbacks."""

import warnings
from collections.abc import Sequence

from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import Checkpoint

from lit_cs.callbacks import CostSensitive
from lit_cs.callbacks.own_module import TASKS_HAVE_THEIR_OWN
from lit_cs.callbacks.workarounds import callbacks_of
from lit_cs.errors import require


def not_yet_attached(trainer: Trainer, own: Sequence[Callback]) -> list[Callback]:
    """Lightning would put them in place of the Trainer's of the same class, and so drop a user's options unsaid."""
    given = callbacks_of(trainer)
    require(
        not any(isinstance(one, CostSensitive) and not one.is_of_a_task for one in given),
        f"{type(trainer.lightning_module).__name__} {TASKS_HAVE_THEIR_OWN}",
    )
    return [callback for callback in own if callback not in given]


def attach(trainer: Trainer, own: Sequence[Callback]) -> None:
    """They run after the user's callbacks, and before those that save checkpoints."""
    warnings.filterwarnings("ignore", "You have overridden `(on_before_batch_transfer|transfer_batch_to_device)` in")
    not_yet_attached(trainer, own)
    others = [one for one in callbacks_of(trainer) if one not in own]
    keepers = [one for one in others if isinstance(one, Checkpoint)]
    trainer.callbacks = [*(one for one in others if one not in keepers), *own, *keepers]  # type: ignore[attr-defined]
