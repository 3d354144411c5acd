"""The order in which an epoch visits the training rows."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from lit_cs._util.strata import quantile_strata
from lit_cs.errors import require
from lit_cs.nn.recalibration import row_limit


class Sampler(ABC):
    """Orders the rows of all devices together. The loader cuts that order into batches and shares them out."""

    takes_strata = False
    """Whether the loader gives it the Target's strata in place of y."""

    @abstractmethod
    def epoch(self, y: Tensor, batch_size: int, generator: torch.Generator) -> tuple[Tensor, Tensor | None]:
        """`len(y)` row numbers, and for each the factor that corrects its weight if rows are drawn unevenly."""

    def draw(
        self, y: Tensor, weight: Tensor, batch_size: int, epoch: int, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """An epoch's row numbers, and the weights that they have in their batches."""
        index, factor = self.epoch(y, batch_size, generator)
        return index, weight[index] if factor is None else weight[index] * factor

    def draws(self, rows: int, batch_size: int, epoch: int) -> int:
        """How many numbers `draw` gives."""
        return rows

    def rows_for_statistics(self, input_shape: Sequence[int]) -> int:
        """The most rows from which batch norm's statistics are set after an epoch."""
        return row_limit(input_shape)


class Shuffled(Sampler):
    """Every row once, in random order."""

    def epoch(self, y: Tensor, batch_size: int, generator: torch.Generator) -> tuple[Tensor, Tensor | None]:
        return torch.randperm(len(y), generator=generator), None


class Proportional(Shuffled):
    """Draws each row in proportion to its weight. A drawn row then weighs 1.

    No row dominates a batch, and an epoch is a number of steps, however many common rows there are. Epochs start short
    and grow by a quarter, because few rare rows can be overfitted in a dozen steps, while many need thousands.

    Args:
        min_steps: The length of the first five epochs.
        max_steps: The length at which they stop growing.
    """

    def __init__(self, *, min_steps: int = 8, max_steps: int = 256) -> None:
        require(0 < min_steps <= max_steps, "the sampler's min_steps must be positive, and at most its max_steps")
        self.min_steps = min_steps
        self.max_steps = max_steps

    def draws(self, rows: int, batch_size: int, epoch: int) -> int:
        return batch_size * min(self.max_steps, round(self.min_steps * 1.25 ** min(max(epoch - 4, 0), 100)))

    def draw(
        self, y: Tensor, weight: Tensor, batch_size: int, epoch: int, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        steps = self.draws(len(y), batch_size, epoch) // batch_size
        edges = weight.double().cumsum(0)
        chances = torch.rand(steps * batch_size, generator=generator, dtype=torch.float64)
        # One point in each equal slice of the total weight, so that no row's count strays far from its due.
        points = (torch.randperm(len(chances), generator=generator) + chances) * (edges[-1] / len(chances))
        return torch.searchsorted(edges[:-1], points, right=True), torch.ones(len(points))

    def rows_for_statistics(self, input_shape: Sequence[int]) -> int:
        return min(row_limit(input_shape), 1024)


class Stratified(Sampler):
    """Spreads each class, or each tenth of a numeric target, evenly over the batches.

    Args:
        min_per_batch: Repeat rare classes until a batch holds about this many rows of each. Weights are corrected
            for the repeats, so the loss keeps its meaning and classes are balanced once, by the weighting alone.
    """

    takes_strata = True

    def __init__(self, *, min_per_batch: int = 0) -> None:
        require(min_per_batch >= 0, f"min_per_batch must not be negative, got {min_per_batch}")
        self.min_per_batch = min_per_batch

    def epoch(self, y: Tensor, batch_size: int, generator: torch.Generator) -> tuple[Tensor, Tensor | None]:
        strata = y if y.dim() == 1 else torch.from_numpy(quantile_strata(y[:, 0].numpy()))
        shuffled = torch.randperm(len(y), generator=generator)
        sizes = strata.bincount()
        members = [rows for rows in shuffled[strata[shuffled].argsort(stable=True)].split(sizes.tolist()) if len(rows)]
        draws = self._draws(sizes[sizes > 0], min(batch_size, len(y)))
        rows = []
        factors = []
        places = []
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
        quota = self.min_per_batch * total // batch_size
        draws = sizes.double()
        while (draws < quota).any():
            lifted = draws <= quota
            draws = torch.where(lifted, quota, draws * (total - quota * lifted.sum()) / draws[~lifted].sum())
        whole = draws.round().long()
        whole[whole.argmax()] += total - whole.sum()
        return whole
