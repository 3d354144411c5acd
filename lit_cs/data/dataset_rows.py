"""One split of a DatasetModule: its labels and weights, found once, and its inputs, read for each batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Subset, TensorDataset

from lit_cs.data.items import TOKEN_ADVICE, Collate, as_given, collated, shape_of, stacked
from lit_cs.data.rows import LazyInputs
from lit_cs.errors import UserError, require, warn

_EXACT_IN_FLOAT32 = 2**24


class DatasetInputs(LazyInputs):
    def __init__(self, name: str, dataset: Any, labels: Any, collate_fn: Collate | None, *, standardized: bool) -> None:
        self.name = name
        self.dataset = dataset
        self.collate_fn = collate_fn
        self.collated = collate_fn is not None
        self.standardized = standardized
        first, *rest = self._row(0)
        self.shape = shape_of(first)
        self.given_dtype = first.dtype if isinstance(first, Tensor) else None
        self.stacks = isinstance(first, Tensor) and (standardized or not self.collated)

        weighted = len(rest) == 2
        self._labels_were_given = labels is not None
        if labels is None and not (weighted or self.collated):
            labels = _stored_targets(dataset)
        self._checks_labels = labels is not None or self.collated
        self.is_fixed = self._is_plain_tensors and not self.collated
        self.weight: Tensor | None = None
        if labels is None or weighted:
            found = [[np.asarray(part) for part in self._labels_of(row)] for row in range(len(self))]
            labels = [row[0] for row in found] if labels is None else labels
            self.weight = self._weights([row[1] for row in found]) if weighted else None
        self.labels = _as_array(labels, name)
        require(len(self.labels) == len(self), f"{name} has {len(self):,} rows but {len(self.labels):,} labels")

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, rows: Tensor) -> Any:
        numbers = rows.tolist()
        if self.collate_fn:
            x, y, *_ = collated(self.collate_fn, [self.dataset[row] for row in numbers])
            self._check_collated(numbers, x, y)
        elif self._is_plain_tensors:
            x = self.dataset.tensors[0][rows]
        else:
            x = stacked([self._checked(row) for row in numbers])
        if not isinstance(x, Tensor):
            return x
        if not (self.standardized or x.is_floating_point()):
            require(x.long().abs().max() <= _EXACT_IN_FLOAT32, f"float32 would change x's integers. {TOKEN_ADVICE}")
        return x.float()

    def to_augment(self, rows: Tensor) -> Sequence[Tensor]:
        if self.collated:
            return super().to_augment(rows)
        return [self._checked(row, any_size=True).float() for row in rows.tolist()]

    @property
    def _is_plain_tensors(self) -> bool:
        """Their rows cannot differ in shape or label, and to check each would take longer than a small step."""
        return type(self.dataset) is TensorDataset and self.dataset.tensors[0].dim() > 1 and not self._labels_were_given

    def identity(self) -> bytes:
        # The values may come through random transforms.
        return repr((len(self), self.shape)).encode()

    def check_like(self, train: "DatasetInputs") -> None:
        if self.stacks or train.stacks:
            require(
                self.shape == train.shape,
                f"{self.name} rows have the shape {self.shape}, and training rows {train.shape}",
            )

    def _item(self, row: int) -> Sequence[Any]:
        item = self.dataset[row]
        if not (isinstance(item, tuple | list) and len(item) in (2, 3)):
            raise UserError(
                f"{self.name}[{row}] must be (x, y) or (x, y, weight), but is a {type(item).__name__}. "
                "For other items, give a collate_fn"
            )
        return item

    def _row(self, row: int) -> Sequence[Any]:
        """One row's x, y and perhaps weight."""
        if self.collate_fn is None:
            x, *rest = self._item(row)
            return as_given(x), *rest
        x, *rest = collated(self.collate_fn, [self.dataset[row]])
        return x[0] if isinstance(x, Tensor) else x, *(
            np.asarray(part).reshape(1, *np.shape(part)[1:])[0] for part in rest
        )

    def _labels_of(self, row: int) -> Sequence[Any]:
        return (self._row(row) if self.collate_fn else self._item(row))[1:]

    def _weights(self, values: list[np.ndarray]) -> Tensor:
        weight = torch.tensor([float(value.item()) for value in values], dtype=torch.float64)
        if (wrong := (~(weight.isfinite() & (weight >= 0))).nonzero()).numel():
            raise UserError(f"{self.name}[{int(wrong[0])}] has no weight: a weight is a finite number, 0 or more")
        return weight

    def _checked(self, row: int, *, any_size: bool = False) -> Any:
        given_x, label, *_ = self._item(row)
        x = as_given(given_x)
        if self.stacks and not any_size and shape_of(x) != self.shape:
            raise UserError(
                f"{self.name}[{row}] has the shape {shape_of(x)}, and the first row {self.shape}. "
                "For rows of different lengths, give a collate_fn that pads them into a dict; for images, an "
                "augmentation that gives them one size, such as RandomResizedCrop"
            )
        if self._checks_labels and not _same(np.asarray(label), self.labels[row]):
            source = "labels=" if self._labels_were_given else f"{self.name}.targets"
            clash = f"{self.name}[{row}] has the label {label}, but {source} says {self.labels[row]}"
            require(self._labels_were_given, f"{clash}: give the right ones as labels=")
            warn(f"{clash}. The given labels are used")
            self._checks_labels = False
        return x

    def _check_collated(self, rows: list[int], x: Any, y: Any) -> None:
        """A row's weight, fold and label follow from its position in the batch."""
        require(
            _same(np.asarray(y), self.labels[rows]),
            "collate_fn gave a batch other labels than its rows have. It must not sort, drop or mix the rows: pack "
            "sequences with enforce_sorted=False, and give MixUp or CutMix in augmentation=",
        )
        require(
            not self.stacks or tuple(x.shape[1:]) == self.shape,
            "collate_fn gives one tensor whose shape varies, which cannot be standardized: return it in a dict, or "
            "give standardize=False",
        )


def class_names_of(dataset: Any) -> Sequence[Any] | None:
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    return None if getattr(dataset, "target_transform", None) else getattr(dataset, "classes", None)


def _as_array(labels: Any, name: str) -> np.ndarray:
    try:
        return np.asarray(labels)
    except ValueError as error:
        raise UserError(f"the {name} labels differ in shape from row to row") from error


def _same(label: np.ndarray, target: np.ndarray) -> bool:
    if label.size != np.size(target):
        return False
    if label.dtype.kind == "f" and target.dtype.kind in "fiu":
        tolerance = 1e-5 * np.abs(np.nan_to_num(target)).max()
        return np.allclose(label.ravel(), target.ravel(), rtol=0, atol=tolerance, equal_nan=True)
    return bool(np.array_equal(label.ravel(), np.ravel(target)))


def _stored_targets(dataset: Any) -> np.ndarray | None:
    if type(dataset) is Subset:
        targets = _stored_targets(dataset.dataset)
        return None if targets is None else targets[np.asarray(dataset.indices)]
    stored = dataset.tensors[1] if type(dataset) is TensorDataset else getattr(dataset, "targets", None)
    return None if stored is None or getattr(dataset, "target_transform", None) else np.asarray(stored)
