"""What a learner beside the network must be."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

Kind = Literal["classes", "number", "size"]
Fitted = dict[str, Tensor]

_LARGEST_LOG = 20.0


class Examples(NamedTuple):
    """Weighted rows, and one thing to learn of them."""

    x: Tensor
    """(rows, inputs) in float32, as the table encodes them: not standardized, and with no NaN. The cycles of
    dates come last."""
    y: Tensor
    """Class numbers, which all occur in training; a standardized number; or a size above 0, of mean about 1."""
    weight: Tensor
    """Above 0. A weight of 1 is about one row's worth of evidence."""
    kind: Kind
    outputs: int
    """Scores for each row: a logit for each class or, of two, class 1's alone; the number; or the size's log mean."""
    directions: Tensor
    """For each input, 1 if the score must rise with it, -1 if it must fall, and 0 if it is free."""
    categories: Sequence[slice] = ()
    """The runs of inputs that are one column's 0/1 levels."""

    def losses(self, scores: Tensor) -> Tensor:
        """Each row's negative log likelihood, of (rows, outputs) scores."""
        if self.outputs > 1:
            return cross_entropy(scores, self.y, reduction="none")
        score = scores[:, 0]
        y = self.y.to(score)
        if self.kind == "classes":
            return binary_cross_entropy_with_logits(score, y, reduction="none")
        if self.kind == "number":
            return (score - y).square() / 2
        return y * (-score).clamp(max=_LARGEST_LOG).exp() + score

    def as_columns(self) -> Tensor:
        """y as (rows, outputs) numbers."""
        return torch.eye(self.outputs)[self.y] if self.outputs > 1 else self.y.float()[:, None]


class Learner(ABC):
    """It is fitted once for each fold, and holds no state itself. What `fit` returns goes into the checkpoint."""

    keeps_directions = False
    """Whether it obeys `Examples.directions`, so that a monotone model can use it."""

    stops_early = False
    """Whether `fit` chooses anything by its held-out rows. Its scores of those are then discounted a little."""

    @property
    def name(self) -> str:
        """In results.json."""
        return type(self).__name__.lower()

    @property
    def title(self) -> str:
        """In sentences."""
        return self.name

    def refusal(self, rows: Examples) -> str | None:
        """Why it cannot learn from such rows, if it cannot."""
        return None

    @abstractmethod
    def fit(self, train: Examples, held_out: Examples) -> Fitted:
        """Learn from `train`, the same way each time. `held_out` may say when to stop, and may have no rows."""

    @abstractmethod
    def scores(self, fitted: Fitted, x: Tensor) -> Tensor:
        """(rows, outputs), by torch's operations alone, so that they export. `fitted` is on x's device."""

    def averaged(self, folds: Sequence[Fitted]) -> Fitted | None:
        """One model whose scores are the mean of the folds', which an export and a service then score in one pass.

        It is optional. A subclass may score in another way, so the blend does not use one that is inherited.
        """
        return None
