"""The order in which an epoch visits the training rows."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from lit_cs.data.splitting import target_strata
from lit_cs.errors import require


class Sampler(ABC):
    """Orders the rows of all devices together. The loader cuts that order into batches and shares them out."""

    @abstractmethod
    def epoch(self, y: Tensor, batch_size: int, generator: torch.Generator) -> tuple[Tensor, Tensor | None]:
        """`len(y)` row numbers, and for each the factor that corrects its weight if rows are drawn unevenly."""


class Shuffled(Sampler):
    """Every row once, in random order."""

    def epoch(self, y: Tensor, batch_size: int, generator: torch.Generator) -> tuple[Tensor, Tensor | None]:
        return torch.randperm(len(y), generator=generator), None


class Stratified(Sampler):
    """Spreads each class, or each tenth of a numeric target, evenly over the batches.

    Args:
        min_per_batch: Repeat rare classes until a batch holds about this many rows of each. Weights are corrected
            for the repeats, so the loss keeps its meaning and classes are balanced once, by the weighting alone.
    """

    def __init__(self, *, min_per_batch: int = 0) -> None:
        require(min_per_batch >= 0, f"min_per_batch must not be negative, got {min_per_batch}")
        self.min_per_batch = min_per_batch

    def epoch(self, y: Tensor, batch_size: int, generator: torch.Generator) -> tuple[Tensor, Tensor | None]:
        strata = y if y.dim() == 1 else torch.from_numpy(target_strata(y[:, 0].numpy()))
        shuffled = torch.randperm(len(y), generator=generator)
        sizes = strata.bincount()
        members = [rows for rows in shuffled[strata[shuffled].argsort(stable=True)].split(sizes.tolist()) if len(rows)]
        draws = self._draws(sizes[sizes > 0], min(batch_size, len(y)))
        rows, factors, places = [], [], []
        for member_rows, count in zip(members, draws.tolist(), strict=True):
            turn = torch.arange(count)
            rows.append(member_rows[turn % len(member_rows)])
            factors.append(torch.full((count,), len(member_rows) / count))
            places.append((turn + torch.rand(1, generator=generator, dtype=torch.float64)) / count)
        order = torch.cat(places).argsort()
        return torch.cat(rows)[order], torch.cat(factors)[order] if self.min_per_batch else None

    def _draws(self, sizes: Tensor, batch_size: int) -> Tensor:
        """Lift small classes to their quota, and shrink the others in proportion."""
        require(
            self.min_per_batch * len(sizes) <= batch_size,
            f"a batch of {batch_size} cannot hold {self.min_per_batch} rows of each of {len(sizes)} classes: "
            "lower --data.sampler.min_per_batch or raise --data.batch_size",
        )
        total = int(sizes.sum())
        quota, draws = self.min_per_batch * total // batch_size, sizes.double()
        while (draws < quota).any():
            lifted = draws <= quota
            draws = torch.where(lifted, quota, draws * (total - quota * lifted.sum()) / draws[~lifted].sum())
        whole = draws.round().long()
        whole[whole.argmax()] += total - whole.sum()
        return whole
