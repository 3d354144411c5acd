"""Around the optimizer: an epoch's figures, and settings that change on resuming."""

from collections.abc import Mapping
from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import StochasticWeightAveraging, WeightAveraging
from torch import Tensor, nn

from lit_cs import distributed
from lit_cs.batch import Batch
from lit_cs.errors import require
from lit_cs.nn.conversion import weighted_layers


class EpochLog:
    """Keeps each step's tensors until the epoch ends, so that no step waits for the device."""

    def __init__(self, number: int, learning_rate: float) -> None:
        self.number, self.learning_rate = number, float(learning_rate)
        self.steps: list[tuple[Tensor, Tensor]] = []

    def add(self, outputs: Any, batch: Batch) -> None:
        loss = outputs.get("loss") if isinstance(outputs, Mapping) else outputs
        if loss is not None:  # a step may skip its batch
            self.steps.append((loss.detach().reshape(()), batch.weight))

    def figures(self, trainer: Trainer) -> dict[str, float]:
        if not self.steps:
            return {}
        losses, weights = zip(*self.steps, strict=True)
        weight = nn.utils.rnn.pad_sequence(list(weights), batch_first=True).float()
        loss, total, squares = distributed.summed(
            torch.stack([torch.stack(losses).float(), weight.sum(1), weight.square().sum(1)])
        )
        require(
            loss.isfinite().all(), f"the training loss is not finite in epoch {self.number}: lower the learning rate"
        )
        return {
            "loss": float(loss.mean()) * trainer.accumulate_grad_batches / distributed.world_size(),
            "effective_sample_size": float((total.square() / squares).nan_to_num(0.0).mean()),
            "learning_rate": self.learning_rate,
        }


def settings(trainer: Trainer) -> dict[str, Any]:
    """The numbers that the optimizer was made with."""
    defaults = trainer.optimizers[0].defaults if trainer.optimizers else {}
    return {name: value for name, value in defaults.items() if _is_numbers(value)}


def _is_numbers(value: Any) -> bool:
    return all(map(_is_numbers, value)) if isinstance(value, tuple | list) else type(value) in (int, float)


def apply_new_settings(trainer: Trainer, saved: dict[str, Any]) -> None:
    """Restoring the optimizer brought back the `saved` settings. Put those that the user has since changed in place."""
    for name, value in settings(trainer).items() if saved else ():
        before = saved.get(name, value)
        if value == (tuple(before) if isinstance(before, list) else before):
            continue
        if name == "lr" and before:
            _scale_learning_rate(trainer, value / before)
        else:
            for group in trainer.optimizers[0].param_groups:
                group[name] = value


def _scale_learning_rate(trainer: Trainer, factor: float) -> None:
    """A schedule goes on from where it is, as if it had started from the new rate."""
    for group in trainer.optimizers[0].param_groups:
        group |= {name: group[name] * factor for name in ("lr", "initial_lr") if name in group}
    for config in trainer.lr_scheduler_configs:
        if hasattr(config.scheduler, "base_lrs"):
            config.scheduler.base_lrs = [rate * factor for rate in config.scheduler.base_lrs]


def refuse_weight_averaging(trainer: Trainer, model: nn.Module) -> None:
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    averaging = any(isinstance(callback, StochasticWeightAveraging | WeightAveraging) for callback in callbacks)
    require(
        not (averaging and weighted_layers(model)),
        "weight averaging would leave weighted batch norm with another model's statistics: remove the callback, "
        "or give --model.weighted_batch_norm false",
    )
