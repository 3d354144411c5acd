"""From probabilities to decisions."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from lit_cs.batch import Scored
from lit_cs.decisions.calibrators import class_log_factors
from lit_cs.decisions.stage import Stage
from lit_cs.description import DataDescription


class DecisionRule(Stage, ABC):
    """A subclass writes `__call__`, and `fit` to learn from held-out rows into `self.learned`."""

    def fit(self, log_probabilities: Tensor, rows: Scored) -> None:
        """Learn from held-out rows and their float64 log probabilities."""

    @abstractmethod
    def __call__(self, log_probabilities: Tensor, expected_costs: Tensor) -> Tensor:
        """Each row's answer, by number, from (rows, classes) log probabilities and (rows, answers) expected costs.

        The probabilities are for the training rows' frequencies, so a balanced or tuned rule does not move with
        `class_priors`. The answers' expected costs are for the real frequencies.
        """

    def describe(self) -> str:
        """A sentence for the report."""
        return f"Predictions are made by {type(self).__name__}."

    @property
    def learns(self) -> bool:
        return type(self).fit is not DecisionRule.fit


class Balanced(DecisionRule):
    """The likeliest class, once the classes are weighted by the weighting."""

    def __init__(self, logit_adjustment: float = 0.0) -> None:
        self.logit_adjustment = logit_adjustment

    def setup(self, data: DataDescription) -> None:
        super().setup(data)
        priors = torch.tensor(data.class_priors, dtype=torch.float64)
        unit = class_log_factors(data) / data.temper
        self._full_shift = unit - self.logit_adjustment * priors.masked_fill(priors == 0, 1.0).log()
        self.shift = self._full_shift.clone()

    def trust(self, factors: Tensor) -> None:
        """Multiply each class's weight by its factor, though never to below the commonest class's."""
        least = self._full_shift.minimum(self._full_shift[self.data.commonest_class])
        self.shift = (self._full_shift + factors.log()).maximum(least)

    def __call__(self, log_probabilities: Tensor, expected_costs: Tensor) -> Tensor:
        return (log_probabilities + self.shift.to(log_probabilities)).argmax(1)

    def describe(self) -> str:
        return "Each prediction is the likeliest class, once the classes are weighted by the weighting."


class LeastCost(DecisionRule):
    """The class, or the action, whose expected cost is least."""

    def __call__(self, log_probabilities: Tensor, expected_costs: Tensor) -> Tensor:
        return expected_costs.argmin(1)

    def describe(self) -> str:
        return "Each prediction is the answer with the least expected cost."
