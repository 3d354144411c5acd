"""Batches by tensor indexing, the same on one device as on many."""

import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from pytorch_lightning import Trainer
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from lit_cs import distributed
from lit_cs.batch import PADDING, Batch
from lit_cs.data.rows import LazyInputs, Rows
from lit_cs.data.samplers import Sampler
from lit_cs.errors import UserError, require
from lit_cs.stats import derived_seed

_FLAT_ROWS_PER_SCORING_STEP = 1024


def own_share(index: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """This process's part of a step's rows. Every process must take the step, so one with no row gets padding."""
    rank, processes = distributed.rank(), distributed.world_size()
    if processes == 1:
        return index, weight
    if rank >= len(index):
        return index.new_full((1,), PADDING), weight.new_zeros(1)
    return index[rank::processes], weight[rank::processes].contiguous()


class _Step(NamedTuple):
    rows: Tensor
    weight: Tensor
    seed: int


class BatchLoader:
    """Cuts one order of rows into steps of `batch_size` rows per process.

    It is no DataLoader, so Lightning does not add a DistributedSampler, which would count some rows twice.
    An epoch's order and augmentation follow from the seed and the epoch's number, which makes resuming exact.
    """

    def __init__(
        self,
        rows: Rows,
        weight_in: Callable[[int], Tensor],
        *,
        batch_size: int,
        order: Sampler,
        seed: int = 0,
        augmentation: Sequence[nn.Module] = (),
        workers: "Workers",
    ) -> None:
        self.rows, self.weight_in, self.batch_size, self.order = rows, weight_in, batch_size, order
        self.seed, self.augmentation, self.workers = seed, augmentation, workers
        self.epoch = 0

    def under(self, trainer: Trainer | None) -> "BatchLoader":
        """Lightning asks for a loader's length once, unless it is told to fetch the loader again for each epoch."""
        if trainer is not None and len({self.order.draws(len(self.rows), 1, epoch) for epoch in (0, 1000)}) > 1:
            trainer.reload_dataloaders_every_n_epochs = 1  # type: ignore[attr-defined]
            self.epoch = trainer.current_epoch
        return self

    batch_sampler = None  # Lightning looks here once it has found a `sampler`

    @property
    def sampler(self) -> "BatchLoader":
        """Lightning tells `loader.sampler` the epoch."""
        return self

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def _step_sizes(self) -> list[int]:
        size = self.batch_size * distributed.world_size()
        full, rest = divmod(self.order.draws(len(self.rows), size, self.epoch), size)
        if rest == 1 and full:  # batch norm cannot train on a single row
            return [size] * (full - 1) + [size + 1]
        return [size] * full + [rest] * (rest > 0)

    def __len__(self) -> int:
        return len(self._step_sizes())

    def __iter__(self) -> Iterator[Batch]:
        generator = torch.Generator().manual_seed(derived_seed(self.seed, "order", self.epoch))
        size, sizes = self.batch_size * distributed.world_size(), self._step_sizes()
        index, weight = self.order.draw(self.rows.y, self.weight_in(self.epoch), size, self.epoch, generator)
        first_seed = derived_seed(self.seed, "augmentation", self.epoch, distributed.rank())
        steps = [
            _Step(*own_share(*step), first_seed + number)
            for number, step in enumerate(zip(index.split(sizes), weight.split(sizes), strict=True))
        ]
        yield from self.workers.read(_Reader(self.rows, self.augmentation), steps)


class _InOrder(Sampler):
    def __init__(self, index: Tensor) -> None:
        self.index = index

    def epoch(self, y: Tensor, batch_size: int, generator: torch.Generator) -> tuple[Tensor, Tensor | None]:
        return self.index, None

    def draws(self, rows: int, batch_size: int, epoch: int) -> int:
        return len(self.index)


def scoring_loader(rows: Rows, index: Tensor, weight: Tensor, batch_size: int, workers: "Workers") -> BatchLoader:
    """The rows that `index` numbers, in order."""
    in_memory, spread = isinstance(rows.x, Tensor), weight.new_zeros(len(rows)).index_put_((index,), weight)
    if isinstance(rows.x, Tensor) and rows.x.dim() == 2:
        batch_size = max(batch_size, _FLAT_ROWS_PER_SCORING_STEP)
    return BatchLoader(
        rows,
        lambda _: spread,
        batch_size=batch_size,
        order=_InOrder(index),
        workers=Workers(0) if in_memory else workers,
    )


def read_batch(rows: Rows, index: Tensor, weight: Tensor, num_workers: int) -> Batch:
    x = rows.x[index] if isinstance(rows.x, Tensor) else torch.cat(list(read_rows(rows.x, index, num_workers)))
    return Batch(x, rows.y[index], weight.float(), index)


def read_rows(x: LazyInputs, rows: Tensor, num_workers: int) -> Iterator[Tensor]:
    return Workers(num_workers).read(x, rows.split(32))


def with_features(rows: Rows, features: Callable[[Tensor], Tensor], num_workers: int) -> Rows:
    """Processes share out whole blocks of rows, so that rounding is the same however many there are."""
    blocks, processes = torch.arange(len(rows)).split(32), distributed.world_size()
    own = [features(x) for x in Workers(num_workers).read(rows.x, blocks[distributed.rank() :: processes])]
    parts = distributed.gathered(own)
    return replace(rows, x=torch.cat([parts[number % processes][number // processes] for number in range(len(blocks))]))


class Workers:
    """Processes that read one split. They stay between epochs, since each takes seconds to start under spawn."""

    def __init__(self, count: int, *, pin_memory: bool = False) -> None:
        self.count, self.pin_memory = count, pin_memory
        self._steps: list[Any] = []
        self._running: list[DataLoader[Any]] = []
        # Held from outside any cycle: the garbage collector would close a DataLoader's pipes twice.
        weakref.finalize(self, self._running.clear)

    def stop(self) -> None:
        self._running.clear()

    def read(self, reader: Any, steps: Sequence[Any]) -> Iterator[Any]:
        """`reader[step]` for each step. The processes keep the first reader that they were given."""
        self._steps[:] = steps
        if self.count and not self._running:
            loader: DataLoader[Any] = DataLoader(
                _Guarded(reader),
                batch_size=None,
                sampler=self._steps,
                num_workers=self.count,
                persistent_workers=True,
                pin_memory=self.pin_memory,
                generator=torch.Generator().manual_seed(0),  # so that it leaves the global random state alone
            )
            self._running.append(loader)
        for result in self._running[0] if self._running else map(reader.__getitem__, steps):
            if isinstance(result, UserError):
                raise result
            yield result


class _Guarded(Dataset[Any]):
    """Returns a UserError in place of raising it, as a worker would bury its message in a traceback."""

    def __init__(self, reader: Any) -> None:
        self.reader = reader

    def __getitem__(self, step: Any) -> Any:
        try:
            return self.reader[step]
        except UserError as error:
            return error


class _Reader:
    def __init__(self, rows: Rows, augmentation: Sequence[nn.Module]) -> None:
        self.rows, self.augmentation = rows, augmentation

    def __getitem__(self, step: _Step) -> Batch:
        index = step.rows.clamp(min=0)
        if isinstance(self.rows.x, Tensor) and not self.augmentation:
            x = self.rows.x.index_select(0, index)
        else:
            with torch.random.fork_rng(devices=[]):  # a Dataset's own transforms may be random too
                torch.default_generator.manual_seed(step.seed)
                x = self.rows.x[index]
                x = torch.stack([self._augmented(row) for row in x]) if self.augmentation else x
        return Batch(x, self.rows.y.index_select(0, index), step.weight, step.rows)

    def _augmented(self, row: Tensor) -> Tensor:
        shape = row.shape
        for transform in self.augmentation:
            row = transform(row)
        require(row.shape == shape, f"augmentation must keep a row's shape {tuple(shape)}, but gave {tuple(row.shape)}")
        return row


class WholeSet:
    """The same batch for every process and epoch. A list would be taken for a list of loaders."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[Batch]:
        yield self.batch
