"""What a target gives the checks, to set its predictions against the held-out truth."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from lit_cs.description import DataDescription

DRIFT = "These rows have probably drifted from the training rows: train again on recent ones"


class Outcomes(NamedTuple):
    """Held-out rows' (rows, names) probabilities or predicted numbers, beside the truth and each cell's weight."""

    expected: Tensor
    truth: Tensor
    weight: Tensor
    units: Tensor
    """Rows that share this number are not independent."""
    main: int
    """The column that `bias` is of."""
    cause_of_bias: str = DRIFT

    @property
    def share(self) -> Tensor:
        """Each cell's part of its column's weight."""
        return self.weight / self.weight.sum(0)

    def means(self) -> tuple[Tensor, Tensor]:
        """Each column's mean prediction, and its mean truth."""
        share = self.share
        return (share * self.expected).sum(0), (share * self.truth).sum(0)

    def wording(self, name: str) -> tuple[str, str]:
        """What a message calls the predicted sum, and the real one."""
        return f"the predicted total of {name!r} is", "the real one"

    def variance_of_gap(self, measured: Tensor, data: DataDescription) -> Tensor:
        """Of each column's bias: what is `measured` on these rows, and the training rows' own sampling error."""
        share = self.share
        errors = self.expected - self.truth
        spread = (share * (errors - (share * errors).sum(0)).square()).sum(0)
        return measured + spread / data.figures.get("training_rows", math.inf)

    def can_show_bias(self, split: str) -> Tensor:
        """For each column."""
        return torch.ones(self.truth.shape[1], dtype=torch.bool)


class Frequencies(Outcomes):
    """Outcomes that are probabilities, beside a truth of 0 or 1."""

    def wording(self, name: str) -> tuple[str, str]:
        return f"the summed probabilities of {name!r} are", "the real count"

    def variance_of_gap(self, measured: Tensor, data: DataDescription) -> Tensor:
        # The rows may show fewer of a class than the probabilities make likely, or none.
        implied = (self.share.square() * self.expected * (1 - self.expected)).sum(0)
        rate = torch.maximum(*self.means())
        return measured.maximum(implied) + rate.square() / torch.tensor(data.class_counts).clamp(min=1)

    def can_show_bias(self, split: str) -> Tensor:
        is_present = (self.weight * self.truth).sum(0) > 0
        return is_present | (split != "val")  # a class that lies in one fold is never held out
