"""What a loss is."""

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor, nn

from lit_cs.description import DataDescription
from lit_cs.errors import require


class Loss(nn.Module, ABC):
    """A loss for each row. A subclass writes `forward`, and `setup` if it needs to know the data."""

    balances = False
    """Whether the loss makes all classes count alike, whatever the weights."""
    takes_shares = False
    """Whether `y` may hold (rows, classes) shares, as after mixup. If not, it is called once for each class."""
    is_row_by_row = False
    """Declares that no row's loss depends on another row, so that a batch may hold several folds. Such a loss gets a
    logit for each class. Any other gets scores in the network's own shape."""
    is_binary_cross_entropy = False
    is_softmax = False
    """These two are of torch's losses, which take scores and y in forms of their own."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        declared_by: Any = next(base for base in cls.__mro__ if "is_row_by_row" in vars(base))
        if cls.forward is not declared_by.forward:  # the promise was of another `forward`
            cls.is_row_by_row = False

    def setup(self, data: DataDescription) -> None:
        """Take what is needed from the training rows' description, such as `class_counts`."""

    def meet_cosine_head(self, scale: float) -> None:
        """After `setup`, if the scores are cosines times this scale."""

    def check_weights(self, data: DataDescription) -> None:
        """Before a new run, refuse row weights that do not go with this loss."""

    def as_trained(self, data: DataDescription) -> DataDescription:
        """The description, with the class weights that training under this loss really has."""
        if not self.balances:
            return data
        return replace(data, class_weights=[1 / prior if prior else 0.0 for prior in data.class_priors], temper=1.0)

    @abstractmethod
    def forward(self, scores: Tensor, y: Tensor) -> Tensor:
        """Unweighted losses of (rows, outputs) scores. `y` holds class numbers, or standardized targets."""


class _Given(Loss):
    """A function, or a module such as `nn.CrossEntropyLoss()`. Its own mean would leave nothing to weight."""

    def __init__(self, function: Any) -> None:
        super().__init__()
        if hasattr(function, "reduction"):
            function = copy.copy(function)
            function.reduction = "none"
        elif inspect.isfunction(getattr(function, "func", function)):
            takes_reduction = "reduction" in inspect.signature(function).parameters
            function = partial(function, reduction="none") if takes_reduction else function
        self.function = function

    @property
    def is_row_by_row(self) -> bool:  # type: ignore[override]
        return self._name_in_torch is not None

    @property
    def is_binary_cross_entropy(self) -> bool:  # type: ignore[override]
        return self._name_in_torch in ("BCEWithLogitsLoss", "binary_cross_entropy_with_logits")

    @property
    def is_softmax(self) -> bool:  # type: ignore[override]
        return self._name_in_torch in ("CrossEntropyLoss", "cross_entropy", "NLLLoss", "nll_loss")

    @property
    def _name_in_torch(self) -> str | None:
        function = getattr(self.function, "func", self.function)
        if not getattr(function, "__module__", "").startswith("torch.nn."):
            return None
        return getattr(function, "__name__", type(function).__name__)

    def check_weights(self, data: DataDescription) -> None:
        require(
            self._class_weights(data) is None or len(set(data.class_weights)) <= 1,
            "the loss has class weights of its own, and the weighting would weight the classes once more. Drop the "
            "loss's, or give --data.weighting Uniform",
        )

    def as_trained(self, data: DataDescription) -> DataDescription:
        """Decisions then follow the loss's class weights, as they do a weighting's."""
        own = self._class_weights(data)
        if own is None or len(own) != len(data.class_weights) or len(set(data.class_weights)) > 1:
            return data
        return replace(data, class_weights=own, temper=1.0)

    def _class_weights(self, data: DataDescription) -> list[float] | None:
        """As torch's losses have them, unless they favour no class."""
        given = (
            dict(self.function.named_buffers())
            if isinstance(self.function, nn.Module)
            else getattr(self.function, "keywords", {})
        )
        if (of_positives := given.get("pos_weight")) is not None:
            factors = of_positives.flatten().tolist()
            factors = [1.0, *factors] if len(factors) == 1 and len(data.class_names) == 2 else factors
            return factors if set(factors) != {1.0} else None
        factors = [] if given.get("weight") is None else given["weight"].flatten().tolist()
        return factors if len(set(factors)) > 1 else None

    def forward(self, scores: Tensor, y: Tensor) -> Tensor:
        return self.function(scores, y)


def as_loss(loss: Callable[[Tensor, Tensor], Tensor]) -> Loss:
    require(
        callable(loss) and not inspect.isclass(loss),
        f"loss takes an object or a function of scores and targets, such as Focal(), not {loss!r}",
    )
    return loss if isinstance(loss, Loss) else _Given(loss)
