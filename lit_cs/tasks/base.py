"""The LightningModule that all tasks extend: it builds a TrainedModel for the data, and scores held-out rows."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, Self, cast

import pandas as pd
import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torchmetrics import Metric

from lit_cs.batch import Batch, DataDescription, Needs, Scored, TrainingData
from lit_cs.errors import listed, require, warn
from lit_cs.metrics.figures import OwnMetrics
from lit_cs.model import TrainedModel
from lit_cs.tasks import saving
from lit_cs.tasks.scoring import Evaluation, ScoredRows, collected


class WeightedTask(LightningModule, ABC):
    """Override any step freely. A hook named `on_...` must call its `super()`.

    Args:
        metrics: More torchmetrics metrics, by name. They get the decisions, or a regressor's predictions.
    """

    needs_numeric_target = False
    needs_whole_set = False
    model: TrainedModel

    def __init__(self, *, metrics: dict[str, Metric] | None = None) -> None:
        super().__init__()
        # Checkpoints keep a config in place of these, so Lightning's advice on pickling them does not apply.
        with warnings.catch_warnings(action="ignore"):
            self.save_hyperparameters(logger=False)
        self.given_options = saving.given_options()
        self.lost_options: list[str] = []
        """Those that training had, and that the checkpoint could not hold."""
        self.own_metrics = OwnMetrics(metrics, "model.metrics")
        self.description: DataDescription | None = None
        self.run_config: dict[str, Any] | None = None
        """The CLI's whole config, which checkpoints then carry."""
        self.evaluations: dict[str, Evaluation] = {}
        self.logged_names: set[str] = set()
        """What a subclass or a callback has logged."""
        self.trained = self.needs_calibration = False
        self._scored = ScoredRows()
        self._binding = ExitStack()
        """Holds a batch's weights and folds on the model's layers, from the batch's start to its end."""

    @abstractmethod
    def build_network(self, data: DataDescription) -> nn.Module: ...

    @abstractmethod
    def build_model(self, data: DataDescription) -> TrainedModel: ...

    @abstractmethod
    def calibrate(self) -> None:
        """Fit what inference needs from the training rows, such as batch norm's statistics, after parameters change.

        The probabilities' Calibrator is another matter, which `learn_from` fits.
        """

    @abstractmethod
    def learn_from(self, rows: Scored, weighted: Scored) -> None:
        """Fit the calibrator and the rule on validation rows. `weighted` is the same rows under the weighting."""

    @abstractmethod
    def validation_loss(self, rows: Scored) -> float:
        """`val/loss`, the one figure that the weighting counts in."""

    @abstractmethod
    def evaluate(self, rows: Scored, model: TrainedModel) -> Evaluation: ...

    def as_in_use(self, rows: Scored) -> Scored:
        """Held-out rows, weighted to stand for those that the model will meet."""
        return rows

    def fixed_features(self) -> Callable[[Tensor], Tensor] | None:
        """See `Needs.features`."""
        return None

    def build(self, data: DataDescription) -> None:
        wanted = "a numeric target" if self.needs_numeric_target else "classes"
        require(
            bool(data.target_names) == self.needs_numeric_target,
            f"{type(self).__name__} needs {wanted}, which this data does not give",
        )
        self.model, self.description = self.build_model(data), data

    @property
    def data(self) -> TrainingData:
        datamodule = getattr(self.trainer, "datamodule", None)
        require(
            hasattr(datamodule, "serve"),
            f"{type(self).__name__} trains on a lit_cs DataModule: wrap your Dataset in lit_cs.data.DatasetModule",
        )
        return cast(TrainingData, datamodule)

    @property
    def needs(self) -> Needs:
        return Needs(
            numeric_target=self.needs_numeric_target,
            whole_set=self.needs_whole_set,
            every_held_out_row=bool(self.own_metrics.metrics),
            features=self.fixed_features() if self._trainer and self.description else None,
            trained_on=self.description,
        )

    def configure_model(self) -> None:
        warnings.filterwarnings("ignore", "You have overridden `on_before_batch_transfer` in `LightningModule` but")
        self._tell_needs()
        if self.description is None and self.trainer.state.fn == "fit":
            self.build(self.data.description)
            self._tell_needs()

    def _tell_needs(self) -> None:
        if self._trainer and hasattr(getattr(self.trainer, "datamodule", None), "serve"):
            self.data.serve(self.needs)

    def forward(self, x: Tensor) -> Tensor:
        """(rows, outputs) scores of unstandardized inputs. `self.model.predictions` gives them their meaning."""
        return self.model(x)

    @property
    def input_dtype(self) -> torch.dtype:
        return self.model.input_dtype

    @property
    def readout(self) -> TrainedModel:
        """`model`, under the name by which released programs call its `predictions` and `table`."""
        return self.model

    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Batch:
        if isinstance(batch, Batch):
            return batch
        return self._scored.as_batch(batch, self.model.description, labelled=not self.trainer.predicting)

    def score(self, batch: Batch) -> Scored:
        scores = self(batch.x.to(self.input_dtype))
        return Scored(scores.to(torch.promote_types(scores.dtype, torch.float32)), *batch[1:])

    def validation_step(self, batch: Batch, batch_idx: int) -> Any:
        return self.score(batch)

    def test_step(self, batch: Batch, batch_idx: int) -> Any:
        return self.score(batch)

    def predict_step(self, batch: Batch, batch_idx: int) -> pd.DataFrame:
        """This step's predictions from all devices, in input order."""
        rows = collected([self.score(batch)])
        if self.needs.cost_columns and not self._scored.plain_rows:
            source: Any = self.trainer.predict_dataloaders
            rows = (source if hasattr(source, "held_out") else self.data).held_out(rows, "test")
        return self.model.table(rows.scores, rows.amounts)

    def on_fit_start(self) -> None:
        if not self.training:  # as after loading
            self.train()
        if self.lost_options:
            warn(f"the checkpoint could not hold {listed(self.lost_options)}: to train with them, pass them on loading")

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        self.trained = self.needs_calibration = True

    def on_train_end(self) -> None:
        self.calibrate_if_needed()

    def calibrate_if_needed(self) -> None:
        if self.needs_calibration:
            with torch.no_grad(), self.trainer.precision_plugin.forward_context():
                self.calibrate()
            self.needs_calibration = False

    def _start_scoring(self) -> None:
        require(
            self.trained or self.trainer.sanity_checking, "this model is not trained: fit it first, or give a ckpt_path"
        )
        self.calibrate_if_needed()
        self._scored = ScoredRows()

    def _keep(self, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        if not isinstance(outputs, Scored):  # an overridden step has left the scoring to us
            with self.trainer.precision_plugin.forward_context():
                outputs = self.score(batch)
        self._scored.parts.append(outputs)
        self._binding.close()

    def on_validation_batch_start(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> None:
        if not self._scored.plain_rows:
            self.model.members.know(self.data.fold, self.device)
            self._binding.enter_context(self.model.members.held_out(batch.index))

    on_validation_start = on_test_start = on_predict_start = _start_scoring
    on_validation_batch_end = on_test_batch_end = _keep

    def on_validation_epoch_end(self) -> None:
        if self.trainer.sanity_checking:
            return
        rows, weighted = self._held_out("val")
        if not self._scored.plain_rows:
            self.learn_from(rows, weighted)
        loss = {} if self._scored.plain_rows else {"loss": self.validation_loss(weighted)}
        self._record("val", self.evaluate(rows, self.model).overridden(loss))

    def on_test_epoch_end(self) -> None:
        self._record("test", self.evaluate(self._held_out("test")[0], self.model))

    def _held_out(self, split: str) -> tuple[Scored, Scored]:
        served = self._scored.checked()
        return self.as_in_use(served if self._scored.plain_rows else self.data.held_out(served, split)), served

    def _record(self, split: str, evaluation: Evaluation) -> None:
        self.evaluations[split] = evaluation
        self.log_figures(split, evaluation.figures)

    def log(self, name: str, *args: Any, **kwargs: Any) -> None:
        self.logged_names.add(name)
        super().log(name, *args, **kwargs)

    def log_figures(self, split: str, figures: dict[str, float]) -> None:
        """Log figures that are already the same in every process, unless a subclass has taken the name."""
        for name, value in figures.items():
            if (key := f"{split}/{name}") not in self.logged_names:
                super().log(key, value, name == "loss", on_step=False, on_epoch=True, batch_size=1, sync_dist=True)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.calibrate_if_needed()
        saving.write_entry(self, checkpoint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        saving.restore(self, checkpoint)
        self._tell_needs()

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: Any, map_location: Any = None, *, allow_modules: Sequence[str] = (), **options: Any
    ) -> Self:
        """The saved task, in evaluation mode, with some of its `options` changed. See `lit_cs.load`."""
        return saving.load_task(cls, checkpoint_path, options, allow_modules).to(map_location or "cpu").eval()
