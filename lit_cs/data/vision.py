"""Standard image sets, made imbalanced."""

import math
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import Tensor
from torchvision import datasets

from lit_cs.data.base import WeightedDataModule
from lit_cs.data.imbalance import Imbalance, LongTail
from lit_cs.data.rows import Rows, Splits
from lit_cs.data.splitting import Parts, check_fractions, stratified
from lit_cs.errors import UserError, require

_TORCHVISION_NAMES = {"mnist": "MNIST", "fashion_mnist": "FashionMNIST", "cifar10": "CIFAR10", "cifar100": "CIFAR100"}
_DIGITS_TEST_FRACTION = 0.3


class _Images(NamedTuple):
    pixels: Tensor
    labels: np.ndarray
    brightest: float

    def rows(self, chosen: np.ndarray, kept_classes: list[int]) -> Rows:
        return Rows(
            self.pixels[chosen].float() / self.brightest,
            torch.from_numpy(np.searchsorted(kept_classes, self.labels[chosen])),
        )


class VisionDataModule(WeightedDataModule):
    """A seeded, imbalanced subset of a standard image set, with pixels from 0 to 1.

    The test rows are all of the set's own test images of the kept classes; for digits, 30% of the images.

    Args:
        dataset: digits ships with scikit-learn; torchvision downloads the others into `root`.
        root: Where downloads are kept.
        imbalance: The classes to keep and their numbers of training rows. By default, everything.
        val_fraction: The share of each class's rows that validates. It comes on top of the training counts.
            By default none do.
    """

    def __init__(
        self,
        *,
        dataset: Literal["digits", "mnist", "fashion_mnist", "cifar10", "cifar100"] = "digits",
        root: str = "data",
        imbalance: Imbalance | None = None,
        val_fraction: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require(
            dataset in ("digits", *_TORCHVISION_NAMES),
            f"unknown dataset {dataset!r}: use digits, {', '.join(_TORCHVISION_NAMES)}",
        )
        check_fractions(val_fraction, 0.0)
        self.dataset = dataset
        self.root = root
        self.imbalance = imbalance
        self.val_fraction = val_fraction or 0.0

    @property
    def is_drawn_by_class(self) -> bool:
        return self.imbalance is not None

    def prepare_data(self) -> None:
        # Lightning calls this in one process of each machine, so that the others find the download done.
        if self.dataset != "digits":
            _ = self._downloaded

    def load_splits(self) -> Splits:
        names, pool, test = self._digits() if self.dataset == "digits" else self._downloaded
        rng = self.rng()
        candidates = np.arange(len(pool.labels))
        tested = np.arange(len(test.labels))
        if test is pool:
            candidates, _, tested = stratified(pool.labels, 0.0, _DIGITS_TEST_FRACTION, rng)
        train_pool, val_pool, _ = (
            candidates[part] for part in stratified(pool.labels[candidates], self.val_fraction, 0.0, rng)
        )
        available = np.bincount(pool.labels[train_pool], minlength=len(names)).tolist()
        counts = self.imbalance.counts_for(names, available) if self.imbalance else dict(enumerate(available))
        counts = self._as_trained(counts, names)
        kept = sorted(counts)

        def draw() -> Parts:
            train = []
            val = []
            for number in kept:
                require(
                    counts[number] <= available[number],
                    f"class {names[number]!r} of {self.dataset} has {available[number]} training rows, "
                    f"not {counts[number]}: ask for fewer in --data.imbalance",
                )
                val_count = math.ceil(counts[number] * self.val_fraction / (1 - self.val_fraction) - 1e-9)
                train.append(rng.permutation(train_pool[pool.labels[train_pool] == number])[: counts[number]])
                val.append(rng.permutation(val_pool[pool.labels[val_pool] == number])[:val_count])
            return Parts(np.concatenate(train), np.concatenate(val), tested[np.isin(test.labels[tested], kept)])

        parts = self.division.stored_or([self.dataset, self.val_fraction, sorted(counts.items())], draw)
        return Splits(
            train=pool.rows(parts.train, kept),
            val=pool.rows(parts.val, kept),
            test=test.rows(parts.test, kept),
            class_names=[names[number] for number in kept],
        )

    def _as_trained(self, counts: dict[int, int], names: list[str]) -> dict[int, int]:
        """A model's own counts stand where only their rounding differs, as LongTail's does in formats 1 to 3."""
        trained = self.requirements.trained_on
        if not (isinstance(self.imbalance, LongTail) and trained and trained.class_names == names):
            return counts
        stored = dict(enumerate(trained.class_counts))
        return stored if all(0 <= stored[number] - count <= 1 for number, count in counts.items()) else counts

    @staticmethod
    def _digits() -> tuple[list[str], _Images, _Images]:
        """The test rows are drawn from the same images."""
        digits = load_digits()
        images = _Images(torch.from_numpy(digits.images)[:, None], digits.target, 16)
        return [str(name) for name in digits.target_names], images, images

    @cached_property
    def _downloaded(self) -> tuple[list[str], _Images, _Images]:
        kind = getattr(datasets, _TORCHVISION_NAMES[self.dataset])
        root = Path(self.root).expanduser()
        try:
            train, test = (kind(root, train=part, download=True) for part in (True, False))
        except (OSError, RuntimeError, EOFError) as error:
            raise UserError(
                f"could not download {self.dataset} into {root} ({str(error).strip().splitlines()[-1]}). "
                "Check the connection, or point --data.root at a copy in torchvision's layout"
            ) from error
        names = [str(digit) for digit in range(10)] if self.dataset == "mnist" else list(train.classes)
        return names, _in_memory(train), _in_memory(test)


def _in_memory(dataset: Any) -> _Images:
    pixels = torch.as_tensor(dataset.data)
    return _Images(
        pixels[:, None] if pixels.dim() == 3 else pixels.permute(0, 3, 1, 2), np.asarray(dataset.targets), 255
    )
