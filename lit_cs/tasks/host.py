"""The host through which `CostSensitive` meets a task."""

from typing import Any

from torch import Tensor

from lit_cs.batch import Batch, Scored
from lit_cs.callbacks.host import Host
from lit_cs.data import WeightedDataModule
from lit_cs.data.requirements import DataRequirements, Serving
from lit_cs.data.seen import Seen
from lit_cs.model import TrainedModel
from lit_cs.tasks import handover


class TaskHost(Host):
    """It hands each question on to the `WeightedTask` method of that name, which a subclass may override."""

    def __init__(self, task: Any) -> None:
        self._task = self.module = self.scorer = task

    @property
    def model(self) -> TrainedModel | None:
        return None if self._task.description is None else self._task.model

    def requirements(self, of_callback: DataRequirements) -> DataRequirements:
        return self._task.data_requirements(of_callback)

    def serving(self, of_callback: Serving) -> Serving:
        return self._task.serving(of_callback)

    def build(self, data: WeightedDataModule) -> Seen | None:
        return self._task.build_for(data)

    def score(self, batch: Batch) -> Scored:
        return self._task.score(batch)

    def held_out_losses(self, scores: Tensor, y: Tensor) -> Tensor:
        return self._task.held_out_losses(scores, y)

    @property
    def needs_calibrator(self) -> bool:
        return self._task.needs_calibrator

    @property
    def obstacle_to_blend(self) -> str | None:
        return self._task.obstacle_to_blend

    def check_fit(self) -> None:
        self._task.check_fit()

    def after_steps(self) -> None:
        self._task.after_steps()

    def after_training(self) -> None:
        self._task.after_training()

    def after_fit(self) -> None:
        handover.offer(self._task)
