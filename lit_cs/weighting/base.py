"""What all weighting strategies share: power, cap and scale."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lit_cs._util.stats import check_weights, scale_under_ceiling
from lit_cs.errors import require

_ENOUGH_ROWS = 1000


class Weighting(ABC):
    """A rule for row weights. A subclass writes `raw_weights`, and `fit` if it learns from the training rows.

    Args:
        power: Raise the weights to this power. Under 1, it tempers them; 0 makes them equal.
        cap: The most that a row may weigh, the training rows' mean being 1.
    """

    uses_unlabeled = False
    favours_rare_values = False
    """Of a numeric target. Costs or a coverage then take its place."""
    by_class = False
    """Whether it gives one weight to each class, which then serves a label or a pixel too."""

    def __init__(self, *, power: float = 1.0, cap: float | None = None) -> None:
        require(0 <= power < math.inf, f"the weighting's power must be 0 or more, got {power}")
        require(cap is None or cap >= 1, f"the weighting's cap is a multiple of the mean, so at least 1; got {cap}")
        self.power = power
        self.cap = cap
        self.class_names: Sequence[str] | None = None
        """Set by a DataModule: the classes that `y` numbers, or none at all for numeric targets."""
        self.unlabeled: Tensor | None = None
        """Set by a DataModule: inputs from where the model will be used, if there are any."""
        self.stands_for: Tensor | None = None
        """Set by a DataModule, where the training rows have weights or are a sample: how many rows each stands for."""
        self._scale: float | None = None

    def check_suits(self, y: Tensor, names: Sequence[str]) -> None:  # noqa: B027
        """Before a new run, refuse a target that these weights would mislead on."""

    def fit(self, x: Tensor, y: Tensor) -> None:  # noqa: B027 - not every strategy learns
        """Learn from the training rows."""

    @abstractmethod
    def raw_weights(self, x: Tensor, y: Tensor) -> Tensor:
        """One weight for each row, on any scale."""

    def raw_training_weights(self, x: Tensor, y: Tensor) -> Tensor:
        """The same for the rows that `fit` has seen, where those need other treatment."""
        return self.raw_weights(x, y)

    def fit_weights(self, x: Tensor, y: Tensor, *, unlabeled: Tensor | None = None) -> Tensor:
        """Fit on the training rows and return their weights, of mean 1."""
        x = as_tensor(x)
        y = as_tensor(y)
        require(len(y), "cannot fit weights on no rows")
        self.unlabeled = self.unlabeled if unlabeled is None else as_tensor(unlabeled)
        self.fit(x, y)
        return self._fit_scale(self.raw_training_weights(x, y), len(y))

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        """Weights for other rows, on the training rows' scale."""
        require(self._scale is not None, f"{type(self).__name__} is not fitted: call fit_weights first")
        return self._finished(self.raw_weights(as_tensor(x), as_tensor(y)))

    def class_factors(self, y: Tensor, weight: Tensor, num_classes: int) -> Tensor:
        """How much the training weights favour each class: what a probability must undo. 1 for an unseen class."""
        counts = y.bincount(minlength=num_classes)
        return torch.where(counts > 0, y.bincount(weight.double(), minlength=num_classes) / counts, 1.0)

    def figures(self) -> dict[str, float]:
        """Facts about the fit that belong in a run's results."""
        return {}

    def _typical_rows(self, rows: int) -> np.ndarray:
        """A mask of training rows that are spread as the source's are."""
        if self.stands_for is None:
            return np.ones(rows, bool)
        # A few very heavy rows must not crowd out all the others.
        unit = min(
            float(self.stands_for.max()), 1 / scale_under_ceiling(self.stands_for, min(rows / 4, _ENOUGH_ROWS), 1)
        )
        return np.random.default_rng(0).random(rows) * unit < self.stands_for.numpy()

    def _fit_scale(self, raw: Tensor, rows: int) -> Tensor:
        check_weights(raw, rows)
        require(raw.any(), f"{type(self).__name__} gives every training row the weight 0")
        self._unit = float(raw.max())
        tempered = self._tempered(raw)
        counts = torch.ones_like(tempered) if self.stands_for is None else self.stands_for / self.stands_for.mean()
        mean = float((tempered * counts).mean())
        require(mean > 0, "the weighting and the weight column leave no training row any weight")
        self._scale = scale_under_ceiling(tempered, rows, self.cap, counts) if self.cap else 1 / mean
        return self._finished(raw)

    def _tempered(self, raw: Tensor) -> Tensor:
        return (raw.double() / self._unit).pow_(self.power).masked_fill_(raw == 0, 0.0)

    def _finished(self, raw: Tensor) -> Tensor:
        assert self._scale is not None
        return (self._tempered(raw) * self._scale).clamp_(max=self.cap or math.inf).to(torch.get_default_dtype())


def as_tensor(values: Tensor) -> Tensor:
    """Arrays and lists become tensors. Rows that are read lazily, and a None for unused inputs, stay as they are."""
    return torch.as_tensor(values) if hasattr(values, "__array__") or isinstance(values, list) else values


class Uniform(Weighting):
    """Every row weighs 1."""

    by_class = True

    def raw_weights(self, x: Tensor, y: Tensor) -> Tensor:
        return torch.ones(len(y), device=y.device)
