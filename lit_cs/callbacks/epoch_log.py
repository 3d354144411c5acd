"""A training epoch's metrics, and the faults that they show."""

from collections.abc import Mapping
from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.loggers.logger import DummyLogger
from torch import Tensor, nn

from lit_cs._util import distributed
from lit_cs.batch import Batch
from lit_cs.errors import require, warn

_FEW_EFFECTIVE_ROWS = 8
_STEPS_KEPT_APART = 64
_OF_STEP = "train/loss_step"


class EpochLog:
    """Keeps each step's sums on the device until the epoch ends, so that no step waits for it."""

    def __init__(self, number: int, learning_rate: float) -> None:
        self.number = number
        self.learning_rate = float(learning_rate)
        self.batches = 0
        self._steps: list[tuple[Tensor, Tensor]] = []
        self._sums: list[Tensor] = []
        """Of earlier steps: their losses, and the sums of their weights and of those's squares, as (3, steps)."""
        self._most_rows = 0

    @classmethod
    def of(cls, trainer: Trainer) -> "EpochLog":
        groups = [group for optimizer in trainer.optimizers for group in optimizer.param_groups]
        return cls(trainer.current_epoch, groups[0]["lr"] if groups else 0.0)

    def add(self, outputs: Any, batch: Batch) -> None:
        self.batches += 1
        loss = outputs.get("loss") if isinstance(outputs, Mapping) else outputs
        if loss is not None:  # a step may skip its batch
            self._steps.append((loss.detach().reshape(()), batch.weight))

    def _sum_up(self) -> None:
        """Thousands of small tensors would fragment the heap."""
        if not self._steps:
            return
        losses, weights = zip(*self._steps, strict=True)
        weight = nn.utils.rnn.pad_sequence(list(weights), batch_first=True).float()
        self._sums.append(torch.stack([torch.stack(losses).float(), weight.sum(1), weight.square().sum(1)]))
        self._most_rows = max(self._most_rows, weight.shape[1])
        self._steps = []

    def end_step(self, trainer: Trainer) -> None:
        """After each step of the optimizer."""
        self._log_step(trainer)
        if len(self._steps) >= _STEPS_KEPT_APART:
            self._sum_up()

    def _log_step(self, trainer: Trainer) -> None:
        """Give the loggers train/loss_step every `log_every_n_steps`. Reading it makes the step wait for the device."""
        loggers = [logger for logger in trainer.loggers if not isinstance(logger, DummyLogger)]
        interval = trainer.log_every_n_steps  # type: ignore[attr-defined]
        is_due = loggers and interval and trainer.global_step % interval == 0
        if not (is_due and self._steps) or _OF_STEP in trainer.callback_metrics:  # the module may log its own
            return
        # Lightning has divided each batch's loss by the number that are accumulated.
        batches = (self.batches - 1) % trainer.accumulate_grad_batches + 1
        own = torch.stack([loss for loss, _ in self._steps[-batches:]]).float().mean() * trainer.accumulate_grad_batches
        loss = float(distributed.summed(own)) / distributed.world_size()
        for logger in loggers:
            logger.log_metrics({_OF_STEP: loss, "epoch": self.number}, step=trainer.global_step - 1)

    def metrics(self, trainer: Trainer, *, weighted_statistics: bool) -> dict[str, float]:
        self._sum_up()
        if not self._sums:
            return {}
        loss, total, squares = distributed.summed(torch.cat(self._sums, 1))
        require(
            loss.isfinite().all(), f"the training loss is not finite in epoch {self.number}: lower the learning rate"
        )
        sizes = (total.square() / squares).nan_to_num(0.0)
        # Averaged over the weight and not the batches, most of which may hold no heavy row.
        typical = float(total.sum() / (squares / total).nansum())
        rows = self._most_rows * distributed.world_size()
        if weighted_statistics and typical < min(_FEW_EFFECTIVE_ROWS, rows / 4):
            warn(
                "a few rows carry most of each batch's weight, so weighted batch norm can leak their labels in "
                "training, and the predictions may be far off. Give --data.sampler Proportional --data.folds 5; or, "
                "for a stream, larger batches or --data.temper 0.5"
            )
        return {
            "loss": float(loss.mean()) * trainer.accumulate_grad_batches / distributed.world_size(),
            "effective_sample_size": float(sizes.mean()),
            "learning_rate": self.learning_rate,
        }
