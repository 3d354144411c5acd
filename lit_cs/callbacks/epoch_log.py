"""A training epoch's figures, and the faults that they show."""

from collections.abc import Mapping
from typing import Any

import torch
from pytorch_lightning import Trainer
from torch import Tensor, nn

from lit_cs._util import distributed
from lit_cs.batch import Batch
from lit_cs.errors import require, warn

_FEW_EFFECTIVE_ROWS = 8


class EpochLog:
    """Keeps each step's tensors until the epoch ends, so that no step waits for the device."""

    def __init__(self, number: int, learning_rate: float) -> None:
        self.number = number
        self.learning_rate = float(learning_rate)
        self.batches = 0
        self.steps: list[tuple[Tensor, Tensor]] = []

    @classmethod
    def of(cls, trainer: Trainer) -> "EpochLog":
        groups = [group for optimizer in trainer.optimizers for group in optimizer.param_groups]
        return cls(trainer.current_epoch, groups[0]["lr"] if groups else 0.0)

    def add(self, outputs: Any, batch: Batch) -> None:
        self.batches += 1
        loss = outputs.get("loss") if isinstance(outputs, Mapping) else outputs
        if loss is not None:  # a step may skip its batch
            self.steps.append((loss.detach().reshape(()), batch.weight))

    def figures(self, trainer: Trainer, *, weighted_statistics: bool) -> dict[str, float]:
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
        sizes = (total.square() / squares).nan_to_num(0.0)
        # Averaged over the weight and not the batches, most of which may hold no heavy row.
        typical = float(total.sum() / (squares / total).nansum())
        rows = weight.shape[1] * distributed.world_size()
        if weighted_statistics and typical < min(_FEW_EFFECTIVE_ROWS, rows / 4):
            warn(
                "a few rows carry most of each batch's weight, so weighted batch norm can leak their labels in "
                "training, and the probabilities may be far too low. Give --data.sampler Proportional --data.folds 5"
            )
        return {
            "loss": float(loss.mean()) * trainer.accumulate_grad_batches / distributed.world_size(),
            "effective_sample_size": float(sizes.mean()),
            "learning_rate": self.learning_rate,
        }
