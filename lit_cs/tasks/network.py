"""Training a neural network on weighted rows: the network, the step and the optimizer."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch
from pytorch_lightning import Callback
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from lit_cs._util import distributed
from lit_cs.batch import PADDING, Batch
from lit_cs.callbacks.workarounds import trainer_of
from lit_cs.data import WeightedDataModule
from lit_cs.data.requirements import DataRequirements, Serving
from lit_cs.data.seen import Seen
from lit_cs.description import DataDescription
from lit_cs.errors import UserError, listed, require, warn
from lit_cs.losses import Loss
from lit_cs.losses.base import as_loss
from lit_cs.model import TrainedModel
from lit_cs.model.checkpoints import KEY, own_entry
from lit_cs.model.learner import Learner
from lit_cs.model.networks import network_for
from lit_cs.model.trained_model import blend_for
from lit_cs.nn import MLP, CosineLinear, convert_batchnorm
from lit_cs.parts import LEARNERS
from lit_cs.tasks import fine_tuning, optimization
from lit_cs.tasks.base import WeightedTask
from lit_cs.tasks.own_code import MAKE_THE_MODEL, may_mix_rows, overrides, transforms_batches

log = logging.getLogger(__name__)


class NetworkTask(WeightedTask):
    """Minimises mean(weight * loss) by gradient descent. For a kind of target of your own, set `target_kind`.

    Args:
        network: A class, or a function, that takes a row's shape and the number of outputs and makes the network.
            By default MLP, or that of `init_from`.
        loss: A Loss, or a function of scores and y that gives each row's loss. By default the target's own, which for
            classes is CrossEntropy.
        weighted_batch_norm: Convert the network's batch norm to weighted batch norm (WBN).
        cosine_head: Replace the network's last linear layer by one that gives cosines times this scale, such as 30.
        optimizer: Takes the parameters and makes the optimizer. By default AdamW.
        scheduler: Takes the optimizer and makes a learning-rate scheduler. ReduceLROnPlateau follows val/loss.
        scheduler_interval: Whether the scheduler steps after each epoch or each step.
        averaging: Score and save a moving average of the parameters, which keeps this share at each step.
        compile: Run the network through torch.compile.
        blend: For rows of numbers: learners to blend with the network, by their held-out scores. Each is boosting,
            linear or a Learner.
        monotone: Columns with which the prediction must always rise (1) or fall (-1), such as `{debt: 1}`. It is the
            positive class's probability, or the target. Only the learners that can keep that are blended.
        init_from: Start a new run from this checkpoint's network, with its encoding and scaling of the inputs.
        rows_are_new: Declares that the model of `init_from` has seen none of the rows, where it cannot tell.
        train_only: Train only these of the network's modules, by name; or `last`, the output layer.
    """

    default_network: type[nn.Module] = MLP

    def __init__(
        self,
        *,
        # The second form lets the parser take a function that has no annotations.
        network: Callable[[Sequence[int], int], nn.Module] | Callable[[Any, Any], Any] | None = None,
        loss: Loss | Callable[[Tensor, Tensor], Any] | None = None,
        weighted_batch_norm: bool = True,
        cosine_head: float = 0.0,
        optimizer: Callable[[Iterable], Optimizer] | None = None,
        scheduler: Callable[[Optimizer], LRScheduler] | Callable[[Any], Any] | None = None,
        scheduler_interval: Literal["epoch", "step"] = "epoch",
        averaging: float = 0.0,
        compile: bool = False,
        blend: list[Literal["boosting", "linear"] | Learner] | None = None,
        monotone: dict[Any, int] | None = None,
        init_from: str | Path | None = None,
        rows_are_new: bool = False,
        train_only: list[str] | str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require(
            not isinstance(network, nn.Module),
            "network takes a class or a function, such as `lambda shape, outputs: my_network`",
        )
        # Not defaults of the signature: the parser would hand AdamW's weight decay on to whatever a config names.
        self.make_network = network or self.default_network
        self.make_optimizer = optimizer or torch.optim.AdamW
        self.make_scheduler = scheduler
        self.scheduler_interval = scheduler_interval
        self.loss = as_loss(self.target_kind.default_loss() if loss is None else loss)
        require(
            cosine_head >= 0 and not isinstance(cosine_head, bool),
            "cosine_head is the scale of the cosines, such as 30",
        )
        self.cosine_head = cosine_head
        self.compiles = compile
        self.learners = list(LEARNERS) if monotone and not blend else blend
        self.monotone = monotone
        self.learning_rate: float | None = None
        """Takes the place of the optimizer's own. `Tuner.lr_find` sets it."""
        self.earlier_run = None
        if init_from:
            self.earlier_run = fine_tuning.EarlierRun(
                init_from, gives_network=network is None, rows_are_new=rows_are_new
            )
        self.train_only = [train_only] if isinstance(train_only, str) else train_only
        self.optimizer_upkeep = optimization.OptimizerUpkeep()
        self.weighted_batch_norm = weighted_batch_norm
        self.callback_options |= {"weighted_batch_norm": weighted_batch_norm, "averaging": averaging}

    # The step. Under cross-fitting its batch holds rows of all folds, so it must never mix rows: see cross_fit.py.

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        # An ensemble, such as one network for each fold, then gives (rows, members, outputs). One network is as it is.
        with self.model.members_apart():
            scores = self(batch.x)
        return self.batch_loss(self.row_losses(scores, batch.y), batch)

    def batch_loss(self, losses: Tensor, batch: Batch) -> Tensor:
        """mean(weight * loss) of each row's unweighted loss, over the rows of all processes."""
        if losses.shape != batch.weight.shape:
            raise UserError(f'batch_loss takes one loss for each row, not {tuple(losses.shape)}: use reduction="none"')
        weighted = losses * batch.weight
        # The divisor is the number of rows. The batch's own weight sum would undo most of the weighting.
        if distributed.world_size() == 1:
            return weighted.mean()
        # DDP averages gradients over the processes, whose shares of the rows may differ.
        return weighted.sum() * distributed.world_size() / distributed.summed((batch.index != PADDING).sum())

    def row_losses(self, scores: Tensor, y: Tensor) -> Tensor:
        """Each row's unweighted loss. Of (rows, members, outputs) scores, it is the mean of the members' losses."""
        if scores.dim() != 3 or not self.model.target.one_score_a_row:
            return self._losses(scores, y)
        rows, members, _ = scores.shape
        scores = scores[:, :, 0] if self.model.gives_flat_scores else scores
        if not self.loss.is_row_by_row:  # it must not compare one member's scores with another's
            return self.model.members.mean(torch.stack([self._losses(own, y) for own in scores.unbind(1)], 1))
        y_for_each_member = y[:, None].expand(rows, members, *y.shape[1:])
        losses = self._losses(scores.flatten(0, 1), y_for_each_member.flatten(0, 1))
        # Under cross-fitting, the mean leaves out the member of the row's own fold.
        return self.model.members.mean(losses.view(rows, members))

    def _losses(self, scores: Tensor, y: Tensor) -> Tensor:
        losses = self.model.target.row_losses(self.loss, scores, y)
        was_broadcast = losses.shape == (len(y), len(y)) and losses.shape != scores.shape
        if losses.shape[:1] != scores.shape[:1] or was_broadcast:
            raise UserError(f"the loss must return one value for each row, but returned {tuple(losses.shape)}")
        return losses if losses.dim() == 1 else losses.flatten(1).mean(1)

    def held_out_losses(self, scores: Tensor, y: Tensor) -> Tensor:
        y = self.model.moved(y) if y.dtype == torch.float32 else self._y_on(self.device, y)
        return self.row_losses(self.model.moved(scores), y).cpu().double()

    # The optimizer.

    def configure_optimizers(self) -> Any:
        if self.earlier_run and self.description is None:  # there was no checkpoint to resume from either
            self.prepare_for(self.data)
        optimizer = optimization.optimizer_for(self, self.make_optimizer, self.learning_rate)
        return optimization.scheduled(optimizer, self.make_scheduler, self.scheduler_interval)

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        if scheduler not in optimization.following_the_loss(self.trainer):
            super().lr_scheduler_step(scheduler, metric)

    def _callbacks(self) -> list[Callback]:
        return [self.optimizer_upkeep, *super()._callbacks()]

    # The network.

    def build_network(self, data: DataDescription) -> nn.Module:
        outputs = self.target_kind.num_outputs(data)
        return network_for(
            self.make_network, data, outputs, weighted=self.weighted_batch_norm, cosine_head=self.cosine_head
        )

    def build_model(self, data: DataDescription) -> TrainedModel:
        self.loss.setup(data)
        model = super().build_model(self.loss.as_trained(data))
        if heads := [layer for layer in model.network.modules() if isinstance(layer, CosineLinear)]:
            self.loss.meet_cosine_head(heads[-1].scale)
        model.blend = blend_for(self.learners, self.monotone, model.description)
        fine_tuning.freeze(model.network, self.train_only, self.target_kind.num_outputs(data))
        self._convert_plain_batch_norm(model)
        return model

    def build_for(self, data: WeightedDataModule) -> Seen | None:
        return self.earlier_run.start(self, data) if self.earlier_run else super().build_for(data)

    def configure_model(self) -> None:
        if self.earlier_run and self.description is None and not self.earlier_run.exists():
            # A run that resumes needs no such file, and Lightning has yet to say whether this is one.
            self._attach()
            return
        super().configure_model()
        if self.description:
            self._convert_plain_batch_norm(self.model)

    def _convert_plain_batch_norm(self, model: TrainedModel) -> None:
        """With weights of 1 or 0 and the biased variance, WBN is plain batch norm over the rows that count."""
        if self.is_fitting and (self.trainer.world_size > 1 or model.description.folds):
            convert_batchnorm(model, unbiased=self.weighted_batch_norm)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.description:
            fine_tuning.keep_statistics(self.model.network, self.train_only)
        return self

    def data_requirements(self, of_callback: DataRequirements) -> DataRequirements:
        found = super().data_requirements(of_callback)
        return self.earlier_run.requirements(found) if self.earlier_run and self.description is None else found

    def serving(self, of_callback: Serving) -> Serving:
        mixed = [split for split in ("train", "val") if may_mix_rows(self, NetworkTask, split)]
        if not self.loss.is_row_by_row:
            mixed.append("train")
        return replace(of_callback, one_fold_batches=tuple(mixed), features=self._fixed_features())

    def _fixed_features(self) -> Callable[[Tensor], Tensor] | None:
        """A frozen backbone's, which the data computes once."""
        network: Any = self.model.network if self.description else None
        if not (trainer_of(self) and getattr(network, "has_fixed_features", False)):
            return None

        def features(images: Tensor) -> Tensor:
            if not (self.cost_sensitive.trained or self.model.description.origin):
                network.load_pretrained()
            with torch.inference_mode(False), torch.no_grad():
                return network.features(self.model.moved(images)).cpu()

        return features

    def check_fit(self) -> None:
        super().check_fit()
        if not self.cost_sensitive.trained:
            self.loss.check_weights(self.data.description)
        require(
            np.allclose(
                self.loss.as_trained(self.data.description).class_weights,
                self.model.description.class_weights,
                rtol=1e-4,
            ),
            "this model was trained with other weights, or a loss that balances the classes otherwise, and its "
            "probabilities would be wrong: start a new run, from this model with init_from",
        )
        shared = [
            name for name, value in self.named_parameters() if value.requires_grad and not name.startswith("model.")
        ]
        if shared and self.model.description.folds:
            warn(
                f"all folds' members share the parameter {listed(shared)}, which learns from every row, so "
                "out-of-fold scores may be too good. Make it a part of the network, which is copied for each fold"
            )
        if self.model.description.folds and "train" in self.data.serving.one_fold_batches:
            log.info("Code of your own meets the batches, so each is drawn from one fold")
        if self.compiles:
            self.model.compile()

    @property
    def obstacle_to_blend(self) -> str | None:
        if overrides(self, NetworkTask, ["forward", "score"]) or transforms_batches(self, NetworkTask):
            return "code of your own stands between the rows and their scores"
        return None

    # Checkpoints.

    def blueprint(self) -> dict[str, Any] | None:
        if overrides(self, NetworkTask, MAKE_THE_MODEL):
            return None
        return {
            "target": self.target_kind,
            "network": self.make_network,
            "blend": self.learners,
            "weighted_batch_norm": self.weighted_batch_norm,
            "cosine_head": self.cosine_head,
            **vars(self.model.target.decisions),
        }

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint[KEY]["optimizer"] = self.optimizer_upkeep.given

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        entry = own_entry(checkpoint)
        if self.earlier_run and self.description is None:
            self.earlier_run.inherit(self, entry)
        super().on_load_checkpoint(checkpoint)
        self.optimizer_upkeep.saved = entry["optimizer"]
