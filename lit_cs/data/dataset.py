"""A PyTorch Dataset of your own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset

from lit_cs.data import splitting
from lit_cs.data.augmentation import at_augmented_size
from lit_cs.data.base import WeightedDataModule
from lit_cs.data.copies import copies_among_rows, with_copies
from lit_cs.data.dataset_rows import DatasetInputs, class_names_of
from lit_cs.data.reading import read_rows
from lit_cs.data.resizing import Resized
from lit_cs.data.rows import Rows, Splits
from lit_cs.errors import UserError, listed, require
from lit_cs.parts import for_kind, public_class
from lit_cs.targets import Classes, Numbers, Target

_VALUES_TO_COMPARE = 2**26


class DatasetModule(WeightedDataModule):
    """Map-style Datasets of (x, y) or (x, y, weight), read when a batch needs them.

    x is a tensor, an array or a PIL image, which becomes float32 and is standardized; or a dict or tuple of tensors,
    which reach the network as they are. y is a class's number or name, numeric targets, a 0 or 1 for each label,
    or a mask.

    Args:
        train: The training rows.
        val: The validation rows.
        test: The test rows.
        labels: Every y of `train`, or of several splits as in `{train: ..., test: ...}`. Without them or a
            `.targets` attribute, and wherever rows have a weight, a first pass reads the Dataset.
        groups: An id for each row of `train`, or of several splits as for `labels`. The rows of one group, such as one
            patient's, stay in one split and one fold.
        collate_fn: As in torch: from a list of items to (x, y) or (x, y, weight). It must keep the rows' order.
        class_names: The names of classes 0, 1, ... By default the Dataset's `.classes`, or the numbers.
        ignore_value: Of masks: the value of pixels that count nowhere, beside negative ones.
        crop_size: Of masks: train on squares of this side, so that the images may have any sizes.
        val_fraction: Without `val`, the share of `train` that validates.
    """

    def __init__(
        self,
        *,
        train: Dataset,
        val: Dataset | None = None,
        test: Dataset | None = None,
        labels: Any = None,
        groups: Any = None,
        collate_fn: Callable | None = None,
        class_names: list[str] | None = None,
        ignore_value: int | None = None,
        crop_size: int | None = None,
        val_fraction: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        given = {"train": train, "val": val, "test": test}
        self.datasets: dict[str, Any] = {name: dataset for name, dataset in given.items() if dataset is not None}
        for name, dataset in self.datasets.items():
            require(
                not isinstance(dataset, IterableDataset), f"{name} is an IterableDataset: give it to a StreamModule"
            )
            require(
                hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__"),
                f"{name} must be a Dataset with __len__ and __getitem__; of a DataLoader, give its .dataset",
            )
            require(len(self.datasets[name]), f"the {name} Dataset has no rows")
        splitting.check_fractions(val_fraction, 0.0)
        require(val is None or not val_fraction, "give val or val_fraction, not both")
        self.labels = self._by_split(labels, "labels")
        self.groups = self._by_split(groups, "groups")
        self.collate_fn = collate_fn
        self.class_names = class_names
        self.ignore_value = ignore_value
        self.crop_size = crop_size
        self.val_fraction = val_fraction

    def _by_split(self, values: Any, option: str) -> Mapping[str, Any]:
        by_split = values if isinstance(values, Mapping) else {"train": values}
        require(set(by_split) <= set(self.datasets), f"{option} are for the splits {listed(self.datasets)}")
        return by_split

    def load_splits(self) -> Splits:
        target = self.requirements.target
        if target is None and self.collate_fn is None and _holds_masks(self.datasets["train"]):
            target = public_class("lit_cs.targets.Pixels")
        if masks := target and for_kind(target, "dataset", {Target: None}):
            require(
                self.collate_fn is None, "images and masks take no collate_fn: for images of any size, give a crop_size"
            )
            parts, names = masks.masked_rows(self.datasets, self.class_names, self.ignore_value, self.crop_size)
        else:
            require(self.ignore_value is None and self.crop_size is None, "ignore_value and crop_size are for masks")
            parts, names, target = self._labelled_rows(target)
        groups = self._group_numbers()
        parts = {name: replace(rows, group=groups.get(name)) for name, rows in parts.items()}
        holds_out = self.val_fraction or (self.folds and "val" not in parts)
        if holds_out:
            train = parts["train"]
            given = None if train.group is None else train.group.numpy()
            parts["train"] = train.grouped_by(with_copies(given, self._copies(train, target), target.strata(train.y)))
        if self.val_fraction:
            train = parts["train"]
            divided = self.division.split(train, target, self.val_fraction, 0.0)
            parts |= {"train": train.take(divided.train), "val": train.take(divided.val)}
        return Splits(
            train=parts["train"],
            val=parts.get("val"),
            test=parts.get("test"),
            class_names=[] if target.numeric else names,
            target_names=names if target.numeric else [],
            target=target,
        )

    def _labelled_rows(self, wanted: type[Target] | None) -> tuple[dict[str, Rows], list[str], type[Target]]:
        inputs = {
            name: DatasetInputs(name, dataset, self.labels.get(name), self.collate_fn, standardized=self.standardize)
            for name, dataset in self.datasets.items()
        }
        target = wanted or likely_target(inputs["train"].labels, has_class_names=bool(self.class_names))
        names = self._names(target, [x.labels for x in inputs.values()])
        parts = {name: Rows(x, target.read(x.labels, names, name), x.weight) for name, x in inputs.items()}
        parts = at_augmented_size(parts, self.augmentation)
        for name, x in inputs.items():
            if parts[name].x is x:
                x.check_like(inputs["train"])
        return parts, names, target

    def _names(self, target: type[Target], labels: Sequence[np.ndarray]) -> list[str]:
        given = None if target.numeric else self.class_names or class_names_of(self.datasets["train"])
        return target.names_of(labels) if given is None else [str(name) for name in given]

    def _group_numbers(self) -> dict[str, Tensor]:
        ids = {name: pd.Series(np.asarray(values)) for name, values in self.groups.items() if values is not None}
        for name, values in ids.items():
            rows = len(self.datasets[name])
            require(len(values) == rows, f"{name} has {rows:,} rows but {len(values):,} groups")
            require(values.notna().all(), f"{name}[{values.isna().argmax()}] has no group")
            if name != "train" and "train" in ids and (shared := values[values.isin(ids["train"])].unique()).size:
                raise UserError(
                    f"the group {listed(shared)} is in both train and {name}, whose scores would be too good. Put each "
                    "group's rows into one of them. If each numbers its groups on its own, give them ids that differ"
                )
        return {name: torch.from_numpy(pd.factorize(values)[0]) for name, values in ids.items()}

    def _copies(self, rows: Rows, target: type[Target]) -> np.ndarray | None:
        """Sought only where one more pass over the Dataset costs little."""
        if not (isinstance(rows.x, DatasetInputs | Resized) and rows.x.stacks):
            return None
        if len(rows) * rows.x.values_per_row() > _VALUES_TO_COMPARE:
            return None
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            x = torch.cat(list(read_rows(rows.x, torch.arange(len(rows)), 0))).reshape(len(rows), -1)
        return copies_among_rows(list(x.T.numpy()), target.strata(rows.y), "train")


def _holds_masks(dataset: Any) -> bool:
    item = dataset[0]
    if not isinstance(item, tuple | list) or len(item) < 2:
        return False
    return np.asarray(item[1]).squeeze().ndim == 2 and not (np.asarray(item[1]) % 1).any()


def likely_target(labels: np.ndarray, *, has_class_names: bool) -> type[Target]:
    """Floats are numbers, but for the 0.0 and 1.0 that binary cross-entropy wants."""
    if labels.dtype.kind not in "fiub":
        return Classes
    is_binary = (np.isin(labels, (0, 1)) | np.isnan(labels)).all()
    if is_binary and labels.size > len(labels):
        return public_class("lit_cs.targets.Labels")
    return Classes if labels.dtype.kind != "f" or has_class_names or is_binary else Numbers
