"""Training a neural network on weighted rows."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import Any, Literal

import torch
from pytorch_lightning.callbacks import StochasticWeightAveraging, WeightAveraging
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from lit_cs import distributed
from lit_cs.batch import PADDING, Batch, DataDescription
from lit_cs.errors import require
from lit_cs.nn import MLP, convert_batchnorm, recalibrate, sample_weights
from lit_cs.nn.conversion import weighted_layers
from lit_cs.stats import derived_seed
from lit_cs.tasks.base import WeightedTask


class NetworkTask(WeightedTask):
    """Minimises mean(weight * loss) by gradient descent.

    Args:
        network: A class, or a function, that takes a row's shape and the number of outputs and makes the network.
            By default MLP.
        weighted_batch_norm: Convert the network's batch norm to weighted batch norm (WBN).
        optimizer: Takes the parameters and makes the optimizer. By default AdamW.
        scheduler: Takes the optimizer and makes a learning-rate scheduler. ReduceLROnPlateau follows val/loss.
        scheduler_interval: Whether the scheduler steps after each epoch or each step.
        compile: Run the network through torch.compile.
    """

    def __init__(
        self,
        *,
        network: Callable[[Sequence[int], int], nn.Module] | None = None,
        weighted_batch_norm: bool = True,
        optimizer: Callable[[Iterable], Optimizer] | None = None,
        scheduler: Callable[[Optimizer], LRScheduler] | None = None,
        scheduler_interval: Literal["epoch", "step"] = "epoch",
        compile: bool = False,
    ) -> None:
        super().__init__()
        require(
            not isinstance(network, nn.Module),
            "network takes a class or a function, such as `lambda shape, outputs: my_network`",
        )
        # Not defaults of the signature: the parser would hand AdamW's weight decay on to whatever a config names.
        self.make_network, self.make_optimizer = network or MLP, optimizer or torch.optim.AdamW
        self.make_scheduler = scheduler
        self.weighted_batch_norm, self.scheduler_interval, self.compiles = (
            weighted_batch_norm,
            scheduler_interval,
            compile,
        )
        self._binding = ExitStack()
        self._steps: list[tuple[Tensor, Tensor]] = []

    def build_network(self, data: DataDescription) -> nn.Module:
        network = self.make_network(tuple(data.input_shape), data.num_outputs)
        return convert_batchnorm(network) if self.weighted_batch_norm else network

    def configure_model(self) -> None:
        super().configure_model()
        if self.trainer.state.fn == "fit" and not self.weighted_batch_norm and self.trainer.world_size > 1:
            # With equal weights and the biased variance, this is plain batch norm over all devices' rows.
            convert_batchnorm(self.model, unbiased=False)

    def on_fit_start(self) -> None:
        callbacks = self.trainer.callbacks  # type: ignore[attr-defined]
        averaging = any(isinstance(callback, StochasticWeightAveraging | WeightAveraging) for callback in callbacks)
        require(
            not (averaging and weighted_layers(self.model)),
            "weight averaging would leave weighted batch norm with another model's statistics: remove the callback, "
            "or give --model.weighted_batch_norm false",
        )
        if not self.trained and hasattr(self.model.network, "load_pretrained"):
            self.model.network.load_pretrained()  # type: ignore[union-attr, operator]
        if self.compiles:
            self.model.compile()

    def configure_optimizers(self) -> Any:
        optimizer = self.make_optimizer([parameter for parameter in self.parameters() if parameter.requires_grad])
        if self.make_scheduler is None:
            return optimizer
        scheduler = self.make_scheduler(optimizer)
        plateau = {"monitor": "val/loss", "strict": False} if isinstance(scheduler, ReduceLROnPlateau) else {}
        require(not plateau or self.data.splits.val, "ReduceLROnPlateau follows val/loss: raise --data.val_fraction")
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": scheduler, "interval": self.scheduler_interval, **plateau},
        }

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        if not isinstance(scheduler, ReduceLROnPlateau):
            scheduler.step()

    def on_validation_epoch_end(self) -> None:
        super().on_validation_epoch_end()
        # Lightning would step it after the epoch's checkpoint is written, and a resumed run would miss that step.
        fitting = self.trainer.state.fn == "fit" and not self.trainer.sanity_checking
        if fitting and isinstance(scheduler := self.lr_schedulers(), ReduceLROnPlateau):
            scheduler.step(self.evaluations["val"].scores["loss"])

    def on_train_epoch_start(self) -> None:
        assert self.description is not None
        # Dropout then depends on the epoch alone, so a resumed run repeats an unbroken one.
        torch.manual_seed(derived_seed(self.description.seed, "dropout", self.current_epoch, self.global_rank))
        self._steps = []
        self._learning_rate = float(self.trainer.optimizers[0].param_groups[0]["lr"])

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        # Bound here and not in training_step, so that the weights hold through the backward pass.
        weight = batch.weight if self.weighted_batch_norm else batch.index != PADDING
        self._binding.close()
        self._binding.enter_context(sample_weights(self.model, weight))

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        outputs = self(batch.x)
        assert self.description is not None
        if outputs.dim() not in (2, 3) or outputs.shape[-1] != self.description.num_outputs:
            require(
                False,
                f"the network must return (rows, {self.description.num_outputs}), but returned {tuple(outputs.shape)}",
            )
        weighted = self.readout.row_loss(outputs, batch.y) * batch.weight
        # The divisor is the number of rows. The batch's own weight sum would undo most of the weighting.
        if distributed.world_size() == 1:
            return weighted.mean()
        # DDP averages gradients over the processes, whose shares of the rows may differ.
        return weighted.sum() * distributed.world_size() / distributed.summed((batch.index != PADDING).sum())

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        super().on_train_batch_end(outputs, batch, batch_idx)
        self._binding.close()
        self._steps.append((outputs["loss"], batch.weight))

    def on_train_epoch_end(self) -> None:
        if not self._steps:
            return
        losses, weights = zip(*self._steps, strict=True)
        weight = nn.utils.rnn.pad_sequence(list(weights), batch_first=True).float()
        loss, total, squares = distributed.summed(
            torch.stack([torch.stack(losses).float(), weight.sum(1), weight.square().sum(1)])
        )
        require(
            loss.isfinite().all(),
            f"the training loss is not finite in epoch {self.current_epoch}: lower the learning rate",
        )
        figures = {
            "loss": float(loss.mean()) * self.trainer.accumulate_grad_batches / distributed.world_size(),
            "effective_sample_size": float((total.square() / squares).nan_to_num(0.0).mean()),
            "learning_rate": self._learning_rate,
        }
        self.log_figures("train", figures)

    def calibrate(self) -> None:
        # Plain batch norm keeps its running averages, as it does everywhere else.
        if self.weighted_batch_norm and weighted_layers(self.model):
            x, weight = self.data.calibration_batch()
            with torch.compiler.set_stance("force_eager"):  # one pass is not worth a second compilation
                recalibrate(self.model, x.to(self.input_dtype), weight)
