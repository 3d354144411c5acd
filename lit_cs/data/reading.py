"""Reading a step's rows, in this process or in workers."""

import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from lit_cs._util import distributed
from lit_cs.batch import Batch
from lit_cs.data.augmentation import augmented_inputs, with_rows_mixed
from lit_cs.data.rows import LazyInputs, Rows
from lit_cs.errors import UserError
from lit_cs.targets import Target


class Step(NamedTuple):
    rows: Tensor
    weight: Tensor
    seed: int


class StepReader(Protocol):
    """Makes a step's batch of some of its rows."""

    rows: Rows

    def __getitem__(self, step: Step) -> Batch: ...


@dataclass
class Reader:
    """The usual `StepReader`. Mixup needs to know the `target` and its `names`."""

    rows: Rows
    standardizer: Callable[[Tensor], Tensor] | None = None
    augmentation: Sequence[nn.Module] = ()
    target: type[Target] | None = None
    names: Sequence[str] = ()

    def __getitem__(self, step: Step) -> Batch:
        index = step.rows.clamp(min=0)
        y = self.rows.y.index_select(0, index)
        if isinstance(self.rows.x, Tensor) and not self.augmentation:
            batch = Batch(self.rows.x.index_select(0, index), y, step.weight, step.rows)
        else:
            with torch.random.fork_rng(devices=[]):  # a Dataset's own transforms may be random too
                torch.default_generator.manual_seed(step.seed)
                batch = self._augmented(index, y, step)
        if self.standardizer and isinstance(batch.x, Tensor):
            return batch._replace(x=self.standardizer(batch.x))
        return batch

    def _augmented(self, index: Tensor, y: Tensor, step: Step) -> Batch:
        if not self.augmentation:
            return Batch(self.rows.x[index], y, step.weight, step.rows)
        assert self.target is not None
        batch = Batch(augmented_inputs(self.rows.x, index, self.augmentation), y, step.weight, step.rows)
        return with_rows_mixed(batch, self.augmentation, self.target, self.names)


def read_batch(rows: Rows, index: Tensor, weight: Tensor, num_workers: int) -> Batch:
    x: Any
    if isinstance(rows.x, Tensor):
        x = rows.x[index]
    elif rows.x.stacks:
        x = torch.cat(list(read_rows(rows.x, index, num_workers)))
    else:
        x = rows.x.take(index)
    return Batch(x, rows.y[index], weight.float(), index)


def read_rows(x: LazyInputs, rows: Tensor, num_workers: int) -> Iterator[Tensor]:
    return Workers(num_workers).read(x, rows.split(32))


def with_features(rows: Rows, features: Callable[[Tensor], Tensor], num_workers: int) -> Rows:
    """Processes share out whole blocks of rows, so that rounding is the same however many there are."""
    blocks = torch.arange(len(rows)).split(32)
    processes = distributed.world_size()
    own = [features(x) for x in Workers(num_workers).read(rows.x, blocks[distributed.rank() :: processes])]
    parts = distributed.gathered(own)
    return replace(rows, x=torch.cat([parts[number % processes][number // processes] for number in range(len(blocks))]))


class Workers:
    """Processes that read one split. They stay between epochs, since each takes seconds to start under spawn."""

    def __init__(self, count: int, *, pin_memory: bool = False) -> None:
        self.count = count
        self.pin_memory = pin_memory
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
                collate_fn=_as_it_is,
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


def _as_it_is(batch: Any) -> Any:
    """A DataLoader would turn a tuple of inputs into a list."""
    return batch
