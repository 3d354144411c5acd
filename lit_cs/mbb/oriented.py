"""The oriented estimator: it knows which class belongs on which side of the boundary."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lit_cs.errors import require
from lit_cs.mbb.estimator import Objective, PosteriorEstimator, gaussian_kernel, pick, uncertainty_gap
from lit_cs.mbb.neighbours import nearest_rows
from lit_cs.nn.prototypes import nearest_prototypes

_TINY = 1e-6


class Oriented(PosteriorEstimator):
    """Estimates the log-odds on each segment, and moves the boundary so that the locally dominant class grows.

    Args:
        prototypes: Prototypes for each class, at most the smallest class's size.
        steps: Descent steps in all. 0 keeps the k-means start.
        estimate_every: Steps between two estimates; this is one epoch.
        step_size: The first step's length, in median segment radii. It falls linearly to 0.
        neighbours: The rows around an anchor that its segment is taken from.
        max_anchors: The most segments in one estimate.
    """

    def __init__(
        self,
        *,
        prototypes: int = 8,
        steps: int = 200,
        estimate_every: int = 5,
        step_size: float = 0.5,
        neighbours: int = 40,
        max_anchors: int = 512,
    ) -> None:
        super().__init__(
            prototypes=prototypes,
            steps=steps,
            estimate_every=estimate_every,
            step_size=step_size,
            neighbours=neighbours,
        )
        require(max_anchors > 0, f"the estimator's max_anchors must be positive, got {max_anchors}")
        self.max_anchors = max_anchors

    def estimate(
        self, centres: Tensor, x: Tensor, y: Tensor, weight: Tensor, generator: torch.Generator
    ) -> Objective | None:
        scores, numbers = nearest_prototypes(x, centres)
        pairs = scores.topk(2).indices.sort().values
        z = _signed_distance(x, centres, pairs, numbers)
        anchors = z.abs().topk(max(1, len(x) // 4), largest=False, sorted=False).indices.sort().values
        anchors = anchors[torch.randperm(len(anchors), generator=generator)[: self.max_anchors].to(x.device)]

        near = nearest_rows(x, anchors, self.neighbours)
        pair = pairs[anchors, None]
        member = (pairs[near] == pair).all(2) & (y[near, None] == pair).any(2)
        valid = member.sum(1) >= 2
        if not valid.any():
            return None
        near = near[valid]
        member = member[valid]
        first_class = pair[valid][:, :, 0]

        size = member.sum(1, keepdim=True).to(x.dtype)
        z0 = z[near] * member
        rms = (z0.square().sum(1, keepdim=True) / size).sqrt()
        std = (((z0 - z0.sum(1, keepdim=True) / size) * member).square().sum(1, keepdim=True) / size).sqrt()
        # Without the std term, boundaries run away under imbalance.
        radius = torch.minimum(rms, 1.5 * std).clamp(min=_TINY)
        bandwidth = radius * size**-0.2
        kernel = weight[near] * gaussian_kernel(z0 / bandwidth) * member
        in_first = y[near] == first_class
        log_odds = (((kernel * in_first).sum(1) + 0.5) / ((kernel * ~in_first).sum(1) + 0.5)).log()
        rows, positions = near.unique(return_inverse=True)
        return _Segments(
            x=x[rows],
            pairs=pairs[rows],
            positions=positions,
            z0=z[near],
            log_odds=log_odds,
            sensitivity=(kernel / kernel.sum(1, keepdim=True)).nan_to_num(0.0) / bandwidth,
            median_bandwidth=bandwidth.quantile(0.5),
            step_length=self.step_size * radius.quantile(0.5),
        )


def _signed_distance(x: Tensor, centres: Tensor, pairs: Tensor, numbers: Tensor) -> Tensor:
    """Each row's distance from the boundary between its pair of classes, positive on the first one's side."""
    u = pick(centres, pairs[:, 0], numbers)
    v = pick(centres, pairs[:, 1], numbers)
    return ((x - (u + v) / 2) * (u - v)).sum(1) / torch.linalg.vector_norm(u - v, dim=1).clamp(min=_TINY)


@dataclass(frozen=True)
class _Segments(Objective):
    x: Tensor
    pairs: Tensor
    positions: Tensor
    """(segment, neighbour) positions in `x`. The first neighbour is the anchor."""
    z0: Tensor
    log_odds: Tensor
    sensitivity: Tensor
    median_bandwidth: Tensor
    step_length: Tensor

    def loss(self, centres: Tensor, *, weighted: bool) -> tuple[Tensor, Tensor]:
        z = _signed_distance(self.x, centres, self.pairs, nearest_prototypes(self.x, centres)[1])
        z = z.index_select(0, self.positions.flatten()).view_as(self.z0)
        gap = uncertainty_gap(self.log_odds - (self.sensitivity * (z - self.z0)).sum(1))
        if not weighted:
            return gap.mean(), gap
        return (-0.5 * (z[:, 0] / self.median_bandwidth).square()).softmax(0) @ gap, gap

    def step(self, gradient: Tensor, progress: float) -> Tensor:
        return gradient / gradient.norm(dim=2).max().clamp(min=1e-12) * self.step_length * (1 - progress)
