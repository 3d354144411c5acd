"""What training needs from a posterior estimator."""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor

from lit_cs.errors import require


class Objective(ABC):
    """The result of step 1: segments of rows along the boundary, which stay fixed through step 2."""

    @abstractmethod
    def loss(self, centres: Tensor, *, weighted: bool) -> tuple[Tensor, Tensor]:
        """The loss, and U = 1 - entropy of each estimated posterior."""

    @abstractmethod
    def step(self, gradient: Tensor, progress: float) -> Tensor:
        """What to subtract from the prototypes, when a share `progress` of all steps is done."""


class PosteriorEstimator(ABC):
    """Step 1 of training, with the schedule that suits it."""

    def __init__(self, *, prototypes: int, steps: int, estimate_every: int, step_size: float, neighbours: int) -> None:
        counts = {"prototypes": prototypes, "estimate_every": estimate_every, "neighbours": neighbours}
        for name, value in (counts | {"step_size": step_size}).items():
            require(value > 0, f"the estimator's {name} must be positive, got {value}")
        require(steps >= 0, f"the estimator's steps must not be negative, got {steps}")
        self.prototypes = prototypes
        self.steps = steps
        self.estimate_every = estimate_every
        self.step_size = step_size
        self.neighbours = neighbours

    @abstractmethod
    def estimate(
        self, centres: Tensor, x: Tensor, y: Tensor, weight: Tensor, generator: torch.Generator
    ) -> Objective | None:
        """Find the segments of the current boundary, or None if none is valid."""


def uncertainty_gap(log_odds: Tensor) -> Tensor:
    """U = 1 - H(sigmoid(log_odds)), with H in bits: 0 on a Bayes boundary, and 1 where one class is certain."""
    softplus = torch.nn.functional.softplus
    entropy = log_odds.sigmoid() * softplus(-log_odds) + (-log_odds).sigmoid() * softplus(log_odds)
    return 1 - entropy / math.log(2)


def gaussian_kernel(u: Tensor) -> Tensor:
    """exp(-u^2 / 2), kept off 0 so that a ratio of sums is always defined."""
    return (-0.5 * u.square()).clamp(min=-60.0).exp()


def pick(centres: Tensor, classes: Tensor, numbers: Tensor) -> Tensor:
    """For each row, the prototype `numbers[row, class]` of its class in `classes`."""
    flat = classes * centres.shape[1] + numbers.gather(1, classes[:, None])[:, 0]
    return centres.flatten(0, 1).index_select(0, flat)
