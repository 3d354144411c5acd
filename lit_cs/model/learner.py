"""What a learner beside the network must be."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

Kind = Literal["classes", "labels", "number", "size"]
Fitted = dict[str, Tensor]

_LARGEST_LOG = 20.0


class Examples(NamedTuple):
    """Weighted rows, and one thing to learn of them."""

    x: Tensor
    """(rows, inputs) in float32, as the table encodes them: not standardized, and with no NaN. The cycles of
    dates come last."""
    y: Tensor
    """Class numbers, which all occur in training; a standardized number; or a size above 0, of mean about 1. For
    labels it is (rows, labels) of 0, 1 and NaN, which only a learner that `takes_labels` gets."""
    weight: Tensor
    """Above 0. A weight of 1 is about one row's worth of evidence."""
    kind: Kind
    outputs: int
    """Scores for each row: a logit for each class or, of two, class 1's alone; a logit for each label; the number;
    or the size's log mean."""
    directions: Tensor
    """For each input, 1 if the score must rise with it, -1 if it must fall, and 0 if it is free."""
    categories: Sequence[slice] = ()
    """The runs of inputs that are one column's 0/1 levels."""

    def losses(self, scores: Tensor) -> Tensor:
        """Each row's negative log likelihood, of (rows, outputs) scores."""
        if self.kind == "labels":
            known = (~self.y.isnan()).to(scores)
            return binary_cross_entropy_with_logits(
                scores, self.y.nan_to_num().to(scores), known, reduction="none"
            ).sum(1)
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
        """y as (rows, outputs) numbers. An unknown label is that label's mean."""
        if self.kind == "labels":
            return self.y.where(~self.y.isnan(), self.y.nanmean(0).nan_to_num())
        return torch.eye(self.outputs)[self.y] if self.outputs > 1 else self.y.float()[:, None]

    def of_label(self, label: int) -> "Examples":
        """The rows for which this label is known, with it as two classes."""
        known = ~self.y[:, label].isnan()
        x = self.x if known.all() else self.x[known]
        return self._replace(x=x, y=self.y[known, label].long(), weight=self.weight[known], kind="classes", outputs=1)


class Learner(ABC):
    """It is fitted once for each fold, and holds no state itself. What `fit` returns goes into the checkpoint."""

    keeps_directions = False
    """Whether it obeys `Examples.directions`, so that a monotone model can use it."""

    stops_early = False
    """Whether `fit` chooses anything by its held-out rows. Its scores of those are then discounted a little."""

    takes_labels = False
    """Whether it learns all of a row's labels in one `fit`. If not, it gets each as two classes."""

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

    def refined(self, fitted: Sequence[Fitted], folds: Sequence[tuple[Examples, Examples]]) -> Sequence[Fitted]:
        """The folds' models, after any choice that takes the held-out rows of all. `folds` are as `fit` got them."""
        return fitted

    @abstractmethod
    def scores(self, fitted: Fitted, x: Tensor) -> Tensor:
        """(rows, outputs), by torch's operations alone, so that they export. `fitted` is on x's device."""

    def averaged(self, folds: Sequence[Fitted]) -> Fitted | None:
        """One model whose scores are the mean of the folds', which an export and a service then score in one pass.

        It is optional. A subclass may score in another way, so the blend does not use one that is inherited.
        """
        return None
