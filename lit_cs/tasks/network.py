"""Training a neural network on weighted rows."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from lit_cs import distributed
from lit_cs.batch import PADDING, Batch, DataDescription
from lit_cs.errors import UserError, require, warn
from lit_cs.losses import Loss
from lit_cs.model.checkpoints import KEY, own_entry
from lit_cs.nn import MLP, convert_batchnorm, recalibrate
from lit_cs.nn.conversion import weighted_layers
from lit_cs.stats import derived_seed
from lit_cs.tasks import optimization, starting
from lit_cs.tasks.averaging import MovingAverage
from lit_cs.tasks.base import WeightedTask
from lit_cs.tasks.epoch_log import EpochLog


class NetworkTask(WeightedTask):
    """Minimises mean(weight * loss) by gradient descent.

    Args:
        network: A class, or a function, that takes a row's shape and the number of outputs and makes the network.
            By default MLP.
        weighted_batch_norm: Convert the network's batch norm to weighted batch norm (WBN).
        optimizer: Takes the parameters and makes the optimizer. By default AdamW.
        scheduler: Takes the optimizer and makes a learning-rate scheduler. ReduceLROnPlateau follows val/loss.
        scheduler_interval: Whether the scheduler steps after each epoch or each step.
        averaging: Score and save a moving average of the parameters, which keeps this share at each step.
        compile: Run the network through torch.compile.
    """

    loss: Loss

    def __init__(
        self,
        *,
        # The second form lets the parser take a function that has no annotations.
        network: Callable[[Sequence[int], int], nn.Module] | Callable[[Any, Any], Any] | None = None,
        weighted_batch_norm: bool = True,
        optimizer: Callable[[Iterable], Optimizer] | None = None,
        scheduler: Callable[[Optimizer], LRScheduler] | None = None,
        scheduler_interval: Literal["epoch", "step"] = "epoch",
        averaging: float = 0.0,
        compile: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require(
            not isinstance(network, nn.Module),
            "network takes a class or a function, such as `lambda shape, outputs: my_network`",
        )
        # Not defaults of the signature: the parser would hand AdamW's weight decay on to whatever a config names.
        self.make_network, self.make_optimizer = network or MLP, optimizer or torch.optim.AdamW
        self.make_scheduler, self.scheduler_interval = scheduler, scheduler_interval
        self.weighted_batch_norm, self.compiles = weighted_batch_norm, compile
        self.learning_rate: float | None = None
        """Takes the place of the optimizer's own. `Tuner.lr_find` sets it."""
        self.trains_on_loss = False
        require(0 <= averaging < 1, f"averaging must be at least 0 and under 1, got {averaging}")
        self._average, self._settings = MovingAverage(averaging), optimization.Settings()
        self._epoch = EpochLog(0, 0.0)
        self._frozen: list[nn.Module] = []

    def build_network(self, data: DataDescription) -> nn.Module:
        network = starting.network_for(self.make_network, data)
        return convert_batchnorm(network) if self.weighted_batch_norm else network

    def fixed_features(self) -> Callable[[Tensor], Tensor] | None:
        return starting.fixed_features(self.model, trained=self.trained)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        with self.model.members.apart():
            scores = self(batch.x)
        weighted = self.row_losses(scores, batch.y) * batch.weight
        # The divisor is the number of rows. The batch's own weight sum would undo most of the weighting.
        if distributed.world_size() == 1:
            return weighted.mean()
        # DDP averages gradients over the processes, whose shares of the rows may differ.
        return weighted.sum() * distributed.world_size() / distributed.summed((batch.index != PADDING).sum())

    def row_losses(self, scores: Tensor, y: Tensor) -> Tensor:
        """Each row's unweighted loss. Of (rows, members, outputs) scores, it is the mean of the members' losses."""
        outputs = self.model.description.num_outputs
        if scores.dim() not in (2, 3) or scores.shape[-1] != outputs:
            raise UserError(f"the network must return (rows, {outputs}), but returned {tuple(scores.shape)}")
        self.trains_on_loss |= self.training
        alone, flat = scores.dim() == 2, scores.flatten(0, -2)
        losses = self.loss(flat, y if alone else y[:, None].expand(-1, scores.shape[1], *y.shape[1:]).flatten(0, 1))
        if losses.shape[:1] != flat.shape[:1]:
            raise UserError(f"the loss must return one value for each row, but returned {tuple(losses.shape)}")
        if alone and losses.dim() == 1 and not self.model.members.chooses:
            return losses
        return self.model.members.mean(losses.reshape(len(y), len(flat) // len(y), -1).mean(2))

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        # Bound here and not in training_step, so that the weights hold through the backward pass.
        weight = batch.weight if self.weighted_batch_norm else batch.index != PADDING
        self._average.use(self.model, False)
        self._binding.close()
        self._binding.enter_context(self.model.members.training_on(self.model, weight, batch.index))

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        super().on_train_batch_end(outputs, batch, batch_idx)
        self._binding.close()
        self._epoch.add(outputs, batch)
        if (batch_idx + 1) % self.trainer.accumulate_grad_batches == 0 or self.trainer.is_last_batch:
            self._average.update(self.model)

    def calibrate(self) -> None:
        self._binding.close()
        self._average.use(self.model, True)
        # Plain batch norm keeps its running averages, as it does everywhere else.
        if self.weighted_batch_norm and weighted_layers(self.model):
            rows = self.data.sample(epoch=self._epoch.number, shared_out=True)
            weight = self.model.members.weights(rows.weight.to(self.device), rows.index)
            with torch.compiler.set_stance("force_eager"):  # one pass is not worth a second compilation
                recalibrate(self, rows.x.to(self.input_dtype), weight, frozen=self._frozen)

    def configure_model(self) -> None:
        super().configure_model()
        self._settings = optimization.Settings()
        fitting_plain = self.trainer.state.fn == "fit" and not self.weighted_batch_norm
        if fitting_plain and (self.trainer.world_size > 1 or self.model.description.folds):
            # With weights of 1 or 0 and the biased variance, this is plain batch norm over the rows that count.
            convert_batchnorm(self.model, unbiased=False)

    def configure_optimizers(self) -> Any:
        optimizer = optimization.optimizer_for(self, self.make_optimizer, self.learning_rate)
        return optimization.scheduled(optimizer, self.make_scheduler, self.scheduler_interval)

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        if not isinstance(scheduler, ReduceLROnPlateau):
            scheduler.step()

    def on_validation_epoch_end(self) -> None:
        super().on_validation_epoch_end()
        # Lightning would step it after the epoch's checkpoint is written, and a resumed run would miss that step.
        fitting = self.trainer.state.fn == "fit" and not self.trainer.sanity_checking
        if fitting and isinstance(scheduler := self.lr_schedulers(), ReduceLROnPlateau):
            scheduler.step(self.evaluations["val"].figures["loss"])

    def on_fit_start(self) -> None:
        super().on_fit_start()
        optimization.check(self.trainer, self.model, validates=self.data.validates)
        self._settings.note_given(self.trainer.optimizers[0])
        if self.compiles:
            self.model.compile()

    def on_train_start(self) -> None:
        self.model.members.know(self.data.fold, self.device)
        if not self.trained:
            starting.start(self.model, self.data)
        self._settings.apply_changes(self.trainer)
        self._epoch = EpochLog(self.current_epoch, self.trainer.optimizers[0].param_groups[0]["lr"])

    def on_train_epoch_start(self) -> None:
        # Dropout then depends on the epoch alone, so a resumed run repeats an unbroken one.
        torch.manual_seed(derived_seed(self.model.description.seed, "dropout", self.current_epoch, self.global_rank))
        self._epoch = EpochLog(self.current_epoch, self.trainer.optimizers[0].param_groups[0]["lr"])
        self._frozen = [layer for layer in weighted_layers(self.model) if not layer.training]

    def on_train_epoch_end(self) -> None:
        weighted = self.weighted_batch_norm and bool(weighted_layers(self.model))
        self.log_figures("train", self._epoch.figures(self.trainer, weighted_statistics=weighted))

    def on_train_end(self) -> None:
        super().on_train_end()
        if self._epoch.steps and self._epoch.number < self.model.description.weights_from_epoch:
            warn("training ended before --data.weights_from_epoch, so the weighting was never used")

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint[KEY] |= {"optimizer": self._settings.given, "average": self._average.state()}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self._settings.saved = own_entry(checkpoint)["optimizer"]
        self._average.restore(own_entry(checkpoint).get("average", {}))
