"""Collecting a split's scores from all batches and processes."""

from collections.abc import Sequence
from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.utilities import CombinedLoader
from torch import Tensor

from lit_cs._util import distributed
from lit_cs._util.nested import map_parts, parts_of, row_count
from lit_cs.batch import PADDING, Batch, Scored
from lit_cs.data.inputs import check_shape
from lit_cs.data.seen import digests_of_values
from lit_cs.errors import require
from lit_cs.targets import Target
from lit_cs.targets.base import ScoreStore

_ONE_LOADER = (
    "give one loader, not several: score each in a call of its own, such as trainer.test(model, loader), or join "
    "their Datasets with ConcatDataset"
)


def check_loaders(trainer: Trainer) -> None:
    """Refuse several, whose rows would be scored as one split, and a DataModule's that would be taken for another."""
    loaders = trainer.val_dataloaders
    if trainer.testing:
        loaders = trainer.test_dataloaders
    if trainer.predicting:
        loaders = trainer.predict_dataloaders
    loaders = CombinedLoader(loaders).flattened
    require(len(loaders) <= 1, _ONE_LOADER)
    if loaders and not trainer.predicting and (scored := getattr(loaders[0], "split", None)):
        require(
            scored == (getattr(trainer, "datamodule", None), "test" if trainer.testing else "val"),
            f"this is a DataModule's loader of its {scored[1]} rows: give the DataModule itself as datamodule=, to "
            f"Trainer.{'test' if scored[1] == 'test' else 'validate'}",
        )


class ScoredRows:
    """One pass over a split. Where there is a `store`, it takes over once the scores are too many to hold."""

    def __init__(self, store: ScoreStore | None = None) -> None:
        self._store = store
        self.is_whole = True
        """Whether every row still has its scores."""
        self.parts: list[Scored] = []
        self.plain_rows = 0
        """How many came from a plain DataLoader, and so have no folds, groups or weighting."""
        self.calls: list[Tensor] = []
        """Each member's scores for the current batch, from each call of the network."""
        self.digests: list[Tensor] = []
        """Of a plain DataLoader's inputs."""
        self._by_fold: list[Scored] = []
        self._rows_held = 0

    def as_batch(self, batch: Any, target: Target, *, labelled: bool) -> Batch:
        """A plain DataLoader's x, (x, y) or (x, y, weight), as a `Batch`."""
        x, *rest = batch if isinstance(batch, list | tuple) else [batch]
        require(not isinstance(x, Batch), _ONE_LOADER)
        x = map_parts(lambda part: part, x)
        require(
            all(isinstance(part, Tensor) for part in parts_of(x))
            and (not labelled or (0 < len(rest) < 3 and all(isinstance(part, Tensor) for part in rest))),
            "a DataLoader must give (x, y) or (x, y, weight) as tensors; to predict, x will do",
        )
        check_shape(x, target.data)
        rows = row_count(x)
        y = target.read(rest[0].cpu().double().numpy(), target.names, "the batch") if labelled else torch.zeros(rows)
        weight = rest[1].flatten().float() if labelled and len(rest) == 2 else torch.ones(rows)
        # A DistributedSampler deals rows out in turn.
        index = (self.plain_rows + torch.arange(rows)) * distributed.world_size() + distributed.rank()
        self.plain_rows += rows
        if labelled:
            self.digests.append(digests_of_values(x, target.data.derived_inputs))
        return Batch(x, y, weight, index)

    def add(self, part: Scored, target: Target) -> None:
        """Every member's scores of the batch are kept too, as the network's first call gave them."""
        if self.calls and len(self.calls[0]) == len(part.index):
            by_fold = self.calls[0]
            scores = target.scores(by_fold if by_fold.dim() == 3 else by_fold[:, :, None])
            self._by_fold.append(part._replace(scores=scores))
        self.calls.clear()
        if not self._store:
            self._add_joining(part)
            return
        self.parts.append(_on_cpu(part))
        self._rows_held += len(part.index)
        if self._rows_held > self._store.most_rows / distributed.world_size():
            self._hand_over(self._store)

    def _add_joining(self, part: Scored) -> None:
        """Parts of like size are joined. Thousands of small ones would fragment the heap, by a megabyte an image."""
        self.parts.append(part)
        while len(self.parts) > 1 and len(self.parts[-1].index) >= len(self.parts[-2].index):
            self.parts[-2:] = [_joined(self.parts[-2:])]

    def _hand_over(self, store: ScoreStore) -> None:
        self.is_whole = False
        parts = [part for part in self.parts if not _is_padding(part)]
        by_fold = [part.scores.cpu() for part in self._by_fold if not _is_padding(part)]
        self.parts = []
        self._rows_held = 0
        self._by_fold = []
        if parts:
            rows = _checked(_joined(parts))
            store.take(rows, torch.cat(by_fold) if len(by_fold) == len(parts) else None)

    def all_rows(self) -> Scored:
        """Of all processes. Their scores are in float64; or, where there is a store, in float32 if they are whole."""
        if self._store and not all(distributed.gathered(self.is_whole)):
            self._hand_over(self._store)
            return self._store.all_rows()
        parts = self.parts
        self.parts = []
        rows = _checked(collected(parts))
        return rows if self._store else rows._replace(scores=rows.scores.double())

    def with_scores(self, rows: Scored) -> Scored:
        """`all_rows` under any weights; or a sample that stands for them, if they have lost their scores."""
        return rows if self.is_whole or not self._store else self._store.sample(rows)[0]

    def by_fold(self, rows: Scored) -> Tensor | None:
        """(rows, folds, outputs), of the rows `with_scores`; or None, if some of them were scored another way."""
        if self._store and not self.is_whole:
            return self._store.sample(rows)[1]
        if not all(distributed.gathered(bool(self._by_fold))):
            return None
        scores = collected(self._by_fold).scores.double()
        self._by_fold = []
        return scores if len(scores) == len(rows.y) else None

    def release(self) -> None:
        """The pass is over, and the store's scores may go."""
        self._store = None

    def completed(self, rows: Scored) -> Scored:
        """`all_rows` under their final weights, ready for a fitted target to evaluate."""
        return rows if self.is_whole or not self._store else self._store.completed(rows)


def _is_padding(part: Scored) -> bool:
    return bool((part.index == PADDING).all())


def _checked(rows: Scored) -> Scored:
    require(
        all(extreme.isfinite() for extreme in rows.scores.aminmax()),
        "the model's outputs are not finite: training diverged (lower the learning rate), or an input is extreme",
    )
    return rows._replace(weight=rows.weight.double())


def collected(parts: list[Scored]) -> Scored:
    """All processes' rows, on the CPU, in input order and without padding."""
    rows = _joined(distributed.gathered(_on_cpu(_joined(parts))))
    order = rows.index.argsort(stable=True)
    order = order[rows.index[order] != PADDING]
    return rows if order.equal(torch.arange(len(rows.index))) else rows.take(order)


def _joined(parts: Sequence[Scored]) -> Scored:
    if len(parts) == 1:
        return parts[0]
    fields: list[Any] = [None if values[0] is None else torch.cat(values) for values in zip(*parts, strict=True)]
    return Scored(*fields)


def _on_cpu(rows: Scored) -> Scored:
    fields: list[Any] = [None if values is None else values.cpu() for values in rows]
    return Scored(*fields)
