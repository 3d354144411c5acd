"""IterableDatasets of your own."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import torch
from pytorch_lightning.utilities import CombinedLoader
from torch import Tensor
from torch.utils.data import IterableDataset

from lit_cs._util import distributed
from lit_cs._util.stats import derived_seed, heavy_row_sample
from lit_cs.batch import Batch, Scored
from lit_cs.data.augmentation import size_after, with_rows_mixed
from lit_cs.data.base import WeightedDataModule
from lit_cs.data.dataset import likely_target
from lit_cs.data.dataset_rows import DatasetInputs
from lit_cs.data.inputs import check_shape
from lit_cs.data.prepared import Prepared
from lit_cs.data.rows import Rows, Splits
from lit_cs.data.streams.census import census_of, names_in
from lit_cs.data.streams.first_pass import FirstPass, Sample, first_pass
from lit_cs.data.streams.loaders import Cycle, HeldOutLoader, TrainingLoader
from lit_cs.data.streams.prepared import COUNT_THEM, PreparedStream, counted_rows, read_labels
from lit_cs.data.streams.source import Piece, Source
from lit_cs.decisions.formulas import columns_in
from lit_cs.description import DataDescription
from lit_cs.errors import UserError, listed, require, warn
from lit_cs.targets import Target

_ROWS_TO_COUNT = 2**17
_ROWS_BESIDE_COUNTS = 2**14
_FIRST_HELD_OUT_ROWS = 256


class StreamModule(WeightedDataModule):
    """IterableDatasets of (x, y) or (x, y, weight), where y is a class or numbers. x is as for DatasetModule.

    A stream shuffles itself, and shards itself by process and by worker. If it has `set_epoch`, that is told the number
    of each pass. A first pass gives the weights, the standardizer and a sample for batch norm's statistics.

    Args:
        train: The training rows. When they end, they start again.
        steps_per_epoch: Batches in an epoch, on each process. The next epoch goes on where this one ends.
        val: The validation rows, which are read once through. So are those of `test`.
        test: The test rows.
        class_counts: Each class's training rows, as a list or by class. The first pass then reads 16,384 rows in each
            process; without them, up to an epoch's rows or 131,072, whichever is more.
        class_names: The names of classes 0, 1, ...
        collate_fn: As in torch: from a list of items, such as dicts, to (x, y) or (x, y, weight).
    """

    loads_together = True
    can_read_rows_again = False

    def __init__(
        self,
        *,
        train: IterableDataset,
        steps_per_epoch: int,
        val: IterableDataset | None = None,
        test: IterableDataset | None = None,
        class_counts: dict[Any, float] | list[float] | None = None,
        class_names: list[str] | None = None,
        collate_fn: Callable | None = None,
        **kwargs: Any,
    ) -> None:
        require(not kwargs.get("folds"), "a stream cannot be cut into folds: give a val= stream")
        require(
            kwargs.get("sampler") is None,
            "a stream takes no sampler, since its rows come in its own order: the weighting balances them",
        )
        super().__init__(**kwargs)
        require(steps_per_epoch > 0, f"steps_per_epoch must be positive, got {steps_per_epoch}")
        given = {"train": train, "val": val, "test": test}
        self.streams = {name: stream for name, stream in given.items() if stream is not None}
        for name, stream in self.streams.items():
            require(
                isinstance(stream, IterableDataset), f"{name} is no IterableDataset: a Dataset is for DatasetModule"
            )
        self.steps_per_epoch = steps_per_epoch
        self.class_counts = class_counts
        self.class_names = class_names
        self.collate_fn = collate_fn
        self._cycle = Cycle(self._source("train"), self.augmentation)
        self._passes: dict[str, FirstPass] = {}
        self._loaded_by = 1
        """How many processes shared the first passes."""
        self._census: dict[str, Any] = {}

    def _source(self, name: str) -> Source:
        return Source(name, self.streams[name], self.collate_fn, self.batch_size, self.num_workers, self.seed)

    # Loading.

    def setup(self, stage: str | None = None) -> None:
        if self.is_among_processes and self._loaded_by != distributed.world_size():  # it may have read one shard alone
            self._prepared = None
            self._passes = {}
        if stage == "fit" and not (self.trainer and self.trainer.global_step):
            self._cycle.go_to((0, 0))
        super().setup(stage)

    def teardown(self, stage: str) -> None:
        self._cycle.stop()
        super().teardown(stage)

    def on_exception(self, exception: BaseException) -> None:
        # No teardown follows, and the garbage collector would wait seconds for each worker.
        self._cycle.stop()
        super().on_exception(exception)

    def load_splits(self) -> Splits:
        require(not self.requirements.whole_set, "this task trains on the whole set at once, and so takes no stream")
        require(
            not columns_in(self.requirements.decisions.costs),
            "a stream has no columns for costs to name: give them as numbers",
        )
        self._passes = {}
        target = self.requirements.target or self._likely_target()
        require(target.one_score_a_row, f"a stream's y is one class or numbers, and not {target.__name__}")
        require(self.class_counts is None or not target.numeric, "class_counts are for classes, and y is a number")
        trained = self.requirements.trained_on
        if trained and "census" in (trained.split or {}):
            names = trained.names
            self._census = cast(dict[str, Any], trained.split)["census"]
        else:
            names = self._names(target)
            self._census = census_of(self._first_pass("train", target), target, names, self.class_counts)
        val, test = (self._first_rows(name, target, names) for name in ("val", "test"))
        class_names, target_names = ([], names) if target.numeric else (names, [])
        train = counted_rows(self._census)
        return Splits(
            train=train, val=val, test=test, class_names=class_names, target_names=target_names, target=target
        )

    def _likely_target(self) -> type[Target]:
        piece = next(self._source("train").pieces(self.seed), None)
        require(piece, "the train stream gives no rows")
        has_classes = self.class_names is not None or self.class_counts is not None
        return likely_target(cast(Piece, piece).labels, has_class_names=has_classes)

    def _names(self, target: type[Target]) -> list[str]:
        if self.class_names and not target.numeric:
            return [str(name) for name in self.class_names]
        if self.class_counts is not None:
            return names_in(self.class_counts, self._first_pass("train", target).targets.labels)
        return target.names_of([self._first_pass(name, target).targets.labels for name in self.streams])

    def _first_pass(self, name: str, target: type[Target]) -> FirstPass:
        if name not in self._passes:
            source = self._source(name)
            rows = max(self.steps_per_epoch * self.batch_size, _ROWS_TO_COUNT)
            if name != "train":
                source = replace(source, num_workers=0)
                rows = _FIRST_HELD_OUT_ROWS
            elif self.class_counts is not None:
                rows = _ROWS_BESIDE_COUNTS
            self._loaded_by = distributed.world_size() if self.is_among_processes else 1
            self._passes[name] = first_pass(source, rows, numeric=target.numeric, together=self.is_among_processes)
        return self._passes[name]

    def _first_rows(self, name: str, target: type[Target], names: Sequence[str]) -> Rows | None:
        """They show a held-out stream's shapes, and whether the model has trained on it."""
        if name not in self.streams:
            return None
        sample = self._first_pass(name, target).inputs
        return Rows(self._inputs(name, sample), target.read(sample.labels, names, name))

    def _inputs(self, name: str, sample: Sample) -> DatasetInputs:
        labels = sample.labels if self.collate_fn else None
        return DatasetInputs(name, sample.items, labels, self.collate_fn, standardized=self.standardize)

    def _prepare(self, splits: Splits) -> Prepared:
        return PreparedStream(self, splits, self._census, self._sample_of_inputs)

    def _sample_of_inputs(self) -> Rows:
        sample = self._first_pass("train", self.target_kind).inputs
        y = self._read_y(sample.labels, "train")
        weight = torch.from_numpy(sample.weight * sample.stands_for)
        if not self.target_kind.numeric:  # class_counts may know better
            counted = self.splits.train
            weight *= counted.y.bincount(counted.weight, len(self.splits.names))[y] / y.bincount(weight)[y]
        return Rows(self._inputs("train", sample), y, weight.nan_to_num(0.0))

    def check_before_training(self) -> None:
        super().check_before_training()
        found = self._first_pass("train", self.target_kind)
        can_tell = found.is_complete and self._census["is_complete"]
        if can_tell and found.labels_checksum != self._census["labels_checksum"]:
            warn(
                "the train stream has other rows than when this run began, and the weights stay as they were. Unless "
                "it draws its rows at random, start a new run, from this model with init_from"
            )
        first = self._stream.measured_rows.x[torch.tensor([0])]
        require(
            not (self.augmentation and isinstance(first, Tensor) and first.dim() == 4)
            or size_after(self.augmentation, first[0]) == first.shape[2:],
            "a stream's augmentation must keep the images' size: put the transforms that change it into the stream",
        )

    @property
    def _stream(self) -> PreparedStream:
        return cast(PreparedStream, self.prepared_rows)

    def sample(self, limit: int | None = None, epoch: int | None = None, *, shared_out: bool = False) -> Batch:
        rows = self._stream.measured_rows
        weight = self._stream.measured_weights(weighted=epoch is None or epoch >= self.weights_from_epoch)
        chosen = heavy_row_sample(weight / weight.mean(), limit or len(rows), self.seed)
        return self._feed.batch(rows, chosen, 0, shared=shared_out, keep=False)

    def test_rows(self, trained: DataDescription) -> Rows | None:
        """The first ones. The training stream is not needed."""
        return self._first_rows("test", self.requirements.target or self.target_kind, trained.names)

    # Batches.

    def _training_loader(self) -> Iterable[Batch]:
        to_batch = partial(self._training_batch, standardizer=self.serving.standardizer)
        repeats = bool(self.trainer and self.trainer.overfit_batches)  # type: ignore[attr-defined]
        return TrainingLoader(
            self._cycle, self.steps_per_epoch, to_batch, pin=self._is_on_gpu, repeats_an_epoch=repeats
        )

    def _training_batch(self, piece: Piece, epoch: int, *, standardizer: Callable | None) -> Batch:
        check_shape(piece.x, self.description)
        y = self._read_y(piece.labels, "train")
        if not self.target_kind.numeric and not (is_counted := torch.isin(y, self.splits.train.y)).all():
            names = [self.splits.names[number] for number in y[~is_counted].unique()]
            raise UserError(f"the train stream has the class {listed(names)}. {COUNT_THEM}")
        weight = self._stream.in_training(y, torch.from_numpy(piece.weight), weighted=epoch >= self.weights_from_epoch)
        batch = Batch(piece.x, y, weight, torch.arange(len(y)))
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derived_seed(self.seed, self._cycle.position, distributed.rank()))
            batch = with_rows_mixed(batch, self.augmentation, self.target_kind, self.splits.names)
        return _standardized(batch, standardizer)

    def _read_y(self, labels: Any, split: str) -> Tensor:
        return read_labels(labels, self.target_kind, self.splits.names, split, self.splits.train.y.dtype)

    def _scoring_loader(self, split: str, rows: Rows, index: Tensor, weight: Tensor) -> Iterable[Batch]:
        trained = self._trained_on()
        target = self.requirements.target or self.target_kind
        standardizer = self.serving.standardizer

        def to_batch(piece: Piece) -> Batch:
            check_shape(piece.x, trained)
            y = read_labels(piece.labels, target, trained.names, split, rows.y.dtype)
            weight = torch.from_numpy(piece.weight).float()
            weight = weight * self._stream.of_weighting(y) if split == "val" else weight
            return _standardized(Batch(piece.x, y, weight, torch.arange(len(y))), standardizer)

        first = torch.tensor([0])
        padding = _standardized(Batch(rows.x[first], rows.y[first], torch.zeros(1), first), standardizer)
        together = self.is_among_processes
        loader = HeldOutLoader(self._source(split), to_batch, padding, together=together, pin=self._is_on_gpu)
        loader.split = (self, split)
        return loader

    def held_out(self, rows: Scored, split: str) -> Scored:
        if split == "test":
            return rows
        assert self.trainer
        (loader,) = CombinedLoader(self.trainer.val_dataloaders).flattened
        return rows._replace(weight=loader.column_weights(rows.index))

    # Resuming.

    def state_dict(self) -> dict[str, Any]:
        own = list(self._cycle.position)
        return {"positions": distributed.gathered(own) if self.trainer and self.trainer.world_size > 1 else [own]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Another number of processes has other shards, and so starts a new pass."""
        positions = state_dict["positions"]
        if len(positions) == distributed.world_size():
            self._cycle.go_to(tuple(positions[distributed.rank()]))
        else:
            self._cycle.go_to((max(passes for passes, _ in positions) + 1, 0))


def _standardized(batch: Batch, standardizer: Callable | None) -> Batch:
    return batch._replace(x=standardizer(batch.x)) if standardizer and isinstance(batch.x, Tensor) else batch
