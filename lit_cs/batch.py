"""What a DataModule hands to a task: batches, and one description of the data."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor

PADDING = -1
"""The index of a weightless row that stands in where a process would otherwise get an empty batch."""


class Batch(NamedTuple):
    """Unstandardized inputs, class numbers or (N, m) targets, weights, and each row's position in its split."""

    x: Tensor
    y: Tensor
    weight: Tensor
    index: Tensor  # type: ignore[assignment]  # shadows tuple.index


@dataclass(frozen=True, kw_only=True)
class DataDescription:
    """All that was learned from the training rows. It is stored in checkpoints, so it holds plain values alone."""

    input_shape: list[int]
    standardizer: dict[str, Tensor]
    seed: int
    fingerprint: str
    """A digest of the rows that training sees."""
    encoding: dict[str, Any] | None = None
    """How a table's columns become inputs."""
    figures: dict[str, float] = field(default_factory=dict)
    """Facts about the weights, such as their effective sample size."""

    class_names: list[str] = field(default_factory=list)
    class_counts: list[int] = field(default_factory=list)
    class_priors: list[float] = field(default_factory=list)
    """Each class's share of the training rows, counted by the weight column."""
    class_weights: list[float] = field(default_factory=list)
    """The factor that the weighting gave each class."""

    target_names: list[str] = field(default_factory=list)
    target_mean: list[float] = field(default_factory=list)
    target_std: list[float] = field(default_factory=list)
    target_median: list[float] = field(default_factory=list)
    target_common_ranges: list[list[list[float]]] = field(default_factory=list)
    """For each target, the [low, high] ranges in which training rows are common."""

    @property
    def num_outputs(self) -> int:
        return len(self.class_names or self.target_names)
