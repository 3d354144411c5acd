"""The DataModule that all others extend: load the splits, then fit weights and standardizer on the training rows."""

import inspect
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor, nn

from lit_cs.batch import Batch, DataDescription, Needs, Scored
from lit_cs.data.feed import Feed
from lit_cs.data.folds import HeldOut, assign_folds
from lit_cs.data.loader import BatchLoader, WholeSet, Workers, scoring_loader
from lit_cs.data.rows import Rows, Splits
from lit_cs.data.samplers import Sampler, Shuffled
from lit_cs.data.standardizing import fit_standardizer
from lit_cs.data.summaries import check_same_rows, check_same_weights, label_summary
from lit_cs.data.weights import RowWeights
from lit_cs.errors import require
from lit_cs.nn import Standardizer
from lit_cs.stats import derived_seed
from lit_cs.weighting import Weighting


class WeightedDataModule(LightningDataModule, ABC):
    """Serves batches in which every row has a weight. A subclass writes `load_splits`.

    Args:
        batch_size: Rows in a step on each device.
        weighting: The rule for row weights. By default InverseClassFrequency for classes, InverseKDE for numbers.
        temper: Train on the weighting's weights to this power. Decisions still follow the full weights.
        weights_from_epoch: Deferred reweighting: before this epoch, rows count by the weight column alone.
        folds: Cross-fit on this many folds, unless there are validation rows. Either way, calibrate on them.
        standardize: Without it, inputs reach the network as they are.
        weighted_standardization: Standardize inputs by weighted statistics (WZS), not by the plain z-score.
        min_std: A floor for the standardizer's scale.
        standardize_per_channel: For images: one mean and scale for each channel, not for each pixel.
        ranks: For rows of numbers: give the network each number's weighted rank too.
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
        temper: float = 1.0,
        weights_from_epoch: int = 0,
        folds: int = 0,
        standardize: bool = True,
        weighted_standardization: bool = True,
        min_std: float = 0.0,
        standardize_per_channel: bool = False,
        ranks: bool = False,
        sampler: Sampler | None = None,
        augmentation: list[nn.Module] | None = None,
        num_workers: int = 0,
        seed: int | None = None,
    ) -> None:
        super().__init__()
        require(batch_size > 0, f"batch_size must be positive, got {batch_size}")
        require(min(num_workers, weights_from_epoch) >= 0, "num_workers and weights_from_epoch must not be negative")
        require(0 < temper <= 1, f"temper must be above 0 and at most 1, got {temper}")
        require(folds == 0 or 2 <= folds <= 100, f"folds must be from 2 to 100, or 0 for none; got {folds}")
        self.batch_size, self.num_workers, self.folds, self.needs = batch_size, num_workers, folds, Needs()
        self.weighting, self.temper, self.weights_from_epoch = weighting, temper, weights_from_epoch
        self.standardize, self.weighted_standardization, self.ranks = standardize, weighted_standardization, ranks
        self.min_std, self.standardize_per_channel = min_std, standardize_per_channel
        self.sampler, self.augmentation = sampler or Shuffled(), augmentation or []
        self.seed = int(os.environ.get("PL_GLOBAL_SEED", "0")) if seed is None else seed
        self._feed = Feed()

    @abstractmethod
    def load_splits(self) -> Splits:
        """Read the data and split it. Draw anything random from `self.rng()`."""

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(derived_seed(self.seed, "split"))

    def setup(self, stage: str | None = None) -> None:
        # Under a Trainer, rows load on demand: the task has yet to say what it needs, which may not be training rows.
        if stage in ("fit", None) and self.trainer is None:
            _ = self.description

    def teardown(self, stage: str) -> None:
        self._feed.end_call()

    def serve(self, needs: Needs) -> None:
        if not set(needs.cost_columns) <= set(self.needs.cost_columns):  # rows that are loaded lack them
            self._forget_rows()
        self.needs = needs

    def _forget_rows(self) -> None:
        for name, _ in inspect.getmembers(type(self), lambda member: isinstance(member, cached_property)):
            vars(self).pop(name, None)
        self._feed = Feed()

    @cached_property
    def splits(self) -> Splits:
        return self.load_splits()

    @property
    def _may_fold(self) -> bool:
        return bool(self.folds)

    def _val_fraction(self, given: float | None, usual: float) -> float:
        return given if given is not None else 0.0 if self._may_fold else usual

    @cached_property
    def fold(self) -> Tensor | None:
        """Each training row's fold, under cross-fitting."""
        if not self._may_fold or self.splits.val:
            return None
        fold = self.folded(self.folds)
        return fold if fold.max() >= 0 else None

    def folded(self, folds: int) -> Tensor:
        return assign_folds(self.splits.train, folds, derived_seed(self.seed, "folds"))

    @property
    def validates(self) -> bool:
        return bool(self.splits.val) or self.fold is not None

    @cached_property
    def _weights(self) -> RowWeights:
        return RowWeights(self.splits, self.weighting, self.temper, self.weights_from_epoch)

    @cached_property
    def train_weight(self) -> Tensor:
        """The training rows' weights: the weighting's times the weight column, at mean 1."""
        return self._weights.train

    @property
    def validation_weight(self) -> Tensor:
        return self._held_out.weight

    @cached_property
    def description(self) -> DataDescription:
        x, weight = self.splits.train.x, self.train_weight
        standardizer = fit_standardizer(
            Standardizer(min_std=self.min_std, per_channel=self.standardize_per_channel) if self.standardize else None,
            x,
            weight if self.weighted_standardization else self.splits.train.multiplicity().float(),
            ranks=self.ranks if self.needs.ranks is None else self.needs.ranks,
            num_workers=self.num_workers,
        )
        return DataDescription(
            input_shape=list(x[torch.tensor([0])].shape[1:]),
            standardizer=dict(standardizer.state_dict()),
            seed=self.seed,
            fingerprint=self._fingerprint,
            encoding=self.splits.encoding,
            profile=self.splits.profile,
            white=self.splits.white,
            figures=self._weights.figures(),
            folds=0 if self.fold is None else self.folds,
            temper=self.temper,
            weights_from_epoch=self.weights_from_epoch,
            wants_calibration=bool(self.folds or self.weights_from_epoch),
            **label_summary(self.splits, self._weights),
        )

    def sample(self, limit: int | None = None, epoch: int | None = None, *, shared_out: bool = False) -> Batch:
        """Training rows that stand for all: by default, as many as batch norm's statistics are set from."""
        rows = self._as_served(self.splits.train)
        shape = rows.x.shape[1:] if isinstance(rows.x, Tensor) else self.description.input_shape
        chosen = self._weights.sample(limit or self.sampler.rows_for_statistics(shape), epoch, self.seed)
        return self._feed.batch(rows, chosen, self.num_workers, shared=shared_out, keep=not limit)

    def calibration_batch(self) -> tuple[Tensor, Tensor]:
        """Inputs and weights for `lit_cs.nn.recalibrate`, in a loop of your own."""
        return self.sample(shared_out=True)[::2]

    def train_dataloader(self) -> Iterable[Batch]:
        check_same_rows(self._trained_on(), self._fingerprint)
        check_same_weights(self._trained_on(), self.description)
        if self.needs.whole_set:
            require(
                not (self.augmentation or self.weights_from_epoch),
                "this task trains on the whole set, and takes no augmentation or weights_from_epoch",
            )
            return WholeSet(self.sample(len(self.splits.train)))
        return BatchLoader(
            self._as_served(self.splits.train),
            self._weights.in_epoch,
            batch_size=self.batch_size,
            order=self.sampler,
            seed=self.seed,
            augmentation=self.augmentation,
            workers=self._workers("train"),
        ).under(self.trainer)

    def val_dataloader(self) -> Iterable[Batch]:
        check_same_rows(self._trained_on(), self._fingerprint)
        if not self.validates:
            return []
        chosen = self._held_out.chosen(every_row=self._scores_every_row)
        return scoring_loader(self._as_served(self._held_out.rows), *chosen, self.batch_size, self._workers("val"))

    @cached_property
    def _held_out(self) -> HeldOut:
        return HeldOut(self.splits, self.fold, self._weights.validation(), self.seed)

    @property
    def _scores_every_row(self) -> bool:
        return self.needs.every_held_out_row or self.trainer is None or self.trainer.state.fn != "fit"

    def held_out(self, rows: Scored, split: str) -> Scored:
        if split == "test":
            return self._tested.annotated(rows, self.needs.cost_columns)
        rows = self._held_out.by_column(rows, every_row=self._scores_every_row)
        return self._held_out.rows.annotated(rows, self.needs.cost_columns)

    def test_dataloader(self) -> Iterable[Batch]:
        rows = self.test_rows(self._trained_on())
        require(rows, "there are no test rows: raise --data.test_fraction, or give a test file")
        assert rows is not None
        self._tested, workers = rows, self._workers("test")
        return scoring_loader(rows, torch.arange(len(rows)), rows.column_weight(), self.batch_size, workers)

    def predict_dataloader(self) -> Iterable[Batch]:
        return self.test_dataloader()

    def test_rows(self, trained: DataDescription) -> Rows | None:
        """The test split, for a model that was trained on the data that `trained` describes."""
        check_same_rows(trained, self._fingerprint)
        return self.splits.test

    def _trained_on(self) -> DataDescription:
        return self.needs.trained_on or self.description

    def _workers(self, split: str) -> Workers:
        in_memory = self.needs.features and split != "test"
        return self._feed.workers(split, 0 if in_memory else self.num_workers, self.trainer)

    def _as_served(self, rows: Rows) -> Rows:
        if self.needs.features is None:
            return rows
        require(not self.augmentation, "a frozen backbone sees each image once, so it takes no --data.augmentation")
        model = self._trained_on().fingerprint, id(self.trainer and self.trainer.lightning_module)
        return self._feed.features(rows, self.needs.features, model, self.num_workers)

    @cached_property
    def _fingerprint(self) -> str:
        return self.splits.fingerprint(self.fold)
