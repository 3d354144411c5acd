"""What contributions and reasons explain, for each kind of target that has them.

This is apart from `views`, since predicting needs no Lightning.
"""

from abc import ABC, abstractmethod

import pandas as pd
import torch
from torch import Tensor

from lit_cs.parts import for_kind
from lit_cs.targets import Classes, Numbers, Target


class Explained(ABC):
    """The values of a row that are split among the columns. `answers` holds a number for each row."""

    def __init__(self, target: Target) -> None:
        self.target = target

    @abstractmethod
    def answers_in(self, table: pd.DataFrame) -> Tensor:
        """From a table of predictions."""

    @abstractmethod
    def values(self, scores: Tensor, answers: Tensor) -> Tensor:
        """(rows, values)."""

    @abstractmethod
    def pushes(self, parts: Tensor) -> Tensor:
        """From (rows, columns, values) parts to how far each column pushes each row towards its prediction."""

    @abstractmethod
    def directions(self, from_typical: Tensor, answers: Tensor, pushes: Tensor) -> Tensor:
        """(rows, inputs): which way a text's scores must move to push each row as its column does."""

    def as_written(self, contributions: Tensor, answers: Tensor) -> Tensor:
        """The base and the columns' parts, as the table of predictions gets them."""
        return contributions

    def meaning_of_sum(self) -> str | None:
        """What those sum to, where the user could not tell."""
        return None


class _LogOdds(Explained):
    """Of each row's answer. Of two classes, the contributions are always the positive one's."""

    target: Classes

    def answers_in(self, table: pd.DataFrame) -> Tensor:
        if self.target.costs.has_actions:  # the class that is likeliest, for its frequency
            probabilities = torch.tensor(table[[f"probability_{name}" for name in self.target.names]].to_numpy())
            return (probabilities / self.target.priors.clamp(min=1e-12)).argmax(1)
        return torch.tensor(pd.Index(self.target.names).get_indexer(table["prediction"]))

    def values(self, scores: Tensor, answers: Tensor) -> Tensor:
        log_probabilities = self.target.log_probabilities(scores)
        others = log_probabilities.scatter(1, answers[:, None], -torch.inf).logsumexp(1, keepdim=True)
        return log_probabilities.gather(1, answers[:, None]) - others

    def pushes(self, parts: Tensor) -> Tensor:
        return parts[:, :, 0]

    def directions(self, from_typical: Tensor, answers: Tensor, pushes: Tensor) -> Tensor:
        of_classes = self.target.data.profile["text_inputs"]
        for_class = torch.full((len(of_classes), from_typical.shape[1]), -1 / (len(of_classes) - 1))
        for number, inputs in enumerate(of_classes):
            for_class[number, inputs] = 1.0
        return for_class[answers].where(pushes[:, None] >= 0, -for_class[answers])

    def as_written(self, contributions: Tensor, answers: Tensor) -> Tensor:
        if len(self.target.names) > 2:
            return contributions
        return contributions.where(answers[:, None] == self.target.positive, -contributions)

    def meaning_of_sum(self) -> str | None:
        if len(self.target.names) > 2:
            return (
                "the log-odds of the class that is likeliest for its frequency"
                if self.target.costs.has_actions
                else None
            )
        self.target.require_positive("--contributions")
        return f"the log-odds of {self.target.names[self.target.positive]!r}"


class _PredictedNumbers(Explained):
    """Under costs, their means."""

    target: Numbers

    def meaning_of_sum(self) -> str | None:
        return "the mean" if self.target.costs.given else None

    def answers_in(self, table: pd.DataFrame) -> Tensor:
        return torch.zeros(len(table), dtype=torch.long)

    def values(self, scores: Tensor, answers: Tensor) -> Tensor:
        return (
            self.target.distribution.means(scores)
            if self.target.costs.given
            else self.target.predictions(scores)["prediction"]
        )

    def pushes(self, parts: Tensor) -> Tensor:
        """What is pushed is the prediction's distance from the typical row's."""
        parts = parts / torch.tensor(self.target.data.target_std)
        return (parts * torch.nn.functional.normalize(parts.sum(1, keepdim=True), dim=2)).sum(2)

    def directions(self, from_typical: Tensor, answers: Tensor, pushes: Tensor) -> Tensor:
        return from_typical


_STOCK: dict[type, type[Explained] | None] = {Classes: _LogOdds, Numbers: _PredictedNumbers, Target: None}


def explained_of(target: Target) -> Explained | None:
    kind = for_kind(type(target), "reasons", _STOCK)
    return kind(target) if kind else None
