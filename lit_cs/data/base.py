"""The DataModule that all others extend: load the splits, then fit weights and standardizer on the training rows."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor, nn

from lit_cs.batch import Batch, DataDescription, Needs, Scored
from lit_cs.data.loader import BatchLoader, WholeSet, own_share, read_rows
from lit_cs.data.rows import Rows, Splits
from lit_cs.data.samplers import Sampler, Shuffled
from lit_cs.data.summaries import class_summary, target_summary
from lit_cs.errors import require, warn
from lit_cs.nn.recalibration import row_limit
from lit_cs.nn.standardizer import Standardizer
from lit_cs.stats import derived_seed, effective_sample_size, heavy_row_sample
from lit_cs.weighting import InverseClassFrequency, InverseKDE, Weighting

_FLAT_ROWS_PER_SCORING_STEP = 4096


class WeightedDataModule(LightningDataModule, ABC):
    """Serves batches in which every row has a weight. A subclass writes `load_splits`.

    Args:
        batch_size: Rows in a step on each device.
        weighting: The rule for row weights. By default InverseClassFrequency for classes, InverseKDE for numbers.
        weighted_standardization: Standardize inputs by weighted statistics (WZS), not by the plain z-score.
        weights_from_epoch: Deferred reweighting: before this epoch, rows count by the weight column alone.
        standardize: Without it, inputs reach the network as they are.
        min_std: A floor for the standardizer's scale.
        standardize_per_channel: For images: one mean and scale for each channel, not for each pixel.
        sampler: The order of training rows. By default Shuffled.
        augmentation: Transforms for each training row, such as those of torchvision.transforms.v2.
        num_workers: Processes that read and augment batches. In-memory rows without augmentation need none.
        seed: Draws the split and the order. By default that of `seed_everything`, or 0.
    """

    def __init__(
        self,
        *,
        batch_size: int = 128,
        weighting: Weighting | None = None,
        weighted_standardization: bool = True,
        weights_from_epoch: int = 0,
        standardize: bool = True,
        min_std: float = 0.0,
        standardize_per_channel: bool = False,
        sampler: Sampler | None = None,
        augmentation: list[nn.Module] | None = None,
        num_workers: int = 0,
        seed: int | None = None,
    ) -> None:
        super().__init__()
        require(batch_size > 0, f"batch_size must be positive, got {batch_size}")
        require(num_workers >= 0, f"num_workers must not be negative, got {num_workers}")
        require(weights_from_epoch >= 0, f"weights_from_epoch must not be negative, got {weights_from_epoch}")
        self.weights_from_epoch, self.standardize, self.needs = weights_from_epoch, standardize, Needs()
        self.batch_size, self.num_workers = batch_size, num_workers
        self.weighting, self.weighted_standardization = weighting, weighted_standardization
        self.min_std, self.standardize_per_channel = min_std, standardize_per_channel
        self.sampler, self.augmentation = sampler or Shuffled(), augmentation or []
        self.seed = int(os.environ.get("PL_GLOBAL_SEED", "0")) if seed is None else seed

    @abstractmethod
    def load_splits(self) -> Splits:
        """Read the data and split it. Draw anything random from `self.rng()`."""

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(derived_seed(self.seed, "split"))

    def setup(self, stage: str | None = None) -> None:
        # Under a Trainer, rows load on demand: the task has yet to say what it needs, which may not be training rows.
        if stage in ("fit", None) and self.trainer is None:
            _ = self.description

    def serve(self, needs: Needs) -> None:
        self.needs = needs

    @cached_property
    def splits(self) -> Splits:
        return self.load_splits()

    @cached_property
    def _fitted_weighting(self) -> tuple[Weighting, Tensor]:
        splits = self.splits
        weighting = self.weighting or (InverseClassFrequency() if splits.class_names else InverseKDE())
        weighting.class_names, weighting.unlabeled = splits.class_names, splits.unlabeled
        if splits.unlabeled is not None and not weighting.uses_unlabeled:
            warn(
                "the unlabeled rows are not used: they serve DensityRatio, "
                f"and the weighting is {type(weighting).__name__}"
            )
        x: Any = splits.train.x
        return weighting, weighting.fit_weights(x, splits.train.y)

    @cached_property
    def train_weight(self) -> Tensor:
        """The training rows' weights: the weighting's times the weight column, at mean 1."""
        weight = self._fitted_weighting[1].double() * self.splits.train.column_weight()
        require(weight.any(), "the weighting and the weight column leave no training row any weight")
        return (weight / weight.mean()).float()

    def weight_in(self, epoch: int | None) -> Tensor:
        deferred = epoch is not None and epoch < self.weights_from_epoch
        return self.splits.train.column_weight() if deferred else self.train_weight

    @cached_property
    def description(self) -> DataDescription:
        splits, (weighting, weight) = self.splits, self._fitted_weighting
        figures = {"effective_sample_size": float(effective_sample_size(self.train_weight.double()))}
        return DataDescription(
            input_shape=list(splits.train.x[torch.tensor([0])].shape[1:]),
            standardizer=dict(self._fit_standardizer().state_dict()),
            seed=self.seed,
            fingerprint=self._fingerprint,
            encoding=splits.encoding,
            weights_from_epoch=self.weights_from_epoch,
            figures={"training_rows": len(splits.train), **figures, **weighting.figures()},
            **(
                class_summary(splits, weighting, weight)
                if splits.class_names
                else target_summary(splits, self.train_weight)
            ),
        )

    def _fit_standardizer(self) -> Standardizer:
        if not self.standardize:
            return Standardizer.from_state({"mean": torch.zeros(1), "scale": torch.ones(1)})
        x = self.splits.train.x
        weight = self.train_weight if self.weighted_standardization else torch.ones(len(x))
        standardizer = Standardizer(min_std=self.min_std, per_channel=self.standardize_per_channel)
        if isinstance(x, Tensor):
            return standardizer.fit(x, weight)
        dimensions, chunks = x[torch.tensor([0])].dim(), read_rows(x, torch.arange(len(x)), self.num_workers)
        per_channel = dimensions > 3 or (dimensions == 3 and self.standardize_per_channel)
        return (standardizer.fit_channels if per_channel else standardizer.fit_chunks)(chunks, weight)

    def calibration_batch(self, epoch: int | None = None) -> tuple[Tensor, Tensor]:
        """This process's part of the rows and weights that stand for the whole training set."""
        x, limit = self.splits.train.x, row_limit(self.description.input_shape)
        rows, weight = own_share(*heavy_row_sample(self.weight_in(epoch), limit, self.seed))
        if isinstance(x, Tensor):
            return x if len(rows) == len(x) else x[rows], weight.float()
        return torch.cat(list(read_rows(x, rows, self.num_workers))), weight.float()

    @property
    def validates(self) -> bool:
        return bool(self.splits.val)

    def held_out(self, split: str, rows: Scored) -> Scored:
        source = self.splits.val if split == "val" else self.test_rows(self._trained_on())
        assert source is not None
        return rows._replace(weight=source.column_weight()[rows.index].double())

    def train_dataloader(self) -> Iterable[Batch]:
        self._check_unchanged(self._trained_on())
        rows = self.splits.train
        if self.needs.whole_set:
            require(
                not (self.augmentation or self.weights_from_epoch),
                "this task trains on the whole set, and takes no augmentation or weights_from_epoch",
            )
            index = torch.arange(len(rows))
            return WholeSet(Batch(rows.x[index], rows.y, self.train_weight, index))
        return BatchLoader(
            rows,
            self.weight_in,
            batch_size=self.batch_size,
            order=self.sampler,
            seed=self.seed,
            augmentation=self.augmentation,
            num_workers=self.num_workers,
        )

    def val_dataloader(self) -> BatchLoader | list[Batch]:
        rows = self.splits.val
        self._check_unchanged(self._trained_on())
        if not rows:
            return []
        x: Any = rows.x
        return self._scoring_loader(rows, self._fitted_weighting[0](x, rows.y) * rows.column_weight())

    def test_dataloader(self) -> BatchLoader:
        rows = self.test_rows(self._trained_on())
        require(rows, "there are no test rows: raise --data.test_fraction, or give a test file")
        assert rows is not None
        return self._scoring_loader(rows, rows.column_weight())

    def predict_dataloader(self) -> BatchLoader:
        return self.test_dataloader()

    def test_rows(self, trained: DataDescription) -> Rows | None:
        """The test split, for a model that was trained on the data that `trained` describes."""
        self._check_unchanged(trained)
        return self.splits.test

    def _scoring_loader(self, rows: Rows, weight: Tensor) -> BatchLoader:
        flat = isinstance(rows.x, Tensor) and rows.x.dim() == 2
        size = max(self.batch_size, _FLAT_ROWS_PER_SCORING_STEP) if flat else self.batch_size
        return BatchLoader(
            rows, lambda _: weight, batch_size=size, num_workers=0 if isinstance(rows.x, Tensor) else self.num_workers
        )

    def _trained_on(self) -> DataDescription:
        return self.needs.trained_on or self.description

    def _check_unchanged(self, trained: DataDescription) -> None:
        require(
            trained.fingerprint == self._fingerprint,
            "the training data has changed since this model was trained: its rows, the split or the seed differ. "
            "Restore them, or start a new run. To score another table, give --data.test_path",
        )

    @cached_property
    def _fingerprint(self) -> str:
        return self.splits.fingerprint()
