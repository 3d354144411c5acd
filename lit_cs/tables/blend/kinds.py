"""What a blend does differently for each kind of target."""

from collections.abc import Sequence
from functools import partial

from torch import Tensor
from torch.nn.functional import cross_entropy

from lit_cs.batch import Scored
from lit_cs.decisions.calibrators import class_log_factors, milder_weights
from lit_cs.description import DataDescription
from lit_cs.errors import require
from lit_cs.parts import for_kind
from lit_cs.tables.blend.shares import fitted_shares
from lit_cs.targets import Classes, Target
from lit_cs.targets.base import RowLosses


class BlendOf:
    """A blend's choices for numbers, and for a kind of the user's."""

    def __init__(self, target: Target) -> None:
        self.target = target

    def learner_weights(self, weight: Tensor, y: Tensor, data: DataDescription) -> Tensor:
        """The rows' weights for a learner, from their weights for the network."""
        return weight

    def objective(self, weighted: Scored, losses: RowLosses) -> tuple[Tensor, RowLosses]:
        """The held-out rows' weights and losses, by which the learners get their shares."""
        return weighted.weight, losses

    def shares(self, scores: Tensor, y: Tensor, weight: Tensor, losses: RowLosses, selections: Sequence[int]) -> Tensor:
        """(learners, outputs), from (learners, rows, outputs) held-out scores."""
        return fitted_shares(scores, y, weight, losses, numeric=self.target.numeric, selections=selections)

    def rising_direction(self) -> int:
        """1 if the learners' outputs rise with what `monotone` speaks of, or else -1."""
        return 1

    def what_is_monotone(self) -> str:
        return "the mean" if self.target.costs.given else "the prediction"


class _OfClasses(BlendOf):
    target: Classes

    def learner_weights(self, weight: Tensor, y: Tensor, data: DataDescription) -> Tensor:
        """The weights without the classes' factors: a learner sees all rows at once, and is then calibrated."""
        return weight / class_log_factors(data).exp()[y]

    def objective(self, weighted: Scored, losses: RowLosses) -> tuple[Tensor, RowLosses]:
        return milder_weights(weighted, self.target.data)[0], partial(cross_entropy, reduction="none")

    def rising_direction(self) -> int:
        require(len(self.target.names) == 2, "model.monotone is for two classes or a numeric target")
        self.target.require_positive("model.monotone")
        return 1 if self.target.positive == 1 else -1

    def what_is_monotone(self) -> str:
        return f"the probability of {self.target.names[self.target.positive]!r}"


def blend_of(target: Target) -> BlendOf:
    return for_kind(type(target), "blend", {Classes: _OfClasses, Target: BlendOf})(target)
