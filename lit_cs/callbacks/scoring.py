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
    """One pass over a split."""

    def __init__(self) -> None:
        self.parts: list[Scored] = []
        self.plain_rows = 0
        """How many came from a plain DataLoader, and so have no folds, groups or weighting."""
        self.calls: list[Tensor] = []
        """Each member's scores for the current batch, from each call of the network."""
        self.digests: list[Tensor] = []
        """Of a plain DataLoader's inputs."""
        self._by_fold: list[Scored] = []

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
            self.digests.append(digests_of_values(x, target.data))
        return Batch(x, y, weight, index)

    def add_by_fold(self, part: Scored, target: Target) -> None:
        """Keep every member's scores of this batch, as the network's first call gave them."""
        if self.calls and len(self.calls[0]) == len(part.index):
            by_fold = self.calls[0]
            scores = target.scores(by_fold if by_fold.dim() == 3 else by_fold[:, :, None])
            self._by_fold.append(part._replace(scores=scores))
        self.calls.clear()

    def by_fold(self, rows: int) -> Tensor | None:
        """(rows, folds, outputs), in the order of `checked`; or None, if some of the rows were scored another way."""
        if not all(distributed.gathered(bool(self._by_fold))):
            return None
        scores = collected(self._by_fold).scores.double()
        self._by_fold = []
        return scores if len(scores) == rows else None

    def add(self, part: Scored) -> None:
        """Parts of like size are joined. Thousands of small ones would fragment the heap, by a megabyte an image."""
        self.parts.append(part)
        while len(self.parts) > 1 and len(self.parts[-1].index) >= len(self.parts[-2].index):
            self.parts[-2:] = [Scored(*_joined([one[:4] for one in self.parts[-2:]]))]

    def checked(self) -> Scored:
        """The collected rows in float64."""
        rows = collected(self.parts)
        self.parts = []
        require(
            rows.scores.isfinite().all(),
            "the model's outputs are not finite: training diverged (lower the learning rate), or an input is extreme",
        )
        return rows._replace(scores=rows.scores.double(), weight=rows.weight.double())


def collected(parts: list[Scored]) -> Scored:
    """All processes' rows, on the CPU, in input order and without padding."""
    own = [values.cpu() for values in _joined([part[:4] for part in parts])]
    scores, y, weight, index = _joined(distributed.gathered(own))
    order = index.argsort(stable=True)
    order = order[index[order] != PADDING]
    return Scored(scores[order], y[order], weight[order], index[order])


def _joined(parts: Sequence[Sequence[Any]]) -> list[Tensor]:
    return [torch.cat(values) for values in zip(*parts, strict=True)]
