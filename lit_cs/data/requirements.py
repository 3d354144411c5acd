"""What a model requires of a DataModule."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor

from lit_cs.data.seen import Seen
from lit_cs.decisions.options import Decisions
from lit_cs.description import DataDescription
from lit_cs.targets import Target


class Basis(NamedTuple):
    """An earlier run, whose split, encoding and scaling are kept."""

    origin: str
    description: DataDescription


@dataclass(frozen=True, kw_only=True)
class Serving:
    """What a model asks of its batches."""

    every_held_out_row: bool = False
    """No sample may stand in for the out-of-fold rows."""
    one_fold_batches: tuple[str, ...] = ()
    """Those of "train" and "val" whose batches meet code of the user's, which may mix their rows."""
    features: Callable[[Tensor], Tensor] | None = None
    """What never changes of the model's work on an input. Training and validation batches hold this in its place."""
    standardizer: Callable[[Tensor], Tensor] | None = None
    """Applied to every batch, for a module that does not standardize its inputs itself."""


@dataclass(frozen=True, kw_only=True)
class DataRequirements:
    """What a model asks of the rows that are loaded."""

    target: type[Target] | None = None
    """By default, the data decides."""
    decisions: Decisions = field(default_factory=Decisions)
    """Its costs and its policy may name columns."""
    ranks: bool | None = None
    """Whether the inputs come with their ranks. By default the data's own option decides."""
    trained_on: DataDescription | None = None
    """What the model was built for, if there is one already, as from a checkpoint."""
    starts_from: DataDescription | None = None
    """What the checkpoint of `init_from` was trained on."""
    seen_before: Seen | None = None
    """The rows that it knows, which keep their places."""
    whole_set: bool = False
    """Every step gets all the training rows."""
    serving: Callable[[], Serving] = Serving
    """It is asked when a loader is made, since that depends on the model, which is built for the loaded rows."""

    @property
    def basis(self) -> Basis | None:
        if self.trained_on:
            return Basis(self.trained_on.origin, self.trained_on) if self.trained_on.origin else None
        return Basis(_digest(self.starts_from), self.starts_from) if self.starts_from else None

    @property
    def learns_spread(self) -> bool:
        """For numbers. New costs for a trained model do not change how it was trained."""
        return self.trained_on.learns_spread if self.trained_on else self.decisions.is_priced

    @property
    def origin(self) -> str:
        return self.basis.origin if self.basis else ""


def _digest(earlier: DataDescription) -> str:
    """Of all that a later run keeps of it. Two runs on the same rows may have scaled them differently."""
    digest = hashlib.sha256(repr([earlier.fingerprint, earlier.split_seed, earlier.target_mean]).encode())
    for values in earlier.standardizer.values():
        digest.update(values.contiguous().numpy().tobytes())
    return digest.hexdigest()
