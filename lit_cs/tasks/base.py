"""The LightningModule that all tasks extend: it builds itself from the data, scores splits, and saves all it knows."""

from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, Self

import pandas as pd
import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn

from lit_cs import checkpoints
from lit_cs.batch import Batch, DataDescription
from lit_cs.errors import UserError, listed, require
from lit_cs.metrics.rows import collected
from lit_cs.nn import Standardizer
from lit_cs.tasks import recipe
from lit_cs.tasks.readout import Evaluation, Readout, weighted_mean


class WeightedTask(LightningModule, ABC):
    """A standardizer and a network, built from the DataModule's description so that a checkpoint needs no data."""

    # A DataModule reads these two.
    needs_numeric_target = False
    needs_whole_set = False

    def __init__(self) -> None:
        super().__init__()
        self.save_hyperparameters(logger=False)
        self._options = dict(self.hparams)  # Lightning drops from `hparams` what it cannot pickle
        self.description: DataDescription | None = None
        self.run_config: dict[str, Any] | None = None
        """The CLI's whole config, which checkpoints then carry."""
        self.evaluations: dict[str, Evaluation] = {}
        self.trained = False
        self._needs_calibration = False
        self._scored: list[Batch] = []

    @abstractmethod
    def build_network(self, data: DataDescription) -> nn.Module: ...

    @abstractmethod
    def build_readout(self, data: DataDescription) -> Readout: ...

    @abstractmethod
    def calibrate(self) -> None:
        """Fit what inference needs on the training rows. It runs before the first use after parameters change."""

    def build(self, data: DataDescription) -> None:
        require(
            bool(data.target_names) == self.needs_numeric_target,
            f"{type(self).__name__} needs {'a numeric target' if self.needs_numeric_target else 'classes'}, "
            "which this data does not give",
        )
        self.readout = self.build_readout(data)
        standardizer = Standardizer()
        standardizer.load_state_dict(data.standardizer)
        self.model = nn.Sequential(OrderedDict(standardizer=standardizer, network=self.build_network(data)))
        self.description = data

    @property
    def data(self) -> Any:
        datamodule = getattr(self.trainer, "datamodule", None)
        require(
            hasattr(datamodule, "load_splits"),
            f"{type(self).__name__} needs a datamodule that extends lit_cs.data.WeightedDataModule",
        )
        return datamodule

    def configure_model(self) -> None:
        if self.description is None and self.trainer.state.fn == "fit":
            self.build(self.data.description)

    def forward(self, x: Tensor) -> Tensor:
        """Raw outputs for unstandardized inputs. `self.readout` gives them their meaning."""
        return self.model(x)

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        self.trained = self._needs_calibration = True

    def _calibrate_if_needed(self) -> None:
        if self._needs_calibration:
            with torch.no_grad(), self.trainer.precision_plugin.forward_context():
                self.calibrate()
            self._needs_calibration = False

    def on_train_end(self) -> None:
        self._calibrate_if_needed()

    def _start_scoring(self) -> None:
        require(
            self.trained or self.trainer.sanity_checking, "this model is not trained: fit it first, or give a ckpt_path"
        )
        self._calibrate_if_needed()
        self._scored = []

    on_validation_start = on_test_start = on_predict_start = _start_scoring

    def _outputs(self, batch: Batch) -> Batch:
        outputs = self(batch.x.to(self.input_dtype))
        return batch._replace(x=outputs.to(torch.promote_types(outputs.dtype, torch.float32)))

    @property
    def input_dtype(self) -> torch.dtype:
        return self.model.get_buffer("standardizer.mean").dtype

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self._scored.append(self._outputs(batch))

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        self._scored.append(self._outputs(batch))

    def predict_step(self, batch: Batch, batch_idx: int) -> pd.DataFrame:
        """This step's predictions from all devices, in input order."""
        return self.readout.table(collected([self._outputs(batch)]).x)

    def _scored_rows(self) -> Batch:
        rows, self._scored = collected(self._scored), []
        require(
            rows.x.isfinite().all(),
            "the model's outputs are not finite: training diverged (lower the learning rate), or an input is extreme",
        )
        return rows._replace(x=rows.x.double(), weight=rows.weight.double())

    def on_validation_epoch_end(self) -> None:
        if self.trainer.sanity_checking:
            return
        rows = self._scored_rows()
        # The weighting counts in this loss alone. Every other figure is weighted by the weight column.
        loss = weighted_mean(self.readout.row_loss(rows.x, rows.y), rows.weight)
        rows = rows._replace(weight=self.data.splits.val.column_weight()[rows.index].double())
        self.readout.tune(rows)
        evaluation = self.readout.evaluate(rows)
        del evaluation.baseline["loss"]
        self._record("val", evaluation._replace(scores=evaluation.scores | {"loss": loss}))

    def on_test_epoch_end(self) -> None:
        self._record("test", self.readout.evaluate(self._scored_rows()))

    def _record(self, split: str, evaluation: Evaluation) -> None:
        self.evaluations[split] = evaluation
        self.log_figures(split, evaluation.scores)

    def log_figures(self, split: str, figures: dict[str, float]) -> None:
        """Log figures that are already the same in every process."""
        for name, value in figures.items():
            self.log(
                f"{split}/{name}",
                value,
                prog_bar=name == "loss",
                on_step=False,
                on_epoch=True,
                batch_size=1,
                sync_dist=True,
            )

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        assert self.description is not None
        self._calibrate_if_needed()
        model, unsaved = ({}, []) if self.run_config else recipe.recipe_of(type(self), self._options)
        checkpoint["state_dict"] = self.state_dict()
        # Lightning would pickle classes and functions here, which weights_only=True refuses.
        checkpoint.pop(self.CHECKPOINT_HYPER_PARAMS_KEY, None)
        checkpoint[checkpoints.KEY] = {
            "format_version": checkpoints.FORMAT_VERSION,
            "config": self.run_config or {"model": model},
            "unsaved_options": unsaved,
            "description": asdict(self.description),
            "readout": self.readout.state(),
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        entry, state = checkpoints.own_entry(checkpoint), checkpoint["state_dict"]
        data = DataDescription(**entry["description"])
        if self.description is None or self.description.fingerprint != data.fingerprint:
            self.build(data)
        if state["model.standardizer.mean"].dtype == torch.float64:
            self.double()
        own = {key: value.shape for key, value in self.state_dict().items()}
        unfit = sorted(key for key in own | state if key not in state or own.get(key) != state[key].shape)
        require(not unfit, f"the model's options do not fit the checkpoint, which differs in {listed(unfit[:3])}")
        self.readout.restore(entry["readout"])
        self.trained, self._needs_calibration = True, False

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: Any, map_location: Any = None, *, allow_modules: Sequence[str] = (), **options: Any
    ) -> Self:
        """The saved task, in evaluation mode, with some of its `options` changed. See `lit_cs.load`."""
        checkpoint = checkpoints.read_checkpoint(checkpoint_path)
        entry = checkpoints.own_entry(checkpoint)
        if "network" in entry["unsaved_options"] and "network" not in options:
            raise UserError(
                f"{checkpoint_path} was trained with a network that is no importable class: pass it as network="
            )
        task = recipe.instantiate(cls, entry["config"]["model"], options, allow_modules)
        task.on_load_checkpoint(checkpoint)
        task.load_state_dict(checkpoint["state_dict"])
        return task.to(map_location or "cpu").eval()
