"""The contract between a DataModule and a task, which never import each other."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from torch import Tensor

PADDING = -1
"""The index of a weightless row that stands in where a process would otherwise get an empty batch."""


class Batch(NamedTuple):
    """Unstandardized inputs, class numbers or (N, m) targets, weights, and each row's position in its split."""

    x: Tensor
    y: Tensor
    weight: Tensor
    index: Tensor  # type: ignore[assignment]  # shadows tuple.index


class Scored(NamedTuple):
    """Held-out rows: the network's (rows, outputs) scores, targets, the weight column, and positions in the split."""

    scores: Tensor
    y: Tensor
    weight: Tensor
    index: Tensor  # type: ignore[assignment]
    group: Tensor | None = None
    """Rows of one group are not independent."""
    amounts: Tensor | None = None
    """The rows' values of the columns that costs name."""

    def take(self, rows: Tensor) -> "Scored":
        return Scored(*(values if values is None else values[rows] for values in self))  # type: ignore[arg-type]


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
    profile: dict[str, Any] = field(default_factory=dict)
    """How their values are spread."""
    white: int = 65535
    """The level that a 16-bit image's white has."""
    figures: dict[str, float] = field(default_factory=dict)
    """Facts about the weights, such as their effective sample size."""
    folds: int = 0
    temper: float = 1.0
    """Training used the weighting's weights to this power."""
    weights_from_epoch: int = 0
    wants_calibration: bool = False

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
    target_histogram: list[list[list[float]]] = field(default_factory=list)
    """For each target, evenly spaced values and their shares of the training weight."""

    @property
    def num_outputs(self) -> int:
        return len(self.class_names or self.target_names)


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What a task asks of the data."""

    numeric_target: bool | None = None
    whole_set: bool = False
    """Every step gets all the training rows."""
    ranks: bool | None = None
    """Whether the inputs come with their ranks. By default the data's own option decides."""
    every_held_out_row: bool = False
    """No sample may stand in for the out-of-fold rows."""
    cost_columns: tuple[str, ...] = ()
    features: Callable[[Tensor], Tensor] | None = None
    """What never changes of the model's work on an input. Training and validation batches hold this in its place."""
    trained_on: DataDescription | None = None
    """What the model was built for, which may come from a checkpoint."""


class TrainingData(Protocol):
    """What a task may ask of a DataModule, beside its loaders."""

    def serve(self, needs: Needs) -> None: ...

    @property
    def description(self) -> DataDescription: ...

    @property
    def validates(self) -> bool: ...

    @property
    def fold(self) -> Tensor | None:
        """Each training row's fold, under cross-fitting."""

    def folded(self, folds: int) -> Tensor:
        """Each training row's place among any number of folds, with groups whole; -1 where no fold may hold it."""

    def sample(self, limit: int | None = None, epoch: int | None = None, *, shared_out: bool = False) -> Batch:
        """Training rows that are weighted to stand for all, or this process's part of those."""

    def held_out(self, rows: Scored, split: str) -> Scored:
        """Scored rows of "val" or "test", weighted by the weight column alone, with their groups and amounts."""
