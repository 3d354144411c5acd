"""The first pass over a stream: it counts the rows by their target, and keeps bounded samples of them."""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_cs._util import distributed
from lit_cs._util.nested import map_parts, parts_of
from lit_cs._util.stratified import equal_shares
from lit_cs.data.items import as_given
from lit_cs.data.streams.source import Piece, Shard, Source, checksum_of_labels, require_sharded
from lit_cs.errors import UserError, require
from lit_cs.nn.recalibration import MAX_ROWS, row_limit

_BINS_TO_A_SPREAD = 4


class Sample(NamedTuple):
    """Rows that stand for all that were read. Rare classes, and a number's tails, are whole."""

    items: list[Any]
    labels: np.ndarray
    weight: np.ndarray
    stands_for: np.ndarray

    @classmethod
    def joined(cls, samples: list["Sample"]) -> "Sample":
        items, *rest = zip(*samples, strict=True)
        return cls([item for part in items for item in part], *map(np.concatenate, rest))


class FirstPass(NamedTuple):
    inputs: Sample
    targets: Sample
    """With no items. For classes it has a row for each, with its count and its rows' mean weight."""
    rows: int
    is_complete: bool
    labels_checksum: int
    changes: int
    """How often a row's label differs from that of the row before."""


def first_pass(source: Source, most_rows: int, *, numeric: bool, together: bool) -> FirstPass:
    """Of up to `most_rows` in each process. If the processes are `together`, all get the same result."""
    workers = max(1, source.num_workers)
    readers = workers * (distributed.world_size() if together else 1)
    work = partial(_scan, most_rows=most_rows // workers, readers=readers, numeric=numeric, process=distributed.rank())
    own: list[bytes] | UserError
    try:
        own = list(source.read(partial(work, keeps_items=source.collate_fn is not None)))
    except UserError as error:  # the others must hear of it, or they would wait
        own = error
    scans: list[tuple[Shard, FirstPass]] = []
    for process, found in enumerate(distributed.gathered(own) if together else [own]):
        if isinstance(found, UserError):
            raise found
        require(
            found or source.name != "train",
            f"the train stream gives {f'process {process} ' if together else ''}no rows. Each process needs a shard",
        )
        scans += map(pickle.loads, found)
    require(scans, f"the {source.name} stream gives no rows")
    shards, passes = zip(*scans, strict=True)
    require_sharded(list(shards), source.name)
    inputs, targets, rows, complete, checksums, changes = zip(*passes, strict=True)
    samples = Sample.joined(list(inputs)), Sample.joined(list(targets))
    return FirstPass(*samples, sum(rows), all(complete), sum(checksums) % 2**63, sum(changes))


def _scan(
    pieces: Iterator[Piece], *, most_rows: int, readers: int, numeric: bool, process: int, keeps_items: bool
) -> Iterator[bytes]:
    """One worker's findings. They travel as bytes, since each tensor would hold a file of shared memory open."""
    tally = _Tally(numeric)
    inputs = targets = None
    checksum = labels_checksum = changes = 0
    is_complete = True
    for piece in pieces:
        if tally.rows >= most_rows:
            is_complete = False
            break
        if inputs is None or targets is None:
            values = sum(part.numel() for part in parts_of(piece.x)) // len(piece.items)
            salt = process * readers + piece.worker
            inputs = _Reservoir(max(2, row_limit([max(1, values)]) // readers), salt, keeps_items)
            targets = _Reservoir(MAX_ROWS // readers, salt, keeps_items)
        strata = tally.add(piece)
        inputs.add(piece, strata)
        if numeric:
            targets.add(piece._replace(items=[None] * len(strata)), strata)
        checksum += piece.checksum()
        labels_checksum += checksum_of_labels(piece.labels)
        changes += int(np.count_nonzero(np.diff(strata)))
    if inputs and targets:
        of_targets = targets.sample(tally) if numeric else tally.as_sample()
        found = FirstPass(inputs.sample(tally), of_targets, tally.rows, is_complete, labels_checksum, changes)
        yield pickle.dumps((Shard(process, tally.rows, checksum), found))


@dataclass
class _Tally:
    """The rows and the weight of each stratum: a class, or a bin of the first target."""

    numeric: bool
    rows: int = 0
    number_of: dict[Any, int] = field(default_factory=dict)
    counts: np.ndarray = field(default_factory=lambda: np.zeros(0))
    mass: np.ndarray = field(default_factory=lambda: np.zeros(0))
    centre: float = 0.0
    spread: float = 0.0

    def add(self, piece: Piece) -> np.ndarray:
        """Return the rows' strata."""
        keys = self._bins(piece.labels) if self.numeric else self._classes(piece.labels)
        strata = np.array([self.number_of.setdefault(key, len(self.number_of)) for key in keys.tolist()])
        size = len(self.number_of)
        self.counts = np.pad(self.counts, (0, size - len(self.counts))) + np.bincount(strata, minlength=size)
        self.mass = np.pad(self.mass, (0, size - len(self.mass))) + np.bincount(strata, piece.weight, size)
        self.rows += len(strata)
        return strata

    def _classes(self, labels: np.ndarray) -> np.ndarray:
        require(
            labels.size == len(labels),
            f"a stream's y is one class or numbers, and a label has the shape {labels.shape[1:]}. For numbers, use the "
            "Regressor. If the stream makes batches, leave that to StreamModule",
        )
        require(
            labels.dtype.kind != "f" or (labels % 1 == 0).all(),
            "the stream's labels are not whole numbers: for a numeric target, use the Regressor",
        )
        return labels.ravel()

    def _bins(self, labels: np.ndarray) -> np.ndarray:
        """They are even near the first rows' median, and widen in the tails, whose ends are not known yet."""
        require(labels.dtype.kind in "fiub", "the stream's labels are not numbers: use the Classifier")
        require(np.isfinite(labels).all(), "a row of the stream has a target that is not finite")
        values = labels.reshape(len(labels), -1)[:, 0].astype(float)
        if not self.rows:
            self.centre = float(np.median(values))
            self.spread = float(values.std()) or 1.0
        return np.round(_BINS_TO_A_SPREAD * np.arcsinh((values - self.centre) / self.spread))

    def as_sample(self) -> Sample:
        return Sample([], np.array(list(self.number_of)), self.mass / self.counts, self.counts)


class _Reservoir:
    """It holds up to twice its size, and then keeps an equal share of each stratum."""

    def __init__(self, size: int, salt: int, keeps_items: bool) -> None:
        self._size = size
        self._salt = salt
        self._keeps_items = keeps_items
        self._seen = 0
        self._items: list[Any] = []
        self._columns: list[tuple[np.ndarray, ...]] = []

    def add(self, piece: Piece, strata: np.ndarray) -> None:
        self._items += (item if self._keeps_items or item is None else _own_copy(item) for item in piece.items)
        self._columns.append((piece.labels, piece.weight, strata, self._seen + np.arange(len(strata))))
        self._seen += len(strata)
        if len(self._items) >= 2 * self._size:
            self._thin()

    def _thin(self) -> None:
        columns = [np.concatenate(parts) for parts in zip(*self._columns, strict=True)]
        # With more strata than rows, the salt has each worker keep other ones.
        salted = torch.from_numpy(columns[2].astype(np.int64) + (self._salt << 32))
        chosen = equal_shares(salted, torch.from_numpy(columns[3]), self._size).numpy()
        self._items = [self._items[row] for row in chosen]
        self._columns = [tuple(column[chosen] for column in columns)]

    def sample(self, tally: _Tally) -> Sample:
        self._thin()
        labels, weight, strata, _ = self._columns[0]
        return Sample(self._items, labels, weight, tally.counts[strata] / np.bincount(strata)[strata])


def _own_copy(item: Any) -> tuple[Any, ...]:
    """In NumPy's arrays, which pickle quickly. A view would keep its whole block alive."""

    def copied(part: Tensor) -> np.ndarray:
        return (part.float() if part.dtype == torch.bfloat16 else part).numpy().copy()

    x = map_parts(copied, as_given(item[0]))
    return x, *(np.array(np.asarray(value)) for value in item[1:])
