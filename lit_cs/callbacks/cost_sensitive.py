"""All that happens around the steps. The hooks stand in the order in which Lightning calls them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import fields
from typing import TYPE_CHECKING, Any, cast

import pandas as pd
import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor, nn
from torchmetrics import Metric

from lit_cs._util.stats import derived_seed
from lit_cs.batch import PADDING, Batch, Scored
from lit_cs.callbacks import starting
from lit_cs.callbacks.averaging import MovingAverage
from lit_cs.callbacks.blending import Blending
from lit_cs.callbacks.checks import Checks
from lit_cs.callbacks.epoch_log import EpochLog
from lit_cs.callbacks.own_module import OwnModule
from lit_cs.callbacks.scoring import ScoredRows, require_one_loader
from lit_cs.data import WeightedDataModule
from lit_cs.data.needs import Needs
from lit_cs.data.seen import Seen, joined
from lit_cs.decisions.costs import cost_columns
from lit_cs.decisions.options import Decisions
from lit_cs.errors import listed, require, warn
from lit_cs.inference.predictor import Predictor
from lit_cs.metrics.figures import OwnMetrics
from lit_cs.model import TrainedModel
from lit_cs.model.checkpoints import FORMAT_VERSION
from lit_cs.nn import convert_batchnorm, recalibrate, sample_weights
from lit_cs.nn.conversion import weighted_layers
from lit_cs.targets import Evaluation, Target
from lit_cs.targets.base import RowLosses

if TYPE_CHECKING:
    from lit_cs.tasks import WeightedTask


class CostSensitive(Callback):
    """Gives a LightningModule weighted batch norm, calibrated probabilities, decisions by cost, and their figures.

    The module's `forward(x)` gives scores, and its steps get a `Batch` from a lit_cs DataModule, with x standardized.
    The tasks attach this callback themselves. Their steps get a raw x, which their model standardizes.

    Args:
        target: The kind of y. By default the DataModule's.
        weighted_batch_norm: Convert the module's batch norm to weighted batch norm (WBN).
        averaging: Score and save a moving average of the parameters, which keeps this share at each step.
        metrics: More torchmetrics metrics, by name. They get the decisions, or the predicted numbers.
        probability_metrics: The same, for metrics that get the probabilities.
        decisions: The Classifier's `costs`, `other_costs`, `class_priors`, `required_recall`, `required_precision`,
            `confidence`, `logit_adjustment`, `calibrator` and `rule`.
    """

    def __init__(
        self,
        *,
        target: type[Target] | None = None,
        weighted_batch_norm: bool = True,
        averaging: float = 0.0,
        metrics: dict[str, Metric] | None = None,
        probability_metrics: dict[str, Metric] | None = None,
        **decisions: Any,
    ) -> None:
        self.target = target
        self.weighted_batch_norm = weighted_batch_norm
        self.average = MovingAverage(averaging)
        self.blending = Blending()
        self.metrics = OwnMetrics(metrics, "model.metrics")
        self.probability_metrics = OwnMetrics(probability_metrics, "model.probability_metrics")
        unknown = set(decisions) - {field.name for field in fields(Decisions)}
        require(not unknown, f"CostSensitive has no option {listed(unknown)}")
        self.decisions = Decisions(**decisions)

        self.task: WeightedTask | OwnModule = OwnModule(self)
        """It has the `model` and its `description`, and knows how to `score` a batch and its `held_out_losses`."""
        self.trained = False
        self.evaluations: dict[str, Evaluation] = {}
        """The latest of "val" and of "test"."""
        self.seen: Seen | None = None
        """The rows that the model has learned from."""
        self.scored = ScoredRows()
        self.checks = Checks(self)

        # It holds a batch's weights and folds on the layers, from the batch's start to its end.
        self._bound = ExitStack()
        self._by_fold: Tensor | None = None
        self._parameters_changed = False
        self._frozen_layers: list[nn.Module] = []
        self._epoch = EpochLog(0, 0.0)
        self._logged: set[str] = set()
        self._logged_by_others: set[str] = set()

    def predict(self, source: Any, **options: Any) -> pd.DataFrame:
        """The predictions for raw inputs, as `lit_cs.load(...).predict` gives them."""
        self._require_trained()
        if collate_fn := getattr(getattr(self.trainer, "datamodule", None), "collate_fn", None):
            options.setdefault("collate_fn", collate_fn)
        return Predictor(self.model, scorer=self.task).predict(source, **options)

    @property
    def model(self) -> TrainedModel:
        return self.task.model

    @property
    def trainer(self) -> Trainer:
        return self.task.trainer

    @property
    def data(self) -> WeightedDataModule:
        datamodule = getattr(self.trainer, "datamodule", None)
        require(
            isinstance(datamodule, WeightedDataModule),
            "training takes a lit_cs DataModule: wrap your Dataset in lit_cs.data.DatasetModule",
        )
        return cast(WeightedDataModule, datamodule)

    @property
    def needs(self) -> Needs:
        """What the options ask of the data. The task adds its own."""
        # A metric without weights cannot be given a weighted sample, nor can a threshold's promise rest on one.
        unsampled = self.decisions.rule_learns or self.metrics.metrics or self.probability_metrics.metrics
        return Needs(
            target=self.target,
            cost_columns=cost_columns(self.decisions.costs),
            every_held_out_row=bool(unsampled),
            trained_on=self.task.description,
        )

    # Before training.

    @property
    def log(self) -> Any:
        return self.trainer.lightning_module.log

    @log.setter
    def log(self, of_module: Any) -> None:
        # Lightning sets this before it refuses a module that has no test_step, and it calls no hook that early.
        if isinstance(self.task, OwnModule):
            self.task.add_missing_steps(of_module.__self__)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if isinstance(self.task, OwnModule):
            self.task.attach(pl_module)
        elif self.task is not pl_module:  # the Trainer has gone on to another module
            trainer.callbacks = [one for one in trainer.callbacks if one is not self]  # type: ignore[attr-defined]

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.task.check_fit()
        self.model.target.check_fit(validates=self.data.validates)
        if not pl_module.training:  # as after loading
            pl_module.train()
        if self.weighted_batch_norm:
            convert_batchnorm(self.model)
        starting.check_integer_inputs(self.task, self.data)
        starting.check_averaging(trainer, self.model)
        self.seen = joined(self.data.prepared_rows.seen, self.seen)
        self.blending.start(self.model, self.data, self.task.obstacle_to_blend)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self.trained:
            starting.start(self.model, self.data)
        self._epoch = EpochLog.of(trainer)  # a run that resumes within an epoch skips the next hook

    # A training epoch.

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Dropout then depends on the epoch alone, so a resumed run repeats an unbroken one.
        seed = derived_seed(self.model.description.seed, "dropout", trainer.current_epoch, trainer.global_rank)
        torch.manual_seed(seed)
        self._epoch = EpochLog.of(trainer)

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Batch, batch_idx: int) -> None:
        """Bind the rows' weights here, and not in the step, so that they hold through the backward pass."""
        _require_batch(batch)
        self.unbind()
        self.average.use(self.model, False)
        # Where plain batch norm was converted to serve folds or several devices, every real row weighs the same.
        weight = batch.weight if self.weighted_batch_norm else batch.index != PADDING
        if cross_fit := self.data.cross_fit:
            one_fold = "train" in self.data.needs.one_fold_batches
            binding = cross_fit.learning(
                self.model.network, self.model.members, weight, batch.index, one_fold=one_fold, step=trainer.global_step
            )
        else:
            positions = self.model.target.position_weights(batch.y) if self.weighted_batch_norm else None
            binding = sample_weights(self.model, weight, positions=positions)
        self._bound.enter_context(binding)
        self._bound.enter_context(self.model.blend.off())
        self._bound.enter_context(self.model.members.drawing())

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        self.unbind()
        if not self._epoch.batches:
            self._frozen_layers = [layer for layer in weighted_layers(self.model) if not layer.training]
        self._epoch.add(outputs, batch)
        self.trained = True
        self.model.steps_since_validation += 1
        self._parameters_changed = True
        if (batch_idx + 1) % trainer.accumulate_grad_batches == 0 or trainer.is_last_batch:
            self.average.update(self.model)
            self._epoch.log_step(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Log train/loss, the mean of what the steps returned, and the effective sample size and learning rate."""
        self.unbind()
        weighted = self.weighted_batch_norm and len(weighted_layers(self.model)) > len(self._frozen_layers)
        self.log_figures("train", self._epoch.figures(trainer, weighted_statistics=weighted))

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.ready_for_inference()
        if self._epoch.batches and self._epoch.number < self.model.description.weights_from_epoch:
            warn("training ended before --data.weights_from_epoch, so the weighting was never used")
        if self.checks.at_end_of_training:
            self.checks.after_training()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self.unbind()

    def unbind(self) -> None:
        self._bound.close()

    # From training to inference.

    def ready_for_inference(self) -> None:
        """Before any validation, test or checkpoint that follows a step."""
        if self._parameters_changed:
            with torch.no_grad(), self.trainer.precision_plugin.forward_context():
                self.refresh_from_training_rows()
            self._parameters_changed = False

    def refresh_from_training_rows(self) -> None:
        """Put the averaged parameters in place, and give WBN the statistics of the whole training set."""
        self.unbind()
        self.average.use(self.model, True)
        # Plain batch norm keeps its running averages, as it does everywhere else.
        if not (self.weighted_batch_norm and weighted_layers(self.model)):
            return
        rows = self.data.sample(epoch=self._epoch.number, shared_out=True)
        cross_fit = self.data.cross_fit
        weight = cross_fit.weights(rows.weight, rows.index) if cross_fit else rows.weight
        x = starting.OnModelsDevice(rows.x, self.model)
        # One pass is not worth a second compilation.
        with torch.compiler.set_stance("force_eager"), self.model.blend.off():
            recalibrate(
                self.task,
                x,
                weight,
                frozen=self._frozen_layers,
                batch_size=self.data.batch_size,
                positions=self.model.target.position_weights(rows.y),
            )

    # Held-out rows. A test is a validation that learns nothing.

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        require_one_loader(trainer)
        if not trainer.sanity_checking:
            self._require_trained()
        self.ready_for_inference()
        self.scored = ScoredRows()

    on_test_start = on_predict_start = on_validation_start

    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Batch, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        """Under cross-fitting, these are training rows, and each is scored by the member that never saw it."""
        _require_batch(batch)
        self.unbind()
        if self.scored.plain_rows:
            return
        self._bound.enter_context(self.model.blend.off())
        if cross_fit := self.data.cross_fit:
            one_fold = "val" in self.data.needs.one_fold_batches
            self._bound.enter_context(cross_fit.scoring(self.model.members, batch.index, one_fold=one_fold))
            self._bound.enter_context(self.model.members.recording(self.scored.calls))

    def on_test_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Batch, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        _require_batch(batch)

    on_predict_batch_start = on_test_batch_start

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Batch,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if not isinstance(outputs, Scored):  # a step of the user's has left the scoring to us
            with trainer.precision_plugin.forward_context():
                outputs = self.task.score(batch)
        self.scored.add(outputs)
        self.scored.add_by_fold(outputs, self.model.target)
        self.unbind()

    on_test_batch_end = on_validation_batch_end

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Fit the shares, the calibrator and the rule, and log the val/ figures."""
        self.unbind()
        if trainer.sanity_checking:
            return
        of_network = self.scored.checked()
        if self.scored.plain_rows:  # those of a plain DataLoader are only scored
            self._record("val", self.evaluate(self.as_in_use(of_network), self.model))
            return
        self._by_fold = self.scored.by_fold(len(of_network.y))
        # val/loss chooses the network's best epoch, so unlike the other figures it counts rows as training does.
        if self.blending.is_needed(self.model):
            loss = self._loss_of_network(of_network)
            losses = self.task.held_out_losses
            of_blend = self.blending.blended(self.model, self.data, of_network, losses, refit=self._learns_anew)
            self._by_fold = self.blending.by_fold(self.model, self._by_fold)
            rows = self._learned_from(of_blend)
        else:
            rows = self._learned_from(of_network)
            loss = self.validation_loss(self.model.target.as_averaged(of_network))
        self._record("val", self.evaluate(rows, self.model).overridden({"loss": loss}))

    def _learned_from(self, weighted: Scored) -> Scored:
        """Calibrate on these rows and keep a sample. Return them as the figures count them: by the weight column."""
        target = self.model.target
        by_column = self.data.held_out(weighted, "val")
        self.learn_from(self.as_in_use(by_column), weighted)
        averaged = target.as_averaged(by_column)
        target.kept = target.sample_to_keep(averaged)
        return self.as_in_use(averaged)

    def _loss_of_network(self, weighted: Scored) -> float:
        """Under a calibration of its own, which is then dropped."""
        target = self.model.target
        assert target.calibrator is not None
        of_blend = deepcopy(target.calibrator.learned)
        target.fit_calibrator(self.as_in_use(self.data.held_out(weighted, "val")), weighted, self.task.held_out_losses)
        loss = self.validation_loss(weighted)
        target.calibrator.learned = of_blend
        return loss

    @property
    def _learns_anew(self) -> bool:
        """A later validation of the same model only scores it, unless it has more rows to calibrate on."""
        is_outdated = self.model.steps_since_validation or self.model.fitted_on_a_sample
        return self.trainer.state.fn == "fit" or bool(is_outdated)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._note_other_logs()

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        rows = self.scored.checked()
        rows = self.as_in_use(rows if self.scored.plain_rows else self.data.held_out(rows, "test"))
        self._record("test", self.evaluate(rows, self.model))
        self.model.warn_if_stale()
        self.checks.after_test()

    def as_in_use(self, rows: Scored) -> Scored:
        return self.model.target.as_in_use(rows)

    def learn_from(self, rows: Scored, weighted: Scored) -> None:
        model = self.model
        target = model.target
        was_fitted = target.calibrator is not None and target.calibrator.learned
        is_new = self._learns_anew
        model.steps_since_validation = 0
        model.fitted_on_a_sample = self.data.validates_on_a_sample
        if is_new and (self.task.needs_calibrator or self.decisions.calibrator or was_fitted or model.blend.shares):
            target.fit_calibrator(rows, weighted, self.task.held_out_losses)
            if target.calibrator and self._by_fold is not None:
                target.calibrator.allow_for_averaging(self._by_fold, rows)
        target.fit_rule(target.as_averaged(rows))

    def validation_loss(self, weighted: Scored) -> float:
        return self.model.target.validation_loss(weighted, self.task.held_out_losses)

    def evaluate(self, rows: Scored, model: TrainedModel, losses: RowLosses | None = None) -> Evaluation:
        """The target's figures, and the user's metrics. Another task's model needs that task's `losses`."""
        target = model.target
        with_baseline = self.trainer.state.fn != "fit"
        evaluation = target.evaluate(rows, losses or self.task.held_out_losses, with_baseline=with_baseline)
        own = self.metrics.of(target, rows, "prediction") | self.probability_metrics.of(target, rows, "probabilities")
        bias = self.checks.bias_figures(target, rows) if with_baseline else {}
        return evaluation.overridden(bias | own)

    def _record(self, split: str, evaluation: Evaluation) -> None:
        self.evaluations[split] = evaluation
        self.log_figures(split, evaluation.figures)

    def log_figures(self, split: str, figures: dict[str, float]) -> None:
        """Log figures that are already the same in every process. A name that the module logs itself is left to it."""
        module = self.trainer.lightning_module
        self._note_other_logs()
        with _apart_from_own_logs(module):
            for name, value in figures.items():
                if (key := f"{split}/{name}") not in self._logged_by_others:
                    self._logged.add(key)
                    options: Any = {"on_step": False, "on_epoch": True, "batch_size": 1, "sync_dist": True}
                    LightningModule.log(module, key, value, prog_bar=name == "loss", **options)

    def _note_other_logs(self) -> None:
        self._logged_by_others |= set(self.trainer.callback_metrics) - self._logged

    def _require_trained(self) -> None:
        self.task.check_restored()
        require(self.trained, "this model is not trained: fit it first, with this same callback, or give a ckpt_path")

    # Checkpoints. A task calls `entry` and `restore` itself, as Lightning skips callbacks under save_weights_only.

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if isinstance(self.task, OwnModule):
            self.task.save(checkpoint)

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if isinstance(self.task, OwnModule):
            self.task.load(checkpoint)

    def entry(self) -> dict[str, Any]:
        """This callback's part of a checkpoint's `lit_cs` entry."""
        self.ready_for_inference()
        description = self.task.description
        assert description is not None
        return {
            "format_version": FORMAT_VERSION,
            "description": {field.name: getattr(description, field.name) for field in fields(description)},
            "model": self.model.state(),
            "trained": self.trained,
            "average": self.average.state(),
            "seen": self.seen,
        }

    def restore(self, entry: dict[str, Any]) -> None:
        self.model.restore(entry["model"])
        self.trained = entry["trained"]
        self.average.restore(entry.get("average", {}))
        self.seen = entry["seen"]
        self._parameters_changed = False


def _require_batch(batch: Any) -> None:
    require(
        isinstance(batch, Batch),
        "CostSensitive needs the Batch of a lit_cs DataModule, which is standardized and weighted: pass "
        "datamodule=, and let batch hooks return a Batch. To predict for other inputs, call the callback's predict",
    )


@contextmanager
def _apart_from_own_logs(module: LightningModule) -> Iterator[None]:
    """Lightning refuses one name twice from one hook, and the module's own hook of this name is yet to run."""
    hook = module._current_fx_name
    module._current_fx_name = hook and hook.replace("epoch_end", "epoch_start")
    try:
        yield
    finally:
        module._current_fx_name = hook
