"""The LightningModule that all tasks extend. It holds a TrainedModel, and attaches `CostSensitive` to do the rest."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import pandas as pd
import torch
from pytorch_lightning import Callback, LightningModule
from torch import Tensor, nn
from torchmetrics import Metric

from lit_cs._util.nested import map_parts
from lit_cs._util.per_device import MovesAnywhere, has_float64, moved
from lit_cs.batch import Batch, Scored
from lit_cs.callbacks import CostSensitive
from lit_cs.callbacks.scoring import collected
from lit_cs.callbacks.workarounds import callbacks_of, trainer_of, warn_of_other_lightning
from lit_cs.data import WeightedDataModule
from lit_cs.data.requirements import DataRequirements, Serving
from lit_cs.data.seen import Seen
from lit_cs.decisions.options import Decisions
from lit_cs.description import DataDescription
from lit_cs.errors import listed, require
from lit_cs.losses.base import as_loss
from lit_cs.model import TrainedModel
from lit_cs.model.checkpoints import own_entry, read_checkpoint, task_config
from lit_cs.targets import Classes, Evaluation, Target
from lit_cs.tasks import attaching, handover, resuming, saving
from lit_cs.tasks.host import TaskHost


class WeightedTask(LightningModule, MovesAnywhere, ABC):
    """Override any step or hook freely. Only those that are defined here need their `super()`.

    Args:
        metrics: More torchmetrics metrics, by name. They get the decisions, or a regressor's predictions.
    """

    target_kind: type[Target] = Classes
    needs_whole_set = False
    """Whether every step gets all the training rows."""
    model: TrainedModel

    def __init__(self, *, metrics: dict[str, Metric] | None = None) -> None:
        super().__init__()
        # Checkpoints keep a config in place of these, so Lightning's advice on pickling them does not apply.
        with warnings.catch_warnings(action="ignore"):
            self.save_hyperparameters(logger=False)
        self.construction = saving.Construction()
        self.run_config: dict[str, Any] | None = None
        """The CLI's whole config, which checkpoints then carry."""
        self.description: DataDescription | None = None
        """Of the data that the model was built for."""
        self.logged_names: set[str] = set()
        """What a subclass or a callback has logged."""
        self.decisions = Decisions()
        self.callback_options: dict[str, Any] = {"weighted_batch_norm": False, "metrics": metrics}
        """Of `CostSensitive`. A subclass's constructor adds to them."""
        warn_of_other_lightning()

    @cached_property
    def cost_sensitive(self) -> CostSensitive:
        return CostSensitive.for_host(TaskHost(self), **self.callback_options, **vars(self.decisions))

    # Building the model, once the data is known.

    @abstractmethod
    def build_network(self, data: DataDescription) -> nn.Module: ...

    def build_model(self, data: DataDescription) -> TrainedModel:
        decisions = vars(self.decisions)
        return TrainedModel(description=data, network=self.build_network(data), target=self.target_kind, **decisions)

    def build(self, data: DataDescription) -> None:
        wanted = "a numeric target" if self.target_kind.numeric else "classes"
        gives_numbers = bool(data.target_names)
        require(
            gives_numbers == self.target_kind.numeric,
            f"{type(self).__name__} needs {wanted}, which this data does not give",
        )
        self.model = self.build_model(data)
        self.description = data

    def build_for(self, data: WeightedDataModule) -> Seen | None:
        """Build a new run's model. Return the rows that it starts out knowing."""
        self.build(data.description)
        return None

    def data_requirements(self, of_callback: DataRequirements) -> DataRequirements:
        return replace(
            of_callback, target=self.target_kind, trained_on=self.description, whole_set=self.needs_whole_set
        )

    def serving(self, of_callback: Serving) -> Serving:
        return of_callback

    def prepare_for(self, data: WeightedDataModule) -> None:
        """Configure the data, and build a model for it unless there is one."""
        self.cost_sensitive.prepare(data, builds=True)

    def configure_callbacks(self) -> Sequence[Callback]:
        return attaching.not_yet_attached(self.trainer, self._callbacks())

    def configure_model(self) -> None:
        self._attach()
        if self.is_fitting:
            with _defaults_for_data():
                self.prepare_for(self.data)
        else:
            self._configure_data()

    def on_train_start(self) -> None:
        if self.cost_sensitive not in callbacks_of(self.trainer):  # the Tuner drops them all
            self._attach()
            self.cost_sensitive.on_train_start(self.trainer, self)

    @property
    def is_fitting(self) -> bool:
        trainer = trainer_of(self)
        return trainer is not None and trainer.state.fn == "fit"

    def _attach(self) -> None:
        if trainer := trainer_of(self):  # a subclass's configure_callbacks may have left ours out
            attaching.attach(trainer, self._callbacks())

    def _callbacks(self) -> list[Callback]:
        return [self.cost_sensitive]

    def _configure_data(self) -> None:
        if isinstance(data := getattr(trainer_of(self), "datamodule", None), WeightedDataModule):
            self.cost_sensitive.prepare(data, builds=False)

    # Scoring.

    def forward(self, x: Any) -> Tensor:
        """The network's scores of raw inputs. `self.model.predictions` gives them their meaning."""
        return self.model(x)

    def score(self, batch: Batch) -> Scored:
        target = self.model.target
        return target.held_out(target.score(self, self.model.moved(batch.x)), batch)

    def validation_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> Any:
        return self.score(batch)

    def test_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> Any:
        return self.score(batch)

    def predict_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> pd.DataFrame:
        """This step's predictions from all devices, in input order."""
        rows = collected([self.model.with_side_scores(self.score(batch), batch.x)])
        if self.model.target.costs.columns and not self.cost_sensitive.has_plain_rows:
            source: Any = self.trainer.predict_dataloaders
            rows = (source if hasattr(source, "held_out") else self.data).held_out(rows, "test")
        return self.model.table(rows.scores, rows.amounts)

    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Batch:
        """A plain DataLoader can be scored too."""
        return batch if isinstance(batch, Batch) else self.cost_sensitive.as_batch(batch)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        if has_float64(device) or not isinstance(batch, Batch):
            return super().transfer_batch_to_device(batch, device, dataloader_idx)
        x, weight, index = map_parts(lambda part: moved(part, device), (batch.x, batch.weight, batch.index))
        return Batch(x, self._y_on(device, batch.y), weight, index)

    def _y_on(self, device: torch.device, y: Tensor) -> Tensor:
        """Numbers that need float64, such as timestamps, stay where they have it until they are standardized."""
        needs_float64 = y.dtype == torch.float64 and self.model.target.scales_y
        return y if needs_float64 and not has_float64(device) else moved(y, device)

    # What CostSensitive asks of a task, and what it keeps for it.

    @property
    def needs_calibrator(self) -> bool:
        """Whether to warn if no held-out rows calibrate the scores. For some steps and losses a formula will do."""
        return True

    def held_out_losses(self, scores: Tensor, y: Tensor) -> Tensor:
        """Each row's loss, in float64 on the CPU."""
        return self.model.target.row_losses(as_loss(self.target_kind.default_loss()), scores, y)

    @property
    def obstacle_to_blend(self) -> str | None:
        """Why other learners' scores cannot be blended with this task's, if they cannot."""
        return None

    def check_fit(self) -> None:
        require(
            not self.construction.lost,
            f"the checkpoint could not hold {listed(self.construction.lost)}: to go on training, pass it on loading",
        )

    def after_steps(self) -> None:
        """Called before any validation, test or checkpoint that follows a step."""

    def after_training(self) -> None:
        """Called once, when training ends."""

    @property
    def data(self) -> WeightedDataModule:
        return self.cost_sensitive.data

    @property
    def evaluations(self) -> dict[str, Evaluation]:
        return self.cost_sensitive.evaluations

    def log(self, name: str, *args: Any, **kwargs: Any) -> None:
        self.logged_names.add(name)
        super().log(name, *args, **kwargs)

    # Checkpoints.

    def blueprint(self) -> dict[str, Any] | None:
        """The options of a `Blueprint` that makes this model with no task, or None if that takes the task's code."""
        return None

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        saving.save(self, checkpoint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self.is_fitting:
            self.check_can_resume(checkpoint)
        saving.restore(self, checkpoint)
        self._configure_data()

    def _load_from_state_dict(self, state_dict: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        handover.take(self, state_dict)
        super()._load_from_state_dict(state_dict, *args, **kwargs)

    def check_can_resume(self, checkpoint: dict[str, Any]) -> None:
        entry = own_entry(checkpoint)
        saved = task_config(entry)["model"]["init_args"]
        if scale := entry["blueprint"]["options"].get("cosine_head"):  # it may have come with init_from
            saved = saved | {"cosine_head": scale}
        now, unsaved = saving.options_of(self)
        # What no config can hold cannot be compared.
        unknown = dict.fromkeys((*unsaved, *entry["unsaved_options"]))
        resuming.refuse_changes(saved | unknown, now | unknown)

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: Any, map_location: Any = None, *, allow_modules: Sequence[str] = (), **options: Any
    ) -> Self:
        """The saved task, in evaluation mode, with some of its `options` changed. See `lit_cs.load`."""
        task = saving.load_task(cls, read_checkpoint(checkpoint_path), options, allow_modules)
        return task.to(map_location or "cpu")


@contextmanager
def _defaults_for_data() -> Iterator[None]:
    """In `configure_model`, Lightning makes new tensors on the GPU, and under bf16-true in half precision."""
    dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.promote_types(dtype, torch.float32))
    try:
        with torch.device("cpu"):
            yield
    finally:
        torch.set_default_dtype(dtype)
