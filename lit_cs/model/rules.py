"""From probabilities to decisions."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from scipy.special import expit
from sklearn.metrics import precision_recall_curve
from torch import Tensor

from lit_cs.batch import DataDescription, Scored
from lit_cs.class_names import class_number
from lit_cs.errors import UserError, require
from lit_cs.model.calibrators import class_log_factors
from lit_cs.model.costs import cost_matrix
from lit_cs.model.stage import Stage

_BARRED = -1e30


class DecisionRule(Stage, ABC):
    """A subclass writes `__call__`, and `fit` to learn from held-out rows into `self.learned`."""

    def fit(self, log_probabilities: Tensor, rows: Scored) -> None:
        """Learn from held-out rows and their float64 log probabilities."""

    @abstractmethod
    def __call__(self, log_probabilities: Tensor) -> Tensor:
        """Each row's class number."""

    def describe(self) -> str:
        """A sentence for the report."""
        return f"Predictions are made by {type(self).__name__}."

    @property
    def learns(self) -> bool:
        return type(self).fit is not DecisionRule.fit


class Balanced(DecisionRule):
    """The likeliest class, once the classes are weighted as in training."""

    def __init__(self, logit_adjustment: float = 0.0) -> None:
        self.logit_adjustment = logit_adjustment

    def setup(self, data: DataDescription) -> None:
        super().setup(data)
        priors = torch.tensor(data.class_priors, dtype=torch.float64)
        self.shift = class_log_factors(data) - self.logit_adjustment * priors.masked_fill(priors == 0, 1.0).log()

    def __call__(self, log_probabilities: Tensor) -> Tensor:
        return (log_probabilities + self.shift.to(log_probabilities)).argmax(1)

    def describe(self) -> str:
        return "Each prediction is the likeliest class, once the classes are weighted as in training."


class LeastCost(DecisionRule):
    """The class whose expected cost is least."""

    def __init__(self, costs: dict[Any, dict[Any, float]]) -> None:
        self.costs = costs

    def setup(self, data: DataDescription) -> None:
        super().setup(data)
        self.matrix = cost_matrix(self.costs, data.class_names)

    def __call__(self, log_probabilities: Tensor) -> Tensor:
        return (log_probabilities.exp() @ self.matrix.to(log_probabilities)).argmin(1)

    def describe(self) -> str:
        return "Each prediction is the class with the least expected cost."


def log_odds(log_probabilities: Tensor, number: int) -> Tensor:
    """Of one class against the rest. Summing the rest keeps the order where 1 - p would round to 0."""
    barred = log_probabilities.new_tensor([_BARRED * (other == number) for other in range(log_probabilities.shape[1])])
    return log_probabilities[:, number] - (log_probabilities + barred).logsumexp(1)


class Threshold(Balanced):
    """One class from a tuned probability on, so that it reaches a "recall" or "precision". Else the best other."""

    def __init__(self, figure: str, name: Any, level: float, logit_adjustment: float = 0.0) -> None:
        super().__init__(logit_adjustment)
        require(0 < level <= 1, "a required recall or precision is above 0 and at most 1")
        self.figure, self.name, self.level = figure, name, level

    def setup(self, data: DataDescription) -> None:
        super().setup(data)
        self.number = class_number(self.name, data.class_names, f"model.required_{self.figure}")
        self.requirement = [self.figure, self.number, self.level]
        self.shift[self.number] = _BARRED

    def fit(self, log_probabilities: Tensor, rows: Scored) -> None:
        is_class = rows.y == self.number
        if rows.weight[is_class].any():
            values = (log_odds(log_probabilities, self.number), is_class, rows.weight)
            threshold, reached = self.best_threshold(*(value.numpy() for value in values))
            self.learned = {"requirement": self.requirement, "threshold": threshold, "reached": reached}

    def best_threshold(self, odds: np.ndarray, is_class: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
        """The log-odds from which to answer the class, and the figure that they reach on these rows.

        Among thresholds that meet the requirement, it is the one that is best in the other figure.
        """
        precision, recall, thresholds = precision_recall_curve(is_class, odds, sample_weight=weight)
        required, other = (recall[:-1], precision[:-1]) if self.figure == "recall" else (precision[:-1], recall[:-1])
        met = np.flatnonzero(required >= min(self.level, required.max()) - 1e-12)
        best = met[np.lexsort((required[met], other[met]))[-1]]
        # Halfway to the next lower row, so that rounding cannot move a row across it.
        lower = thresholds[best - 1] if best else thresholds[best] - 1
        return float(thresholds[best] + lower) / 2, float(required[best])

    @property
    def is_tuned(self) -> bool:
        return self.learned.get("requirement") == self.requirement

    def __call__(self, log_probabilities: Tensor) -> Tensor:
        if not self.is_tuned:
            raise UserError(self._why_untuned())
        reaches = log_odds(log_probabilities, self.number) >= self.learned["threshold"]
        return torch.where(reaches, self.number, super().__call__(log_probabilities))

    def _why_untuned(self) -> str:
        def named(figure: str, number: int, level: float) -> str:
            return f"a {figure} of {level} for {self.data.class_names[number]!r}"

        tuned = f"a threshold for {named(*self.learned['requirement'])}" if self.learned else "no threshold"
        return (
            f"this model has {tuned}. One for {named(self.figure, self.number, self.level)} is tuned by `fit`, on "
            "validation rows of that class. Without a new fit, --model.costs can move the decisions"
        )

    def shortfall(self) -> str | None:
        """What the user must know, if the requirement may not hold."""
        if self.learned["reached"] < self.level - 1e-9:
            return (
                f"no threshold reaches a {self.figure} of {self.level} on the validation rows; the best, "
                f"{self.learned['reached']:.3f}, is used"
            )
        return None

    def describe(self) -> str:
        return (
            f"The model answers {self.data.class_names[self.number]!r} from a probability of "
            f"{expit(self.learned['threshold']):.4g}. On the validation rows that gives a {self.figure} of "
            f"{self.learned['reached']:.3f}; {self.level} was required."
        )
