"""A stream's batches, in step on all processes, though their shards may be uneven."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import count, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_cs._util import distributed
from lit_cs._util.stats import derived_seed
from lit_cs.batch import PADDING, Batch
from lit_cs.data.augmentation import each_transformed
from lit_cs.data.streams.source import Piece, Shard, Source, require_sharded
from lit_cs.errors import require


class Cycle:
    """The training stream, over and over. An epoch goes on where the last one ended."""

    def __init__(self, source: Source, augmentation: Sequence[Any]) -> None:
        self._source = source
        self._augmentation = augmentation
        self._pieces: Iterator[Piece] | None = None
        self.position = (0, 0)
        """The number of whole passes, and of the batches since."""

    def go_to(self, position: tuple[int, int]) -> None:
        self.position = position
        self.stop()

    def stop(self) -> None:
        """End the workers. The next batch starts new ones, at the same position."""
        self._pieces = None

    def next(self, *, pin: bool) -> Piece:
        while True:
            passes, batches = self.position
            if self._pieces is None:
                seed = derived_seed(self._source.seed, "augmentation", passes, distributed.rank())
                work = partial(_augmented, transforms=self._augmentation, seed=seed)
                self._pieces = islice(self._source.read(work, passes, pin), batches, None)
            if piece := next(self._pieces, None):
                self.position = (passes, batches + 1)
                return piece
            require(batches, "the train stream gave no rows on another pass: its __iter__ must start anew each time")
            self.go_to((passes + 1, 0))


def _augmented(pieces: Iterator[Piece], *, transforms: Sequence[Any], seed: int) -> Iterator[Piece]:
    for step, piece in enumerate(pieces):
        x = piece.x
        if transforms:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(derived_seed(seed, piece.worker, step))
                x = each_transformed(x, transforms)
        yield piece._replace(x=x, items=[])


class TrainingLoader:
    """A fixed number of steps an epoch, so that no process runs out before the others."""

    batch_sampler = None  # Lightning looks here once it has found a `sampler`

    def __init__(
        self, cycle: Cycle, steps: int, to_batch: Callable[[Piece, int], Batch], *, pin: bool, repeats_an_epoch: bool
    ) -> None:
        self._cycle = cycle
        self._steps = steps
        self._to_batch = to_batch
        self._pin = pin
        self._repeats_an_epoch = repeats_an_epoch
        self._epoch = 0

    @property
    def sampler(self) -> "TrainingLoader":
        """Lightning tells `loader.sampler` the epoch."""
        return self

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __len__(self) -> int:
        return self._steps

    def __iter__(self) -> Iterator[Batch]:
        if self._repeats_an_epoch:
            self._cycle.go_to((0, 0))
        for _ in range(self._steps):
            yield self._to_batch(self._cycle.next(pin=self._pin), self._epoch)


class HeldOutLoader:
    """Each row once. A process whose shard has ended gets `padding` until all have."""

    split: tuple[object, str] | None = None

    def __init__(
        self, source: Source, to_batch: Callable[[Piece], Batch], padding: Batch, *, together: bool, pin: bool
    ) -> None:
        self._source = source
        self._to_batch = to_batch
        self._padding = padding._replace(weight=torch.zeros(1), index=torch.tensor([PADDING]))
        self._together = together
        self._pin = pin
        self._weights: list[tuple[int, Any]] = []

    def __iter__(self) -> Iterator[Batch]:
        self._weights = []
        # Left to the garbage collector, each worker would take seconds to stop.
        with closing(self._source.read(_with_checksums, pin=self._pin)) as pieces:
            yield from self._batches(pieces)

    def _batches(self, pieces: Iterator[tuple[Piece, int]]) -> Iterator[Batch]:
        rank = distributed.rank() if self._together else 0
        rows: Counter[int] = Counter()
        checksums: Counter[int] = Counter()
        start = 0
        first_batches: list[Shard] = []
        for step in count():
            piece, checksum = next(pieces, (None, 0))
            batches = self._of_all(Shard(rank, len(piece.labels) if piece else 0, checksum))
            sizes = [batch.rows for batch in batches]
            if not any(sizes):
                break
            if step < self._source.num_workers:  # under limit_val_batches, the end is never reached
                first_batches += batches
                require_sharded(first_batches, self._source.name)
            first = start + sum(sizes[:rank])
            start += sum(sizes)
            if piece is None:
                yield self._padding
                continue
            rows[piece.worker] += len(piece.labels)
            checksums[piece.worker] += checksum
            self._weights.append((first, piece.weight))
            yield self._to_batch(piece)._replace(index=first + torch.arange(len(piece.labels)))
        shards = self._of_all([Shard(rank, rows[worker], checksums[worker]) for worker in rows])
        require_sharded([shard for own in shards for shard in own], self._source.name)

    def _of_all(self, own: Any) -> list[Any]:
        return distributed.gathered(own) if self._together else [own]

    def column_weights(self, index: Tensor) -> Tensor:
        """The weights that the items of the last pass came with."""
        parts = sorted((part for own in self._of_all(self._weights) for part in own), key=lambda part: part[0])
        return torch.from_numpy(np.concatenate([weights for _, weights in parts]))[index]


def _with_checksums(pieces: Iterator[Piece]) -> Iterator[tuple[Piece, int]]:
    return ((piece._replace(items=[]), piece.checksum()) for piece in pieces)
