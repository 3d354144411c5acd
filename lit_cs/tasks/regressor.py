"""Regression."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from torch import Tensor
from torch.nn import functional

from lit_cs.batch import DataDescription
from lit_cs.errors import require
from lit_cs.tasks.network import NetworkTask
from lit_cs.tasks.target_readout import TargetReadout


class Regressor(NetworkTask):
    """A neural regressor for one or several targets.

    Args:
        loss: The loss of each row and target.
        huber_delta: Where the Huber loss turns linear, in standard deviations of the target.
    """

    needs_numeric_target = True

    def __init__(
        self, *, loss: Literal["squared", "absolute", "huber"] = "squared", huber_delta: float = 1.0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        losses: dict[str, Callable[..., Tensor]] = {
            "squared": functional.mse_loss,
            "absolute": functional.l1_loss,
            "huber": partial(functional.huber_loss, delta=huber_delta),
        }
        require(loss in losses, f"loss is one of {', '.join(losses)}, not {loss!r}")
        require(huber_delta > 0, f"huber_delta must be positive, got {huber_delta}")
        self.loss = losses[loss]

    def build_readout(self, data: DataDescription) -> TargetReadout:
        return TargetReadout(data, self.loss)
