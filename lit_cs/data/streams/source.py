"""Reading a stream once through, in this process or in workers."""

from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass
from itertools import count, islice
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from lit_cs._util import distributed
from lit_cs._util.stats import derived_seed
from lit_cs.data.items import Collate, as_given, collated, shape_of, stacked
from lit_cs.data.seen import digests_of_values
from lit_cs.errors import UserError, require

T = TypeVar("T")


class Piece(NamedTuple):
    """Some consecutive rows, as the stream gave them."""

    x: Any
    labels: np.ndarray
    weight: np.ndarray
    items: list[Any]
    worker: int

    def checksum(self) -> int:
        """Sums of these are equal for the same rows in any order."""
        mixed = pd.util.hash_array(digests_of_values(self.x, ()).numpy())
        return int(mixed.sum()) + checksum_of_labels(self.labels)


def checksum_of_labels(labels: np.ndarray) -> int:
    values = labels.astype(object) if labels.dtype.kind == "U" else labels
    return int(pd.util.hash_array(values.ravel()).sum())


@dataclass(frozen=True)
class Source:
    """One split's stream. It shards itself among the processes, and among each one's workers."""

    name: str
    dataset: IterableDataset[Any]
    collate_fn: Collate | None
    batch_size: int
    num_workers: int
    seed: int

    def read(
        self, work: Callable[[Iterator[Piece]], Iterator[T]], number: int = 0, pin: bool = False
    ) -> Generator[T, None, None]:
        """What `work` makes of each worker's pieces. `number` counts the passes, so that each is shuffled anew."""
        require(
            iter(self.dataset) is not iter(self.dataset),
            f"the {self.name} stream can be read only once: "
            "its __iter__ must give a new iterator each time, from the beginning",
        )
        if callable(set_epoch := getattr(self.dataset, "set_epoch", None)):
            set_epoch(number)
        # Held-out rows get the same random numbers everywhere, so that one row in two processes shows as such.
        seed = derived_seed(self.seed, self.name, number, distributed.rank() if self.name == "train" else 0)
        results: Any = _Work(self, work, seed)
        if self.num_workers:
            options: Any = {"num_workers": self.num_workers, "generator": torch.Generator().manual_seed(seed)}
            results = DataLoader(results, batch_size=None, collate_fn=_as_it_is, pin_memory=pin, **options)
        for result in results:
            if isinstance(result, UserError):
                raise result
            yield result

    def pieces(self, seed: int) -> Iterator[Piece]:
        info = get_worker_info()
        worker = info.id if info else 0
        items = iter(self.dataset)
        waiting: list[Any] = []
        for step in count():
            with torch.random.fork_rng(devices=[]):  # so that a resumed run, which skips steps, draws the same
                torch.default_generator.manual_seed(derived_seed(seed, step, worker if self.name == "train" else 0))
                waiting += islice(items, self.batch_size + 2 - len(waiting))
                if not waiting:
                    return
                # A last row joins the batch before it, since batch norm cannot train on a single one.
                size = self.batch_size if len(waiting) > self.batch_size + 1 else len(waiting)
                piece = self._piece(waiting[:size], worker)
            del waiting[:size]
            yield piece

    def _piece(self, items: list[Any], worker: int) -> Piece:
        x, labels, *rest = collated(self.collate_fn, items) if self.collate_fn else self._stacked(items)
        try:
            labels = np.asarray(labels)
            weight = np.asarray(rest[0], float).reshape(len(items)) if rest else np.ones(len(items))
        except ValueError as error:
            raise UserError(f"the {self.name} stream's labels or weights differ in shape from row to row") from error
        require(len(labels) == len(items), "collate_fn must give one label for each item")
        require(
            (np.isfinite(weight) & (weight >= 0)).all(),
            f"a row of the {self.name} stream has no weight: a weight is a finite number, 0 or more",
        )
        return Piece(x.float() if isinstance(x, Tensor) else x, labels, weight, items, worker)

    def _stacked(self, items: list[Any]) -> list[Any]:
        for item in items:
            if not (isinstance(item, tuple | list) and len(item) in (2, 3) and len(item) == len(items[0])):
                keys = f" with the keys {', '.join(map(str, item))}" if isinstance(item, Mapping) else ""
                raise UserError(
                    f"each item of the {self.name} stream must be (x, y) or (x, y, weight), but one is a "
                    f"{type(item).__name__}{keys}. For other items, give a collate_fn"
                )
        inputs, *rest = zip(*items, strict=True)
        given = [as_given(x) for x in inputs]
        if isinstance(given[0], Tensor) and len(shapes := {str(shape_of(x)) for x in given}) > 1:
            raise UserError(
                f"rows of the {self.name} stream have the shapes {' and '.join(sorted(shapes)[:2])}. Resize them in "
                "the stream, or give a collate_fn; and leave the batching to StreamModule"
            )
        return [stacked(given), *([np.asarray(value) for value in values] for values in rest)]


class _Work(IterableDataset[Any]):
    """Yields a UserError in place of raising it, as a worker would bury its message in a traceback."""

    def __init__(self, source: Source, work: Callable[[Iterator[Piece]], Iterator[Any]], seed: int) -> None:
        self.source = source
        self.work = work
        self.seed = seed

    def __iter__(self) -> Iterator[Any]:
        try:
            yield from self.work(self.source.pieces(self.seed))
        except UserError as error:
            yield error


def _as_it_is(result: Any) -> Any:
    return result


class Shard(NamedTuple):
    """What one worker of one process has read."""

    process: int
    rows: int
    checksum: int


def require_sharded(shards: list[Shard], name: str) -> None:
    first_with: dict[tuple[int, int], Shard] = {}
    for shard in shards:
        earlier = first_with.setdefault((shard.rows, shard.checksum % 2**64), shard)
        if earlier is shard or not shard.rows:
            continue
        if earlier.process != shard.process:
            raise UserError(
                f"the {name} stream gives two processes the same rows, which would count twice. It must shard itself "
                "by torch.distributed.get_rank(): as by WebDataset's nodesplitter=split_by_node, or by Hugging Face's "
                "split_dataset_by_node"
            )
        raise UserError(
            f"the {name} stream gives two workers the same rows, which would count twice. It must shard itself by "
            "torch.utils.data.get_worker_info(); or give num_workers=0"
        )
