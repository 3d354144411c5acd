"""All that happens around the steps. The hooks stand in the order in which Lightning calls them."""

from contextlib import ExitStack
from dataclasses import fields
from typing import Any, Self, cast

import pandas as pd
import torch
from pytorch_lightning import LightningModule, Trainer
from torch import nn
from torchmetrics import Metric

from lit_cs._util.stats import derived_seed
from lit_cs.batch import PADDING, Batch, Scored
from lit_cs.callbacks import starting
from lit_cs.callbacks.averaging import MovingAverage
from lit_cs.callbacks.epoch_log import EpochLog
from lit_cs.callbacks.evaluator import Evaluator
from lit_cs.callbacks.host import Host
from lit_cs.callbacks.metric_log import MetricLog
from lit_cs.callbacks.own_module import OwnModule
from lit_cs.callbacks.scoring import check_loaders
from lit_cs.callbacks.workarounds import MeetsModuleEarly, detach, trainer_of, warn_of_other_lightning
from lit_cs.cross_fit import CrossFit
from lit_cs.data import WeightedDataModule
from lit_cs.data.requirements import DataRequirements, Serving
from lit_cs.data.seen import Seen, joined
from lit_cs.decisions.options import Decisions
from lit_cs.errors import listed, require, warn
from lit_cs.inference.predictor import Predictor
from lit_cs.metrics.measuring import OwnMetrics
from lit_cs.model import TrainedModel
from lit_cs.model.checkpoints import FORMAT_VERSION
from lit_cs.nn import convert_batchnorm, recalibrate, sample_weights
from lit_cs.nn.conversion import weighted_layers
from lit_cs.targets import Evaluation, Target
from lit_cs.targets.base import RowLosses

_NOT_TRAINED = (
    "this model is not trained: fit it first, with this same callback, or give a ckpt_path. After ddp_notebook or "
    "ddp_spawn, a LightningModule of your own is opened by lit_cs.load(checkpoint, module=...)"
)


class CostSensitive(MeetsModuleEarly):
    """Gives a LightningModule weighted batch norm, calibrated probabilities, decisions by cost, and their metrics.

    The module's `forward(x)` gives scores, and its steps get a `Batch` from a lit_cs DataModule, with x standardized.
    The tasks attach this callback themselves. Their steps get a raw x, which their model standardizes.

    Args:
        target: The kind of y. By default the DataModule's.
        weighted_batch_norm: Convert the module's batch norm to weighted batch norm (WBN).
        averaging: Score and save a moving average of the parameters, which keeps this share at each step.
        metrics: More torchmetrics metrics, by name. They get the decisions, or the predicted numbers.
        probability_metrics: The same, for metrics that get the probabilities.
        decisions: The Classifier's or the Regressor's options for decisions, such as `costs`, `actions`,
            `class_priors`, `required_recall` and `coverage`.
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
        unknown = set(decisions) - {field.name for field in fields(Decisions)}
        require(not unknown, f"CostSensitive has no option {listed(unknown)}")
        require(0 <= averaging < 1, f"averaging must be at least 0 and under 1, got {averaging}")
        warn_of_other_lightning()
        self._decisions = Decisions(**decisions)
        self._weighted_batch_norm = weighted_batch_norm
        self._averaging = averaging
        self._metrics = OwnMetrics(metrics, "model.metrics")
        self._probability_metrics = OwnMetrics(probability_metrics, "model.probability_metrics")
        self._host: Host = OwnModule(target, decisions)
        self._defers_checks = False
        self._start_anew()

    @classmethod
    def for_host(cls, host: Host, **options: Any) -> Self:
        """A task's own callback."""
        callback = cls(**options)
        callback._host = host
        return callback

    def _start_anew(self) -> None:
        """All the state that belongs to one model. Others may read it, and only this class writes it."""
        self.trained = False
        self.seen: Seen | None = None
        """The rows that the model has learned from."""
        self._evaluator = Evaluator(self._metrics, self._probability_metrics)
        self._average = MovingAverage(self._averaging) if self._averaging else None
        self._metric_log = MetricLog()
        self._epoch = EpochLog(0, 0.0)
        self._cross_fit: CrossFit | None = None
        self._one_fold = False
        self._bound = ExitStack()  # it holds a batch's weights and folds on the layers, from its start to its end
        self._parameters_changed = False
        self._frozen_layers: list[nn.Module] = []

    def predict(self, source: Any, **options: Any) -> pd.DataFrame:
        """The predictions for raw inputs, as `lit_cs.load(...).predict` gives them."""
        self._require_trained()
        if collate_fn := getattr(getattr(trainer_of(self._host.module), "datamodule", None), "collate_fn", None):
            options.setdefault("collate_fn", collate_fn)
        return Predictor(self.model, scorer=self._host.scorer).predict(source, **options)

    @property
    def model(self) -> TrainedModel:
        require(self._host.model, _NOT_TRAINED)
        return cast(TrainedModel, self._host.model)

    @property
    def trainer(self) -> Trainer:
        require(hasattr(self._host, "module"), "this model is not trained: give the callback to a Trainer, and fit")
        return self._host.module.trainer

    @property
    def data(self) -> WeightedDataModule:
        datamodule = getattr(self.trainer, "datamodule", None)
        require(
            isinstance(datamodule, WeightedDataModule),
            "training takes a lit_cs DataModule: wrap your Dataset in lit_cs.data.DatasetModule",
        )
        return cast(WeightedDataModule, datamodule)

    @property
    def evaluations(self) -> dict[str, Evaluation]:
        """The latest of "val" and of "test"."""
        return self._evaluator.evaluations

    @property
    def warnings(self) -> list[str]:
        """Those of the checks against the truth."""
        return self._evaluator.warnings

    @property
    def blending(self) -> Any:
        """What fits the model's blend, if it has one."""
        return self._evaluator.blending

    @property
    def is_of_a_task(self) -> bool:
        return not isinstance(self._host, OwnModule)

    # Before training.

    def on_meeting(self, module: LightningModule) -> None:
        self._host.meet(module)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if self._host.set_up(pl_module):
            if self._host.model is None:
                self._start_anew()
            self.prepare(self.data, builds=stage == "fit")
        elif self._host.module is not pl_module:  # the Trainer has gone on to another task
            detach(trainer, self)

    def prepare(self, data: WeightedDataModule, *, builds: bool) -> None:
        """Give the data its requirements. If it `builds`, a host that has no model then gets one for this data."""
        if builds or self._host.model:
            data.configure(self.requirements())
        if builds and not self._host.model:
            self.seen = self._host.build(data)

    def requirements(self) -> DataRequirements:
        return self._host.requirements(DataRequirements(decisions=self._decisions_in_force, serving=self._serving))

    def _serving(self) -> Serving:
        return self._host.serving(Serving(every_held_out_row=self._needs_every_row))

    @property
    def _decisions_in_force(self) -> Decisions:
        return self._host.model.target.decisions if self._host.model else self._decisions

    @property
    def _needs_every_row(self) -> bool:
        """A metric without weights cannot be given a weighted sample, nor can a threshold's promise rest on one."""
        return bool(self._decisions_in_force.rule_learns or self._metrics.metrics or self._probability_metrics.metrics)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._host.check_restored()
        self._host.check_fit()
        self.model.target.check_fit(validates=self.data.validates)
        if not pl_module.training:  # as after loading
            pl_module.train()
        if self._weighted_batch_norm:
            convert_batchnorm(self.model)
        starting.check_integer_inputs(self._host, self.model, self.data)
        starting.check_training_size(self._host, self.model, self.data)
        starting.check_averaging(trainer, self.model)
        self.seen = joined(self.data.prepared_rows.seen, self.seen)
        self._evaluator.start_fit(self.model, self.data, self._host.obstacle_to_blend)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self.trained:
            starting.start(self.model, self.data)
        self._in_training = self.model
        self._cross_fit = self.data.cross_fit
        self._one_fold = "train" in self.data.serving.one_fold_batches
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
        model = self._in_training
        self._bound.close()
        if self._average:
            self._average.use(model, False)
        # Where plain batch norm was converted to serve folds or several devices, every real row weighs the same.
        weight = batch.weight if self._weighted_batch_norm else batch.index != PADDING
        is_by_member = self._cross_fit and not self._one_fold
        if not (self._weighted_batch_norm or is_by_member):
            weight = weight[:1]  # it then serves any number of rows, as plain batch norm does
        if self._cross_fit:
            binding = self._cross_fit.learning(
                model.network, model.members, weight, batch.index, one_fold=self._one_fold, step=trainer.global_step
            )
        else:
            by_position = self._weighted_batch_norm and not model.target.one_score_a_row
            positions = model.target.position_weights(batch.y) if by_position else None
            binding = sample_weights(model, weight, positions=positions)
        self._bound.enter_context(binding)
        self._bound.enter_context(model.network_only())
        self._bound.enter_context(model.members_drawn())

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        self._bound.close()
        model = self._in_training
        if not self._epoch.batches:
            self._frozen_layers = [layer for layer in weighted_layers(model) if not layer.training]
        self._epoch.add(outputs, batch)
        self.trained = True
        model.note_step()
        self._parameters_changed = True
        if (batch_idx + 1) % trainer.accumulate_grad_batches == 0 or trainer.is_last_batch:
            if self._average:
                self._average.update(model)
            self._epoch.end_step(trainer)
            if 0 <= trainer.max_steps <= trainer.global_step:
                trainer.should_stop = True  # Lightning then validates, though the epoch is cut short

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Log train/loss, the mean of what the steps returned, and the effective sample size and learning rate."""
        self._bound.close()
        # Reading these reduces what was logged with sync_dist. The progress bar has done so in the first process
        # alone, which now waits for the others, and not in our own reduction.
        _ = trainer.callback_metrics
        weighted = self._weighted_batch_norm and len(weighted_layers(self.model)) > len(self._frozen_layers)
        self.log_metrics("train", self._epoch.metrics(trainer, weighted_statistics=weighted))

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._ready_for_inference()
        if self._epoch.batches and self._epoch.number < self.model.description.weights_from_epoch:
            warn("training ended before --data.weights_from_epoch, so the weighting was never used")
        if not self._defers_checks:
            self.check_training()
        self._host.after_training()

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit":
            self._host.after_fit()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._bound.close()

    # From training to inference.

    def _ready_for_inference(self) -> None:
        """Before any validation, test or checkpoint that follows a step."""
        if not self._parameters_changed:
            return
        self._bound.close()
        with torch.no_grad(), self.trainer.precision_plugin.forward_context():
            if self._average:
                self._average.use(self.model, True)
            # Plain batch norm keeps its running averages, as it does everywhere else.
            if self._weighted_batch_norm and weighted_layers(self.model):
                self._recalibrate_batch_norm()
            self._host.after_steps()
        self._parameters_changed = False

    def _recalibrate_batch_norm(self) -> None:
        """Give WBN the statistics of the whole training set."""
        rows = self.data.sample(epoch=self._epoch.number, shared_out=True)
        weight = self._cross_fit.weights(rows.weight, rows.index) if self._cross_fit else rows.weight
        # One pass is not worth a second compilation.
        with torch.compiler.set_stance("force_eager"), self.model.network_only():
            recalibrate(
                self._host.scorer,
                starting.OnModelsDevice(rows.x, self.model),
                weight,
                frozen=self._frozen_layers,
                batch_size=self.data.batch_size,
                positions=self.model.target.position_weights(rows.y),
            )

    # Held-out rows. A test is a validation that learns nothing.

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        check_loaders(trainer)
        if not trainer.sanity_checking:
            self._require_trained()
        self._ready_for_inference()
        self._evaluator.start_pass(
            self.model,
            validates=not (trainer.testing or trainer.predicting),
            in_fit=trainer.state.fn == "fit",
            needs_every_score=self._needs_every_row,
        )

    on_test_start = on_predict_start = on_validation_start

    def as_batch(self, batch: Any) -> Batch:
        """A plain DataLoader's x, (x, y) or (x, y, weight). Its rows have no folds, groups or weighting."""
        return self._evaluator.scored.as_batch(batch, self.model.target, labelled=not self.trainer.predicting)

    @property
    def has_plain_rows(self) -> bool:
        """Whether the rows that are being scored came through `as_batch`."""
        return bool(self._evaluator.scored.plain_rows)

    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Batch, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        """Under cross-fitting, these are training rows, and each is scored by the member that never saw it."""
        _require_batch(batch)
        self._bound.close()
        if self.has_plain_rows:
            return
        self._bound.enter_context(self.model.network_only())
        if cross_fit := self.data.cross_fit:
            one_fold = "val" in self.data.serving.one_fold_batches
            self._bound.enter_context(cross_fit.scoring(self.model.members, batch.index, one_fold=one_fold))
            self._bound.enter_context(self.model.members.recording(self._evaluator.scored.calls))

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
        scores = outputs if isinstance(outputs, Scored) else self._score(batch)  # the user's step may leave it to us
        self._evaluator.scored.add(self.model.with_side_scores(scores, batch.x), self.model.target)
        if self.model.is_blended:
            with self.model.network_only():
                self._evaluator.scored_by_network.add(self._score(batch), self.model.target)
        self._bound.close()

    on_test_batch_end = on_validation_batch_end

    def _score(self, batch: Batch) -> Scored:
        with self.trainer.precision_plugin.forward_context():
            return self._host.score(batch)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Fit the blend's shares, the calibrator and the rule, and log the val/ metrics."""
        if trainer.sanity_checking:
            return
        losses = self._host.held_out_losses
        if self.has_plain_rows:
            self._evaluator.score("val", self.model, None, losses)
        else:
            self._evaluator.validate(self.model, self.data, losses)
        self.log_metrics("val", self.evaluations["val"].figures)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._metric_log.note_other_logs(pl_module)

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        data = None if self.has_plain_rows else self.data
        self._evaluator.score("test", self.model, data, self._host.held_out_losses)
        self.log_metrics("test", self.evaluations["test"].figures)
        self.model.warn_if_stale()
        if not self._is_debugging:
            self._evaluator.check_test(self.model.target, data, self.seen)

    def evaluate(self, rows: Scored, model: TrainedModel, losses: RowLosses | None = None) -> Evaluation:
        """The target's metrics, and the user's, of any model's scores. Another task's needs that task's `losses`."""
        return self._evaluator.evaluate(rows, model.target, losses or self._host.held_out_losses, with_baseline=True)

    def log_metrics(self, split: str, metrics: dict[str, float]) -> None:
        """Log metrics that are already the same in every process, as `split/name`."""
        self._metric_log.log(self.trainer.lightning_module, split, metrics)

    def _require_trained(self) -> None:
        self._host.check_restored()
        require(self.trained, _NOT_TRAINED)

    # Checks against the truth.

    def defer_checks(self) -> None:
        """For a caller that goes on to the best checkpoint, and then calls `check_training` itself."""
        self._defers_checks = True

    def check_training(self, *, will_be_tested: bool = False) -> None:
        if not self._is_debugging:
            needs = self._host.needs_calibrator
            self._evaluator.check_training(self.model.target, needs_calibrator=needs, will_be_tested=will_be_tested)

    @property
    def _is_debugging(self) -> bool:
        """Such a run is not meant to be right."""
        trainer: Any = self.trainer
        return bool(trainer.fast_dev_run or trainer.overfit_batches)

    # Checkpoints. A task calls `entry` and `restore` itself, as Lightning skips callbacks under save_weights_only.

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        self._host.save(checkpoint, self.entry)

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if entry := self._host.load(checkpoint):
            self.restore(entry)
            self.prepare(self.data, builds=False)

    def entry(self) -> dict[str, Any]:
        """This callback's part of a checkpoint's `lit_cs` entry."""
        self._ready_for_inference()
        description = self.requirements().trained_on
        assert description is not None
        return {
            "format_version": FORMAT_VERSION,
            "description": {field.name: getattr(description, field.name) for field in fields(description)},
            "model": self.model.state(),
            "trained": self.trained,
            "average": self._average.state() if self._average else {},
            "seen": self.seen,
        }

    def restore(self, entry: dict[str, Any]) -> None:
        self.model.restore(entry["model"])
        self.trained = entry["trained"]
        self.seen = entry["seen"]
        self._evaluator.restore(self.model)
        if self._average:
            self._average.restore(entry.get("average", {}))
        self._parameters_changed = False


def _require_batch(batch: Any) -> None:
    require(
        isinstance(batch, Batch),
        "CostSensitive needs the Batch of a lit_cs DataModule, which is standardized and weighted: pass "
        "datamodule=, and let batch hooks return a Batch. To predict for other inputs, call the callback's predict",
    )
