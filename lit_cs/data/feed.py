"""What is costly to make, and so is kept between epochs: worker processes, and rows that were read or passed on."""

from collections.abc import Callable, Hashable
from functools import partial

import torch
from torch import Tensor

from lit_cs._util import distributed
from lit_cs.batch import Batch
from lit_cs.data.loader import own_share
from lit_cs.data.reading import Step, StepReader, Workers, read_batch, with_features
from lit_cs.data.rows import Rows


class Feed:
    def __init__(self) -> None:
        self._workers: dict[str, Workers] = {}
        self._batches: dict[Hashable, Batch] = {}
        self._features: dict[Hashable, Rows] = {}

    def end_call(self) -> None:
        """Workers stop. Features stay, since scoring after a fit needs them again."""
        for workers in self._workers.values():
            workers.stop()
        self._workers = {}
        self._batches = {}

    def workers(self, split: str, count: int, *, pin_memory: bool) -> Workers:
        return self._workers.setdefault(split, Workers(count, pin_memory=pin_memory))

    def features(self, rows: Rows, compute: Callable[[Tensor], Tensor], model: Hashable, num_workers: int) -> Rows:
        """`rows` with their features for inputs, computed once for each `model`."""
        if (key := (id(rows), model)) not in self._features:
            self._features[key] = with_features(rows, compute, num_workers)
        return self._features[key]

    def batch(self, rows: Rows, chosen: tuple[Tensor, Tensor], num_workers: int, *, shared: bool, keep: bool) -> Batch:
        """The `chosen` row numbers and weights, or this process's share. With `keep`, files are read only once."""
        read = partial(read_batch, rows, *(own_share(*chosen) if shared else chosen), num_workers)
        if not keep or isinstance(rows.x, Tensor):
            return read()
        if (key := (id(chosen), shared)) not in self._batches:
            self._batches[key] = read()
        return self._batches[key]

    def crops(self, reader: StepReader, weight: Tensor, count: int, *, shared: bool) -> Batch:
        """`count` crops for each process that shares them out, which are drawn as training's are, but only once."""
        if (key := ("crops", count, shared)) not in self._batches:
            processes, rank = (distributed.world_size(), distributed.rank()) if shared else (1, 0)
            generator = torch.Generator().manual_seed(0)
            index = weight.double().multinomial(count * processes, replacement=True, generator=generator)
            self._batches[key] = reader[Step(index[rank::processes], torch.ones(count), rank)]
        return self._batches[key]
