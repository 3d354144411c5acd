"""A PyTorch Dataset of your own."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset, Subset, TensorDataset
from torchvision.transforms.functional import to_tensor

from lit_cs.data import splitting
from lit_cs.data.base import WeightedDataModule
from lit_cs.data.rows import LazyInputs, Rows, Splits
from lit_cs.errors import UserError, listed, require, warn

_MAX_CLASSES = 100_000


class DatasetModule(WeightedDataModule):
    """Map-style Datasets of (x, y) or (x, y, weight), read when a batch needs them.

    x is a tensor, an array or a PIL image. y is a class's number or name, or one or several numeric targets.

    Args:
        train: The training rows.
        val: The validation rows.
        test: The test rows.
        labels: Every y of `train`, or of several splits as in `{train: ..., test: ...}`. Without them or a
            `.targets` attribute, and wherever rows have a weight, a first pass reads the Dataset.
        class_names: The names of classes 0, 1, ... By default the Dataset's `.classes`, or the numbers.
        val_fraction: Without `val`, the share of `train` that validates.
    """

    def __init__(
        self,
        *,
        train: Dataset,
        val: Dataset | None = None,
        test: Dataset | None = None,
        labels: Any = None,
        class_names: list[str] | None = None,
        val_fraction: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        given = {"train": train, "val": val, "test": test}
        self.datasets: dict[str, Any] = {name: dataset for name, dataset in given.items() if dataset is not None}
        for name, dataset in self.datasets.items():
            map_style = hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")
            require(
                map_style and not isinstance(dataset, IterableDataset),
                f"{name} must be a Dataset with __len__ and __getitem__; of a DataLoader, give its .dataset",
            )
            require(len(self.datasets[name]), f"the {name} Dataset has no rows")
        splitting.check_fractions(val_fraction, 0.0)
        require(val is None or not val_fraction, "give val or val_fraction, not both")
        self.labels = labels if isinstance(labels, Mapping) else {"train": labels}
        require(set(self.labels) <= set(self.datasets), f"labels are for the splits {listed(self.datasets)}")
        self.class_names, self.val_fraction = class_names, val_fraction

    def load_splits(self) -> Splits:
        read = {name: _labelled(name, dataset, self.labels.get(name)) for name, dataset in self.datasets.items()}
        train_y, shape = read["train"][1], read["train"][0].shape
        numeric = self.needs.numeric_target
        if numeric is None:
            numeric = train_y.dtype.kind == "f" and not self.class_names
        classes = [] if numeric else self._class_names([y for _, y, _ in read.values()])
        parts = {}
        for name, (x, y, weight) in read.items():
            require(x.shape == shape, f"{name} rows have the shape {x.shape}, and training rows {shape}")
            parts[name] = Rows(x, _class_numbers(name, y, classes) if classes else _targets(name, y), weight)
        y = parts["train"].y.numpy()
        if self.val_fraction:
            strata = y if classes else splitting.target_strata(y[:, 0])
            train, val, _ = splitting.stratified(strata, self.val_fraction, 0.0, self.rng())
            parts |= {"train": parts["train"].take(train), "val": parts["train"].take(val)}
        targets = [] if classes else [f"y{number}" for number in range(y.shape[1])]
        return Splits(**parts, class_names=classes, target_names=targets)  # type: ignore[arg-type]

    def _class_names(self, labels: list[np.ndarray]) -> list[str]:
        dataset = self.datasets["train"]
        while isinstance(dataset, Subset):
            dataset = dataset.dataset
        own = None if getattr(dataset, "target_transform", None) else getattr(dataset, "classes", None)
        if (names := self.class_names or own) is not None:
            return [str(name) for name in names]
        if labels[0].dtype.kind in "UO":
            return np.unique(labels[0].astype(str)).tolist()
        highest = max(float(y.max()) for y in labels)
        require(highest < _MAX_CLASSES, f"classes are numbered from 0, and a label is {highest:g}")
        return [str(number) for number in range(max(int(highest), 1) + 1)]


class _Items(LazyInputs):
    def __init__(self, name: str, dataset: Any) -> None:
        self.name, self.dataset = name, dataset
        self.targets: np.ndarray | None = None
        self.given = False
        self.shape = tuple(as_input(self.item(0)[0]).shape)

    def __len__(self) -> int:
        return len(self.dataset)

    def item(self, row: int) -> Sequence[Any]:
        item = self.dataset[row]
        if not (isinstance(item, tuple | list) and len(item) in (2, 3)):
            raise UserError(f"{self.name}[{row}] must be (x, y) or (x, y, weight), but is a {type(item).__name__}")
        return item

    def __getitem__(self, rows: Tensor) -> Tensor:
        return torch.stack([self._checked(row) for row in rows.tolist()])

    def _checked(self, row: int) -> Tensor:
        item = self.item(row)
        if (x := as_input(item[0])).shape != self.shape:
            raise UserError(f"{self.name}[{row}] has the shape {tuple(x.shape)}, and the first row {self.shape}")
        if self.targets is not None and not _same(np.asarray(item[1]), self.targets[row]):
            clash = f"{self.name}[{row}] has the label {item[1]}, but {{}} says {self.targets[row]}"
            require(self.given, clash.replace("{}", f"{self.name}.targets") + ": give the right ones as labels=")
            warn(clash.replace("{}", "labels=") + ". The given labels are used")
            self.targets = None
        return x

    def identity(self) -> bytes:
        # The values may come through random transforms.
        return repr((len(self), self.shape)).encode()


def _same(label: np.ndarray, target: np.ndarray) -> bool:
    if label.dtype.kind == "f" and target.dtype.kind in "fiu":
        return label.size == target.size and bool(abs(label.ravel() - target).max() <= 1e-5 * abs(target).max())
    return bool(np.array_equal(label.ravel(), np.ravel(target)))


def as_input(x: Any) -> Tensor:
    try:
        return torch.atleast_1d(to_tensor(x) if isinstance(x, Image.Image) else torch.as_tensor(x)).float()
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"x must be one tensor, array or PIL image, but is a {type(x).__name__}") from error


def _labelled(name: str, dataset: Any, given: Any) -> tuple[_Items, np.ndarray, Tensor | None]:
    items, weight = _Items(name, dataset), None
    weighted = len(items.item(0)) == 3
    items.given = given is not None
    if given is None and not weighted:
        given = _stored_targets(dataset)
    known = given is not None
    if given is None or weighted:
        found = [[np.asarray(part) for part in items.item(row)[1:]] for row in range(len(items))]
        given = [row[0] for row in found] if given is None else given
        weight = torch.tensor([float(row[1].item()) for row in found], dtype=torch.float64) if weighted else None
    y = np.asarray(given)
    require(len(y) == len(items), f"{name} has {len(items):,} rows but {len(y):,} labels")
    items.targets = y if known else None
    if weight is not None and (wrong := (~(weight.isfinite() & (weight >= 0))).nonzero()).numel():
        raise UserError(f"{name}[{int(wrong[0])}] has no weight: a weight is a finite number, 0 or more")
    return items, y, weight


def _stored_targets(dataset: Any) -> np.ndarray | None:
    if type(dataset) is Subset:
        targets = _stored_targets(dataset.dataset)
        return None if targets is None else targets[np.asarray(dataset.indices)]
    stored = dataset.tensors[1] if type(dataset) is TensorDataset else getattr(dataset, "targets", None)
    return None if stored is None or getattr(dataset, "target_transform", None) else np.asarray(stored)


def _class_numbers(name: str, y: np.ndarray, classes: list[str]) -> Tensor:
    require(y.size == len(y), f"a {name} label has the shape {y.shape[1:]}: give one class, or use the Regressor")
    y = y.ravel()
    if y.dtype.kind in "UO":
        positions = {label: number for number, label in enumerate(classes)}
        numbers = np.array([positions.get(str(label), -1) for label in y])
    else:
        numbers = np.where(np.isin(y, np.arange(len(classes))), y, -1)
    if (unknown := np.flatnonzero(numbers < 0)).size:
        raise UserError(f"{name}[{unknown[0]}] has the label {y[unknown[0]]}. The classes are {listed(classes)}")
    return torch.from_numpy(numbers).long()


def _targets(name: str, y: np.ndarray) -> Tensor:
    require(y.dtype.kind in "fiub", f"the {name} labels are not numbers: use the Classifier")
    targets = torch.tensor(y.reshape(len(y), -1), dtype=torch.float32)
    if (wrong := (~targets.isfinite().all(1)).nonzero()).numel():
        raise UserError(f"{name}[{int(wrong[0])}] has a target that is not finite")
    return targets
