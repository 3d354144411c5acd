"""Which rows each step gets: the same on one device as on many."""

from collections.abc import Callable, Iterator

import torch
from pytorch_lightning import Trainer
from torch import Tensor

from lit_cs._util import distributed
from lit_cs._util.stats import derived_seed
from lit_cs.batch import PADDING, Batch
from lit_cs.cross_fit import CrossFit
from lit_cs.data.reading import Step, StepReader, Workers
from lit_cs.data.samplers import Sampler, Stratified
from lit_cs.data.self_served import SelfServed

_FLAT_ROWS_PER_SCORING_STEP = 1024


def own_share(index: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """This process's part of a step's rows. Every process must take the step, so one with no row gets padding."""
    rank = distributed.rank()
    processes = distributed.world_size()
    if processes == 1:
        return index, weight
    if rank >= len(index):
        return index.new_full((1,), PADDING), weight.new_zeros(1)
    return index[rank::processes], weight[rank::processes].contiguous()


class BatchLoader:
    """Cuts one order of rows into steps of `batch_size` rows per process. With a `cross_fit`, each is of one fold.

    It is no DataLoader, so Lightning does not add a DistributedSampler, which would count some rows twice.
    An epoch's order and augmentation follow from the seed and the epoch's number, which makes resuming exact.
    """

    split: tuple[object, str] | None = None
    """If it serves held-out rows: their DataModule, and "val" or "test"."""
    batch_sampler = None  # Lightning looks here once it has found a `sampler`

    def __init__(
        self,
        reader: StepReader,
        weight_in: Callable[[int], Tensor],
        *,
        order: Sampler,
        strata: Tensor,
        batch_size: int,
        cross_fit: CrossFit | None = None,
        seed: int = 0,
        workers: Workers,
    ) -> None:
        self.reader = reader
        self.weight_in = weight_in
        self.order = order
        self.strata = strata
        self.batch_size = batch_size
        self.cross_fit = cross_fit
        self.seed = seed
        self.workers = workers
        self.epoch = 0
        self._repeats_an_epoch = False

    def under(self, trainer: Trainer | None) -> "BatchLoader":
        """Lightning asks for a loader's length once, unless it is told to fetch the loader again for each epoch."""
        grows = self.order.draws(len(self.strata), 1, 0) != self.order.draws(len(self.strata), 1, 1000)
        self._repeats_an_epoch = bool(trainer and trainer.overfit_batches)  # type: ignore[attr-defined]
        if trainer is not None and (grows or self.cross_fit):
            trainer.reload_dataloaders_every_n_epochs = 1  # type: ignore[attr-defined]
            self.set_epoch(trainer.current_epoch)
        return self

    @property
    def sampler(self) -> "BatchLoader":
        """Lightning tells `loader.sampler` the epoch."""
        return self

    def set_epoch(self, epoch: int) -> None:
        self.epoch = 0 if self._repeats_an_epoch else epoch

    def __len__(self) -> int:
        return len(self._steps() if self.cross_fit else self._step_sizes())

    def __iter__(self) -> Iterator[Batch]:
        first_seed = derived_seed(self.seed, "augmentation", self.epoch, distributed.rank())
        steps = [Step(*self._own_share(*step), first_seed + number) for number, step in enumerate(self._steps())]
        yield from self.workers.read(self.reader, steps)

    @property
    def _trains(self) -> bool:
        return not isinstance(self.order, _InOrder)

    @property
    def _rows_per_step(self) -> int:
        return self.batch_size * distributed.world_size()

    def _step_sizes(self) -> list[int]:
        size = self._rows_per_step
        full, rest = divmod(self.order.draws(len(self.strata), size, self.epoch), size)
        if rest == 1 and full and self._trains:  # batch norm cannot train on a single row
            return [size] * (full - 1) + [size + 1]
        return [size] * full + ([rest] if rest else [])

    def _steps(self) -> list[tuple[Tensor, Tensor]]:
        """Each step's row numbers and weights, for all processes together."""
        generator = torch.Generator().manual_seed(derived_seed(self.seed, "order", self.epoch))
        size = self._rows_per_step
        index, weight = self.order.draw(self.strata, self.weight_in(self.epoch), size, self.epoch, generator)
        if self.cross_fit:
            return [(index[part], weight[part]) for part in self.cross_fit.one_fold_batches(index, size)]
        sizes = self._step_sizes()
        return list(zip(index.split(sizes), weight.split(sizes), strict=True))

    def _own_share(self, index: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        # Padding is row 0, of any fold, and a training step of the user's may ignore that it has no weight.
        if self.cross_fit and self._trains and distributed.rank() >= len(index):
            return index[:1], weight.new_zeros(1)
        return own_share(index, weight)


class _InOrder(Sampler):
    def __init__(self, index: Tensor) -> None:
        self.index = index

    def epoch(self, y: Tensor, batch_size: int, generator: torch.Generator) -> tuple[Tensor, Tensor | None]:
        return self.index, None

    def draws(self, rows: int, batch_size: int, epoch: int) -> int:
        return len(self.index)


def scoring_loader(
    reader: StepReader,
    index: Tensor,
    weight: Tensor,
    batch_size: int,
    workers: Workers,
    *,
    cross_fit: CrossFit | None = None,
    strata: Tensor | None = None,
) -> BatchLoader:
    """The rows that `index` numbers, with these weights. With all rows' `strata`, each batch has its share of them."""
    rows = reader.rows
    of_all_rows = weight.new_zeros(len(rows)).index_put_((index,), weight)
    if strata is not None:
        index = index[Stratified().epoch(strata[index], batch_size, torch.Generator().manual_seed(0))[0]]
    if isinstance(rows.x, SelfServed):
        batch_size = 1  # whole images, of any size
    if isinstance(rows.x, Tensor):
        workers = Workers(0)
        if rows.x.dim() == 2 and strata is None:
            batch_size = max(batch_size, _FLAT_ROWS_PER_SCORING_STEP)
    return BatchLoader(
        reader,
        lambda _: of_all_rows,
        order=_InOrder(index),
        strata=rows.y,
        batch_size=batch_size,
        cross_fit=cross_fit,
        workers=workers,
    )


class WholeSet:
    """The same batch for every process and epoch. A list would be taken for a list of loaders."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[Batch]:
        yield self.batch
