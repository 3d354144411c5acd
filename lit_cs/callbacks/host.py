"""The one interface through which `CostSensitive` meets a task, or a LightningModule of the user's."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from pytorch_lightning import LightningModule
from torch import Tensor, nn

from lit_cs.batch import Batch, Scored
from lit_cs.data import WeightedDataModule
from lit_cs.data.requirements import DataRequirements, Serving
from lit_cs.data.seen import Seen
from lit_cs.model import TrainedModel


class Host(ABC):
    """It owns the model. The callback asks it, and it never writes to the callback."""

    module: LightningModule
    """What the Trainer runs."""
    scorer: nn.Module
    """It gives the scores of raw inputs."""

    @property
    @abstractmethod
    def model(self) -> TrainedModel | None:
        """None until it is built or loaded."""

    @abstractmethod
    def requirements(self, of_callback: DataRequirements) -> DataRequirements:
        """Return the callback's data requirements, with the host's added."""

    @abstractmethod
    def serving(self, of_callback: Serving) -> Serving:
        """The same for the batches."""

    @abstractmethod
    def build(self, data: WeightedDataModule) -> Seen | None:
        """Make the model for a new run. Return the rows that it starts out knowing."""

    @abstractmethod
    def score(self, batch: Batch) -> Scored: ...

    @abstractmethod
    def held_out_losses(self, scores: Tensor, y: Tensor) -> Tensor:
        """Each row's loss, in float64 on the CPU."""

    @property
    def needs_calibrator(self) -> bool:
        """Whether the probabilities may be far off if no held-out rows calibrate them. It only decides a warning."""
        return True

    @property
    def obstacle_to_blend(self) -> str | None:
        """Why other learners' scores cannot be blended with these, if they cannot."""
        return None

    def check_fit(self) -> None:  # noqa: B027
        """Before training, refuse what cannot work."""

    def after_steps(self) -> None:  # noqa: B027
        """Called before any validation, test or checkpoint that follows a step."""

    def after_training(self) -> None:  # noqa: B027
        """Called once, when training ends."""

    def after_fit(self) -> None:  # noqa: B027
        """Called after that, and after the last checkpoint."""

    # A task sees to the rest in its own hooks, which Lightning calls in every case.

    def meet(self, module: LightningModule) -> None:  # noqa: B027
        """Called as soon as a Trainer has both the module and the callback."""

    def set_up(self, module: LightningModule) -> bool:
        """Called at the start of each fit or test. Return whether the callback is to prepare the data now."""
        return False

    def check_restored(self) -> None:  # noqa: B027
        """Refuse a checkpoint that has not given the callback its state."""

    def save(self, checkpoint: dict[str, Any], entry_of_callback: Callable[[], dict[str, Any]]) -> None:  # noqa: B027
        """Add the `lit_cs` entry."""

    def load(self, checkpoint: dict[str, Any]) -> dict[str, Any] | None:
        """Build the checkpoint's model, and return the entry for the callback to restore."""
        return None
