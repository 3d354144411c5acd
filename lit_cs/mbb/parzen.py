"""The Parzen estimator: the procedure of the method's authors."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from lit_cs.errors import require
from lit_cs.mbb.estimator import Objective, PosteriorEstimator, gaussian_kernel, pick, uncertainty_gap
from lit_cs.mbb.neighbours import nearest_rows
from lit_cs.nn.prototypes import nearest_prototypes

MAX_ROWS = 10_000
_TINY = 1e-6
_BANDWIDTH_ROUNDS = 20


class Parzen(PosteriorEstimator):
    """Estimates each row's posterior with adaptive Parzen windows over the misclassification measure.

    It is fragile, depends on the inputs' scale, and takes at most 10,000 rows, as its time is quadratic.

    Args:
        prototypes: Prototypes for each class, at most the smallest class's size.
        steps: Descent steps in all.
        estimate_every: Steps between two estimates; this is one epoch.
        step_size: The learning rate.
        neighbours: The rows around an anchor that its segment is taken from.
    """

    def __init__(
        self,
        *,
        prototypes: int = 100,
        steps: int = 10_000,
        estimate_every: int = 1000,
        step_size: float = 1.0,
        neighbours: int = 40,
    ) -> None:
        super().__init__(
            prototypes=prototypes,
            steps=steps,
            estimate_every=estimate_every,
            step_size=step_size,
            neighbours=neighbours,
        )

    def estimate(
        self, centres: Tensor, x: Tensor, y: Tensor, weight: Tensor, generator: torch.Generator
    ) -> Objective | None:
        require(
            len(x) <= MAX_ROWS,
            f"the Parzen estimator takes at most {MAX_ROWS:,} training rows, not {len(x):,}; use Oriented",
        )
        d, rival = _misclassification(x, y, centres)
        pairs = torch.stack([y, rival], 1).sort().values
        anchors = _anchors(d.abs(), y)
        near = nearest_rows(x, anchors, self.neighbours)
        member = (pairs[near] == pairs[anchors, None]).all(2)
        like_anchor = y[near] == y[anchors, None]
        valid = (member & ~like_anchor).any(1)
        if not valid.any():
            return None
        near = near[valid]
        member = member[valid]
        like_anchor = like_anchor[valid]
        rows, positions = torch.where(member, near, near[:, :1]).unique(return_inverse=True)
        return _Segments(
            x=x[rows],
            y=y[rows],
            positions=positions,
            like_anchor=like_anchor,
            weight=weight[near] * member,
            bandwidth=adaptive_bandwidths(d[near], member),
            share_of_row=member / positions[member].bincount()[positions].to(x.dtype),
            row_bandwidth=adaptive_bandwidths(d[None, rows], torch.ones_like(rows, dtype=torch.bool)[None])[0],
            step_size=self.step_size,
        )


def _misclassification(x: Tensor, y: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
    """d = g(best wrong class) - g(true class), and that wrong class."""
    scores, numbers = nearest_prototypes(x, centres)
    rival = scores.scatter_(1, y[:, None], -torch.inf).argmax(1)
    wrong = pick(centres, rival, numbers)
    true = pick(centres, y, numbers)
    return ((x - (wrong + true) / 2) * (wrong - true)).sum(1), rival


def _anchors(distance: Tensor, y: Tensor) -> Tensor:
    """Each class's rows within half a histogram bin (by Sturges' rule) of the boundary, and at least its nearest."""
    anchors = []
    for number in y.unique():
        rows = (y == number).nonzero()[:, 0]
        own = distance[rows]
        close = own < (own.max() - own.min()) / math.ceil(math.log2(len(rows)) + 1) / 2
        close[own.argmin()] = True
        anchors.append(rows[close])
    return torch.cat(anchors)


def adaptive_bandwidths(d: Tensor, member: Tensor) -> Tensor:
    """A bandwidth for each member of each segment, wider where values of `d` are sparse."""
    size = member.sum(1, keepdim=True)
    squared_gaps = (d[:, :, None] - d[:, None, :]).square_()
    factor = member.to(d.dtype)
    for _ in range(_BANDWIDTH_ROUNDS):
        share = factor / factor.sum(1, keepdim=True)
        squared_sum = share.square().sum(1, keepdim=True)
        var = (share * (d - (share * d).sum(1, keepdim=True)).square()).sum(1, keepdim=True) / (1 - squared_sum)
        pilot_var = (var * squared_sum**0.4).clamp(min=_TINY**2)
        density = (squared_gaps / (-2 * pilot_var[:, :, None])).clamp_(min=-60.0).exp_() @ share[:, :, None]
        log_density = density[:, :, 0].log() * member
        factor = (-0.5 * (log_density - log_density.sum(1, keepdim=True) / size)).exp() * member
    effective_size = factor.sum(1, keepdim=True).square() / factor.square().sum(1, keepdim=True)
    return torch.where(member, factor * effective_size**-0.2, 1.0)


@dataclass(frozen=True)
class _Segments(Objective):
    x: Tensor
    y: Tensor
    positions: Tensor
    """(segment, neighbour) positions in `x`."""
    like_anchor: Tensor
    weight: Tensor
    bandwidth: Tensor
    share_of_row: Tensor
    """1 / the number of segments that hold the row, and 0 for a neighbour that is no member."""
    row_bandwidth: Tensor
    step_size: float

    def loss(self, centres: Tensor, *, weighted: bool) -> tuple[Tensor, Tensor]:
        d, _ = _misclassification(self.x, self.y, centres)
        positions = self.positions.flatten()
        kernel = self.weight * gaussian_kernel(d.index_select(0, positions).view_as(self.weight) / self.bandwidth)
        fixed = kernel.detach()
        # Zero in value: it lets the gradient through a row's own term of the sums, and no other row's.
        own_term = kernel - fixed
        like, unlike = ((fixed * side).sum(1, keepdim=True) for side in (self.like_anchor, ~self.like_anchor))
        share = (torch.where(self.like_anchor, like, unlike) + own_term) / (like + unlike + own_term)
        posterior = torch.zeros_like(d).index_add(0, positions, (share * self.share_of_row).flatten())
        gap = uncertainty_gap(posterior.logit(_TINY))
        closeness = gaussian_kernel((d if weighted else d.detach()) / self.row_bandwidth) / math.sqrt(2 * math.pi)
        return (closeness @ gap if weighted else gap.sum()) / closeness.sum(), gap

    def step(self, gradient: Tensor, progress: float) -> Tensor:
        return self.step_size * gradient
