"""Regression by a neural network."""

from collections.abc import Callable
from typing import Any, Literal, cast

from torch import Tensor

from lit_cs._util.per_device import has_float64, moved
from lit_cs.errors import require
from lit_cs.losses import Absolute, Huber, Loss, Squared
from lit_cs.targets import Numbers
from lit_cs.tasks.network import NetworkTask
from lit_cs.tasks.numbers import NumberTask


class Regressor(NumberTask, NetworkTask):
    """A neural regressor for one or several targets. Its scores are in standard deviations of each target.

    Args:
        loss: A name, a Loss, or a function of scores and standardized targets that gives each row's loss.
        huber_delta: Where the loss named huber turns linear, in standard deviations of the target.
    """

    target_kind = Numbers

    def __init__(
        self,
        *,
        loss: Literal["squared", "absolute", "huber"] | Loss | Callable[[Tensor, Tensor], Any] = "squared",
        huber_delta: float = 1.0,
        **kwargs: Any,
    ) -> None:
        named = {"squared": Squared(), "absolute": Absolute(), "huber": Huber(delta=huber_delta)}
        require(not isinstance(loss, str) or loss in named, f"loss is one of {', '.join(named)}, not {loss!r}")
        super().__init__(loss=named[loss] if isinstance(loss, str) else loss, **kwargs)

    def standardized(self, y: Tensor) -> Tensor:
        """Targets on the scale of the scores, which a training step of your own must compare them on."""
        standardized = cast(Numbers, self.model.target).standardized(y)
        return standardized if has_float64(self.device) else moved(standardized, self.device)

    @property
    def needs_calibrator(self) -> bool:
        return self.model.description.wants_calibration
