"""The DataModule that all others extend. It loads the splits, and serves them as batches of weighted rows."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor, nn

from lit_cs._util import distributed
from lit_cs._util.stats import derived_seed
from lit_cs.batch import Batch, Scored
from lit_cs.cross_fit import CrossFit
from lit_cs.data.augmentation import at_augmented_size, without_preprocessing
from lit_cs.data.division import Division
from lit_cs.data.feed import Feed
from lit_cs.data.loader import BatchLoader, WholeSet, scoring_loader
from lit_cs.data.prepared import Prepared
from lit_cs.data.reading import Reader, StepReader, Workers
from lit_cs.data.requirements import DataRequirements, Serving
from lit_cs.data.rows import Rows, Splits
from lit_cs.data.samplers import Sampler, Shuffled
from lit_cs.data.self_served import SelfServed
from lit_cs.decisions.amounts import CostColumns
from lit_cs.description import DataDescription
from lit_cs.errors import require
from lit_cs.targets import Target
from lit_cs.weighting import Weighting

_BATCHES_OF_CROPS = 16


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
        standardize_per_channel: One mean and scale for each channel, not for each position. Channels come first.
        channel_axis: The same, with the channels on this axis of a row: -1 for (time, channels).
        ranks: For rows of numbers: give the network each number's weighted rank too.
        sampler: The order of training rows. By default Shuffled.
        augmentation: Transforms for training rows, such as those of torchvision.transforms.v2, MixUp and CutMix too.
            If they give images another size, that is the model's, and other rows are resized to it.
        num_workers: Processes that read and augment batches. In-memory rows without augmentation need none.
        seed: Draws the split and the order. By default that of `seed_everything`, or 0.
    """

    loads_together = False
    """Whether the processes share the work of `load_splits`, so that none may load before the others have started."""
    can_read_rows_again = True
    """Whether a held-out row's inputs can be had by its `index`, as the report's thumbnails need."""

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
        channel_axis: int | None = None,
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
        self.batch_size = batch_size
        self.weighting = weighting
        self.temper = temper
        self.weights_from_epoch = weights_from_epoch
        self.folds = folds
        self.standardize = standardize
        self.weighted_standardization = weighted_standardization
        self.min_std = min_std
        self.standardize_per_channel = standardize_per_channel
        self.channel_axis = channel_axis
        self.ranks = ranks
        self.sampler = sampler or Shuffled()
        self.augmentation = without_preprocessing(augmentation or [], standardizes=standardize)
        self.num_workers = num_workers
        self.seed = int(os.environ.get("PL_GLOBAL_SEED", "0")) if seed is None else seed
        self.requirements = DataRequirements()
        self._prepared: Prepared | None = None
        self._feed = Feed()
        self.division = Division(self.requirements, self.seed)

    # Loading.

    @abstractmethod
    def load_splits(self) -> Splits:
        """Read the data and split it. Draw anything random from `self.rng()`."""

    def rng(self) -> np.random.Generator:
        return Division(self.requirements, self.seed_of_split).rng()

    @property
    def seed_of_split(self) -> int:
        """Under `init_from` it is the earlier run's, so that the same rows keep their split and their folds."""
        return self.requirements.basis.description.split_seed if self.requirements.basis else self.seed

    def configure(self, requirements: DataRequirements) -> None:
        """Take a model's requirements. Rows that were loaded for another, and do not suit these, load again."""
        self.requirements = requirements
        if self._prepared and not self._suits(self._prepared, requirements):
            self._prepared = None
            self._feed = Feed()
        elif self._prepared and not self._prepared.is_fitted_for(requirements):
            self._prepared = self._prepare(self.splits)

    @property
    def serving(self) -> Serving:
        return self.requirements.serving()

    def _suits(self, loaded: Prepared, requirements: DataRequirements) -> bool:
        trained = requirements.trained_on
        if (
            trained
            and trained.split
            and trained is not loaded.requirements.trained_on
            and trained.fingerprint != loaded.fingerprint
        ):
            return False  # its stored split may give its rows
        return (
            requirements.target in (None, loaded.target, loaded.requirements.target)
            and requirements.decisions.on_columns <= loaded.requirements.decisions.on_columns
            and requirements.origin == loaded.requirements.origin
            and (
                requirements.starts_from is None
                or (requirements.seen_before is None) == (loaded.requirements.seen_before is None)
            )
        )

    @property
    def prepared_rows(self) -> Prepared:
        """The splits, and the weights, folds and standardizer that were fitted on their training rows."""
        if self._prepared is None:
            self.division = Division(self.requirements, self.seed_of_split)
            self.splits = self.load_splits()
        assert self._prepared is not None
        return self._prepared

    @property
    def splits(self) -> Splits:
        return self.prepared_rows.splits

    @splits.setter
    def splits(self, splits: Splits) -> None:
        given = {name: rows for name in ("train", "val", "test") if (rows := getattr(splits, name))}
        changed: dict[str, Any] = at_augmented_size(given, self.augmentation)
        self._prepared = self._prepare(replace(splits, **changed))

    def _prepare(self, splits: Splits) -> Prepared:
        return Prepared(self, splits)

    def setup(self, stage: str | None = None) -> None:
        # Under a Trainer, rows load on demand: the model has yet to say what it needs, which may not be training rows.
        if stage in ("fit", None) and self.trainer is None:
            _ = self.description
        # One that has loaded alone would leave the others waiting.
        if self.loads_together and not all(distributed.gathered(self._prepared is not None)):
            self._prepared = None

    @property
    def is_among_processes(self) -> bool:
        """Whether other processes are at the same point, so that loading may call on them."""
        return distributed.world_size() > 1 and self.trainer is not None and self.trainer.state.status == "running"

    def teardown(self, stage: str) -> None:
        self._feed.end_call()

    # What was learned from the training rows.

    @property
    def description(self) -> DataDescription:
        return self.prepared_rows.description

    @property
    def target_kind(self) -> type[Target]:
        return self.prepared_rows.target

    @property
    def train_weight(self) -> Tensor:
        """The training rows' weights: the weighting's times the weight column, at mean 1."""
        return self.prepared_rows.weights.train

    @property
    def cross_fit(self) -> CrossFit | None:
        return self.prepared_rows.cross_fit

    @property
    def validates(self) -> bool:
        return bool(self.splits.val or self.cross_fit)

    @property
    def is_drawn_by_class(self) -> bool:
        """Whether the training rows were made imbalanced, so that the test rows have other frequencies on purpose."""
        return False

    @property
    def validates_on_a_sample(self) -> bool:
        """As between the epochs of a large run."""
        return not self._scores_every_row and self.prepared_rows.held_out.is_sampled

    @property
    def may_fold(self) -> bool:
        return bool(self.folds)

    def folded(self, folds: int) -> Tensor:
        """Each training row's place among any number of folds."""
        return self.splits.train.cross_fit(self.target_kind, folds, derived_seed(self.seed_of_split, "folds")).fold

    def reading_options(self) -> dict[str, Any]:
        """Those of its options by which `predict` reads a new file too."""
        return {}

    def cycles_of_dates(self) -> dict[str, Tensor]:
        """What the standardizer needs to derive more inputs from a table's dates."""
        return {}

    def _val_fraction(self, given: float | None, usual: float) -> float:
        if given is not None:
            return given
        return 0.0 if self.may_fold else usual

    def sample(self, limit: int | None = None, epoch: int | None = None, *, shared_out: bool = False) -> Batch:
        """Training rows that are weighted to stand for all, or this process's part of those.

        By default they are as many as batch norm's statistics are set from. Inputs that do not form one tensor are
        read when `x` is indexed.
        """
        rows = self._as_served(self.splits.train)
        if isinstance(rows.x, SelfServed):
            reader = rows.x.reader(rows, None, weighting=self.prepared_rows.weights.weighting)
            return self._feed.crops(
                reader, self.train_weight, limit or _BATCHES_OF_CROPS * self.batch_size, shared=shared_out
            )
        shape = rows.x.shape[1:] if isinstance(rows.x, Tensor) else self.description.input_shape
        chosen = self.prepared_rows.weights.sample(limit or self.sampler.rows_for_statistics(shape), epoch, self.seed)
        return self._feed.batch(rows, chosen, self.num_workers, shared=shared_out, keep=not limit)

    def calibration_batch(self) -> tuple[Tensor, Tensor]:
        """Inputs and weights for `lit_cs.nn.recalibrate`, in a loop of your own."""
        rows = self.sample(shared_out=True)
        return rows.x, rows.weight

    # Batches.

    def check_before_training(self) -> None:
        self.prepared_rows.check_same_rows(self._trained_on())
        self.prepared_rows.check_same_weights(self._trained_on())
        self.prepared_rows.check_same_scaling(self._trained_on())

    def train_dataloader(self) -> Iterable[Batch]:
        self.check_before_training()
        return self._training_loader()

    def _training_loader(self) -> Iterable[Batch]:
        if self.requirements.whole_set:
            require(
                not (self.augmentation or self.weights_from_epoch),
                "this task trains on the whole set, and takes no augmentation or weights_from_epoch",
            )
            everything = self.sample(len(self.splits.train))
            return WholeSet(everything._replace(x=everything.x[torch.arange(len(everything.y))]))
        rows = self._as_served(self.splits.train)
        return BatchLoader(
            self._training_reader(rows),
            self.prepared_rows.weights.in_epoch,
            order=self.sampler,
            strata=torch.as_tensor(self.target_kind.strata(rows.y)) if self.sampler.takes_strata else rows.y,
            batch_size=self.batch_size,
            cross_fit=self._one_fold_in("train"),
            seed=self.seed,
            workers=self._workers("train"),
        ).under(self.trainer)

    def val_dataloader(self) -> Iterable[Batch]:
        self.prepared_rows.check_same_rows(self._trained_on())
        if not self.validates:
            return []
        held_out = self.prepared_rows.held_out
        index, weight = held_out.chosen(every_row=self._scores_every_row)
        return self._scoring_loader("val", self._as_served(held_out.rows), index, weight)

    def test_dataloader(self) -> Iterable[Batch]:
        rows = self.test_rows(self._trained_on())
        require(rows, "there are no test rows: raise --data.test_fraction, or give a test file")
        assert rows is not None
        self.tested = rows
        return self._scoring_loader("test", rows, torch.arange(len(rows)), rows.column_weight())

    def predict_dataloader(self) -> Iterable[Batch]:
        return self.test_dataloader()

    def test_rows(self, trained: DataDescription) -> Rows | None:
        """The test split, for a model that was trained on the data that `trained` describes."""
        self.prepared_rows.check_same_rows(trained)
        return self.splits.test

    def held_out(self, rows: Scored, split: str) -> Scored:
        """Scored rows of "val" or "test", weighted by the weight column alone, with their groups and amounts."""
        layout = CostColumns.of(self.requirements.decisions, self._trained_on())
        columns = layout.known if self.trainer and self.trainer.predicting else layout.all
        if split == "test":
            return self.tested.annotated(rows, columns)
        held_out = self.prepared_rows.held_out
        rows = held_out.by_column(rows, every_row=self._scores_every_row)
        return held_out.rows.annotated(rows, columns)

    def _training_reader(self, rows: Rows) -> StepReader:
        if isinstance(rows.x, SelfServed):
            return rows.x.reader(
                rows, self.serving.standardizer, self.augmentation, self.prepared_rows.weights.weighting
            )
        return Reader(rows, self.serving.standardizer, self.augmentation, self.target_kind, self.splits.names)

    def _scoring_loader(self, split: str, rows: Rows, index: Tensor, weight: Tensor) -> Iterable[Batch]:
        kind = rows.x.reader if isinstance(rows.x, SelfServed) else Reader
        loader = scoring_loader(
            kind(rows, self.serving.standardizer),
            index,
            weight,
            self.batch_size,
            self._workers(split),
            cross_fit=self._one_fold_in(split),
            strata=self._strata_if_limited(split, rows),
        )
        loader.split = (self, split)
        return loader

    def _strata_if_limited(self, split: str, rows: Rows) -> Tensor | None:
        """Under Lightning's limit_val_batches and its like, the first batches must be a fair sample."""
        limit = getattr(self.trainer, f"limit_{split}_batches", 1.0)
        if self.trainer is None or self.trainer.predicting or (isinstance(limit, float) and limit == 1):
            return None
        return torch.as_tensor((self.requirements.target or self.target_kind).strata(rows.y))

    @property
    def _scores_every_row(self) -> bool:
        return self.serving.every_held_out_row or self.trainer is None or self.trainer.state.fn != "fit"

    def _one_fold_in(self, split: str) -> CrossFit | None:
        return self.cross_fit if split in self.serving.one_fold_batches else None

    def _trained_on(self) -> DataDescription:
        return self.requirements.trained_on or self.description

    def _workers(self, split: str) -> Workers:
        in_memory = self.serving.features and split != "test"
        return self._feed.workers(split, 0 if in_memory else self.num_workers, pin_memory=self._is_on_gpu)

    @property
    def _is_on_gpu(self) -> bool:
        return self.trainer is not None and self.trainer.strategy.root_device.type == "cuda"

    def _as_served(self, rows: Rows) -> Rows:
        features = self.serving.features
        if features is None:
            return rows
        require(not self.augmentation, "a frozen backbone sees each image once, so it takes no --data.augmentation")
        model = self._trained_on().fingerprint, id(self.trainer and self.trainer.lightning_module)
        return self._feed.features(rows, features, model, self.num_workers)
