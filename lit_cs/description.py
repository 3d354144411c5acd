"""What a DataModule tells a model about the training rows."""

from dataclasses import dataclass, field
from typing import Any, Literal

from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class DataDescription:
    """All that was learned from the training rows. It is stored in checkpoints, so it holds plain values alone."""

    # The inputs.
    input_shape: list[int]
    """Of one row. It is empty where a row is a dict or tuple of tensors."""
    standardizer: dict[str, Tensor]
    inputs: Literal["numbers", "integers", "parts"] = "numbers"
    """What a row was given as: one tensor of floats, one of int32 or int64, or a dict or tuple of tensors."""
    part_shapes: Any = None
    """That dict or tuple, with the first row's shapes in place of its tensors."""
    any_size: bool = False
    """Whether `input_shape` is that of a crop, and the model takes images of any height and width."""
    resize_size: int | None = None
    """Images of another size are scaled until their shorter side is this, and cut to `input_shape` at the centre."""
    collated: bool = False
    """Whether a collate_fn made the batches, which may then differ in shape."""
    encoding: dict[str, Any] | None = None
    """How a table's columns become inputs."""
    derived_inputs: list[int] | None = None
    """Those that depend on the other rows, such as a target encoding, and so do not identify a row."""
    profile: dict[str, Any] = field(default_factory=dict)
    """How their values are spread."""
    white: int = 65535
    """The level that a 16-bit image's white has."""
    ground: int = 255
    """The grey that shows through an image's transparent parts."""
    scaling: dict[str, Any] | None = None
    """The options that the standardizer was fitted by."""

    # The split and the weights.
    seed: int
    split_seed: int = 0
    """What drew the split and the folds: `seed`, or an earlier run's."""
    split: dict[str, Any] | None = None
    """Each part's row numbers and each training row's fold, so that resuming does not draw them again."""
    fingerprint: str
    """A digest of the rows that training sees."""
    origin: str = ""
    """Under `init_from`, a digest of the run whose encoding and scaling are kept."""
    figures: dict[str, float] = field(default_factory=dict)
    """Facts about the weights, such as their effective sample size."""
    folds: int = 0
    temper: float = 1.0
    """Training used the weighting's weights to this power."""
    weights_from_epoch: int = 0
    wants_calibration: bool = False
    """Whether the way in which rows are served moves the scores by more than a formula can undo."""

    # What costs depend on.
    odd_names: list[str] = field(default_factory=list)
    """The columns whose names could be taken for formulas."""
    known_later: list[str] = field(default_factory=list)
    """The columns that are known only with the outcome."""
    later_amounts: list[dict[str, Any]] = field(default_factory=list)
    """Their mean and spread in each class."""
    policy_column: str | None = None
    """That of training's policy. It is no feature, unless it was named as one."""
    learns_spread: bool = False
    """Whether numbers were trained for costs or a range: with no lean to rare values, and with each row's spread."""

    # The target, as its `Target.describe` gives it. A kind of your own puts its facts into `summary`.
    summary: dict[str, Any] = field(default_factory=dict)

    class_names: list[str] = field(default_factory=list)
    class_counts: list[int] = field(default_factory=list)
    class_priors: list[float] = field(default_factory=list)
    """Each class's share of the training rows, counted by the weight column."""
    class_weights: list[float] = field(default_factory=list)
    """The factor that the weighting gave each class."""

    cost_of_gaps: float | None = None
    """Of an earlier format's task of the user's, whose code may hold costs with gaps: what those were taken for."""

    target_names: list[str] = field(default_factory=list)
    target_signs: list[int] | None = None
    """For each target: 1 if it was never negative, -1 if never positive, and else 0."""
    target_mean: list[float] = field(default_factory=list)
    target_std: list[float] = field(default_factory=list)
    target_median: list[float] = field(default_factory=list)
    target_common_ranges: list[list[list[float]]] = field(default_factory=list)
    """For each target, the [low, high] ranges in which training rows are common."""
    target_histogram: list[list[list[float]]] = field(default_factory=list)
    """For each target, evenly spaced values and their shares of the training weight."""

    @property
    def commonest_class(self) -> int:
        return self.class_priors.index(max(self.class_priors))

    @property
    def names(self) -> list[str]:
        """Of the classes, or of the targets."""
        return self.class_names or self.target_names

    @property
    def num_outputs(self) -> int:
        return len(self.names)

    @property
    def side_outputs(self) -> int:
        """How many scores a decision takes beside the network's. 0 is the usual score."""
        return len(self.later_amounts) + (len(self.names) if self.learns_spread else 0)

    @property
    def training_key(self) -> tuple[Any, ...]:
        """Equal for two descriptions if a model that was built for one has the other's rows and weights."""
        weights = (self.class_weights, self.target_mean, self.temper, self.weights_from_epoch)
        return (self.fingerprint, self.origin, self.scaling, *weights)


def columns_of_numbers(names: list[str]) -> dict[str, Any]:
    """The `encoding` of inputs that are a table's columns of numbers, as they stand."""
    return {"columns": [{"name": name, "kind": "number"} for name in names], "id_column": None, "dialect": {}}
