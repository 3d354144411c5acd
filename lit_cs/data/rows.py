"""The rows that a DataModule loads."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lit_cs._util.nested import parts_of
from lit_cs._util.stats import check_weights
from lit_cs.batch import Scored
from lit_cs.cross_fit import CrossFit
from lit_cs.description import DataDescription
from lit_cs.errors import listed, require
from lit_cs.targets import Target

_MOST_REPEATS = 100  # whole weights that are larger on average are amounts, such as dollars


class LazyInputs(ABC):
    """Inputs that are read when a batch needs them."""

    stacks = True
    """Whether any rows form one tensor, so that they can be read in parts and joined."""
    collated = False
    is_fixed = False
    """Whether a row is one tensor that is the same each time, whatever is read beside it."""
    given_dtype: torch.dtype | None = None
    """Of one tensor, before it became float32."""
    training_size: Sequence[int] | None = None
    """Of images that are resized as they are read: the height and width that augmented ones are to have."""
    resize_size: int | None = None
    """The shorter side that those are scaled to, before they are cut. By default, just enough to cover the cut."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, rows: Tensor) -> Any: ...

    @abstractmethod
    def identity(self) -> bytes:
        """Bytes that change when the inputs do."""

    def digest(self, row: int) -> bytes | None:
        """Bytes by which another run can know one row again, if there are better ones than its values."""
        return None

    def to_augment(self, rows: Tensor) -> Sequence[Tensor]:
        """Whole images, which may differ in size."""
        return list(self[rows])

    def values_per_row(self) -> int:
        return sum(part.numel() for part in parts_of(self[torch.tensor([0])]))

    def take(self, rows: Tensor) -> "LazyInputs":
        return _SomeOf(self, rows)


class _SomeOf(LazyInputs):
    def __init__(self, inputs: LazyInputs, rows: Tensor) -> None:
        self.inputs = inputs
        self.rows = rows
        self.stacks = inputs.stacks
        self.collated = inputs.collated
        self.is_fixed = inputs.is_fixed
        self.given_dtype = inputs.given_dtype
        self.training_size = inputs.training_size
        self.resize_size = inputs.resize_size

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Tensor) -> Any:
        return self.inputs[self.rows[rows]]

    def to_augment(self, rows: Tensor) -> Sequence[Tensor]:
        return self.inputs.to_augment(self.rows[rows])

    def identity(self) -> bytes:
        return self.inputs.identity() + self.rows.numpy().tobytes()

    def digest(self, row: int) -> bytes | None:
        return self.inputs.digest(int(self.rows[row]))


@dataclass(frozen=True)
class Rows:
    """One split: float inputs, class numbers or (N, m) targets, and optionally a weight column."""

    x: Tensor | LazyInputs
    y: Tensor
    weight: Tensor | None = None
    _: KW_ONLY
    group: Tensor | None = None
    """A number for each row. Cross-fitting keeps the rows of one group in one fold."""
    time: Tensor | None = None
    """If given, folds are blocks of it."""
    stands_for: Tensor | None = None
    """In a sample of a larger table, how many rows each stands for. `weight` already includes it."""
    amounts: Mapping[str, Tensor] = field(default_factory=dict)
    """Columns that costs may name."""
    keys: pd.DataFrame | None = None
    """The columns by which the rows' owner knows them, such as `row` and an id."""
    text_digest: Tensor | None = None
    """A number for each row's free text, which its scores among the inputs do not identify."""

    def __post_init__(self) -> None:
        require(len(self.x) == len(self.y), f"got {len(self.x)} inputs but {len(self.y)} targets")
        if self.weight is not None:
            check_weights(self.weight, len(self.y))

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: np.ndarray) -> "Rows":
        index = torch.from_numpy(rows)
        x = self.x[index] if isinstance(self.x, Tensor) else self.x.take(index)

        def taken(values: Tensor | None) -> Tensor | None:
            return None if values is None else values[index]

        return Rows(
            x,
            self.y[index],
            taken(self.weight),
            group=taken(self.group),
            time=taken(self.time),
            stands_for=taken(self.stands_for),
            amounts={name: values[index] for name, values in self.amounts.items()},
            keys=self.keys_of(rows),
            text_digest=taken(self.text_digest),
        )

    def grouped_by(self, groups: np.ndarray | None) -> "Rows":
        return self if groups is None else replace(self, group=torch.from_numpy(groups))

    def cross_fit(self, target: type[Target], folds: int, seed: int) -> CrossFit:
        counts = self.column_weight().numpy() > 0
        options: Any = {"strata": target.strata(self.y), "counts": counts, "keep_strata": not target.numeric}
        if self.time is not None:
            return CrossFit.in_blocks(folds, self.time.numpy(), **options)
        groups = np.arange(len(self)) if self.group is None else np.unique(self.group, return_inverse=True)[1]
        return CrossFit.draw(folds, seed, groups=groups, **options)

    def annotated(self, scored: Scored, cost_columns: Sequence[str]) -> Scored:
        """Some of these rows' scores, with their groups and amounts."""
        absent = [name for name in cost_columns if name not in self.amounts]
        require(
            not absent, f"model.costs or model.policy names the column {listed(absent)}, which this data does not have"
        )
        amounts = [self.amounts[name][scored.index].double() for name in cost_columns]
        group = None if self.group is None else self.group[scored.index]
        return scored._replace(group=group).with_columns(torch.stack(amounts, 1) if amounts else None)

    def keys_of(self, rows: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame({"row": rows}) if self.keys is None else self.keys.iloc[rows].reset_index(drop=True)

    def multiplicity(self) -> Tensor:
        """How many rows of the source each stands for."""
        return torch.ones(len(self), dtype=torch.float64) if self.stands_for is None else self.stands_for

    def counts(self) -> Tensor | None:
        """How many rows each stands for, by its weight and as one of a sample. The weights' own scale plays no part."""
        if self.weight is None:
            return self.stands_for
        sampled = 1.0 if self.stands_for is None else self.stands_for
        own = self.weight.double() / sampled
        multiples = own / own[own > 0].min()
        are_repeats = torch.allclose(multiples, multiples.round()) and multiples.mean() <= _MOST_REPEATS
        return (multiples.round() if are_repeats else own / own[own > 0].mean()) * sampled

    def column_weight(self) -> Tensor:
        """The weight column at mean 1, or ones."""
        if self.weight is None or not self.weight.any():
            return torch.ones(len(self)) if self.weight is None else self.weight.float()
        return (self.weight.double() / self.weight.double().mean()).float()


@dataclass(frozen=True, kw_only=True)
class Splits:
    """All the data of a run. Give `class_names` for classes, or `target_names` for numeric targets."""

    train: Rows
    val: Rows | None = None
    test: Rows | None = None
    class_names: Sequence[str] = ()
    target_names: Sequence[str] = ()
    target: type[Target] | None = None
    """The kind of y. By default it is the model's, or Classes or Numbers."""
    unlabeled: Tensor | None = None
    """Inputs from where the model will be used, for `DensityRatio`."""
    known_later: Sequence[str] = ()
    """Those of the rows' `amounts` that are known only with the outcome. One that gives it away is added."""
    columns: Sequence[str] = ()
    """The names that costs may use, beside those of the rows' `amounts`."""
    encoding: dict[str, Any] | None = None
    profile: dict[str, Any] = field(default_factory=dict)
    derived_inputs: Sequence[int] = ()
    text_inputs: Sequence[int] = ()
    """The scores of free text. Their last digits depend on the machine, so no fingerprint holds them."""
    white: int = DataDescription.white
    ground: int = DataDescription.ground

    def __post_init__(self) -> None:
        require(len(self.train), "no training rows are left: lower the validation and test fractions")
        require(bool(self.class_names) != bool(self.target_names), "Splits needs either class_names or target_names")
        for name, rows in (("training", self.train), ("validation", self.val), ("test", self.test)):
            require(not rows or rows.column_weight().any(), f"all {name} rows have the weight 0")

    @property
    def names(self) -> list[str]:
        return [str(name) for name in self.class_names or self.target_names]

    def fingerprint(self, fold: Tensor | None = None) -> str:
        """A digest of everything that training sees."""
        digest = hashlib.sha256(repr([*map(str, self.class_names), *map(str, self.target_names)]).encode())
        splits = [rows for rows in (self.train, self.val) if rows]
        parts = [part for rows in splits for part in (self._exact(rows.x), rows.y, rows.weight, rows.text_digest)]
        for part in [*parts, self._exact(self.unlabeled), fold]:
            if part is not None:
                digest.update(part.identity() if isinstance(part, LazyInputs) else part.contiguous().numpy().data)
        return digest.hexdigest()

    def _exact(self, x: Any) -> Any:
        return x.index_fill(1, torch.tensor(self.text_inputs), 0) if self.text_inputs and x is not None else x
