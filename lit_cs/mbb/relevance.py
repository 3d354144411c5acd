"""A start for prototypes on real tables: a sparse scale for each column, and the number of prototypes.

In distances that count all columns alike, noise drowns the boundary, and MBB's loss can choose neither: it falls
with every prototype added. So both are learned by the weighted log loss, and judged out of fold.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from lit_cs._util.stats import effective_sample_size

_STEPS = (60, 200)
_BATCH = 256
_RATE = 0.1
_SPARSITY = 2.0
_TETHER = 0.1
_NOISE = 0.2
_UNUSED = 0.03
_PATIENCE = 3


class Start(NamedTuple):
    scales: Tensor
    """(sets, inputs)"""
    centres: Tensor
    """(sets, classes, prototypes, inputs), before the scales."""


def learned_start(
    x: Tensor, y: Tensor, weight: Tensor, held: Tensor, column_of: Tensor, most: int, generator: torch.Generator
) -> Start:
    """One set that learns from all rows, and then one for each of the (folds, rows) masks `held`, without its rows.

    `column_of` gives each input's column. The inputs of one column share a scale.
    """
    weights = torch.cat([weight[None], weight * ~held])
    scales = (column_of.bincount().to(x) ** -0.5).expand(len(weights), -1)
    misses = 0
    best: tuple[Start, Tensor] | None = None
    for count in sorted({min(2**power, most) for power in range(most.bit_length() + 1)}):
        # A column may matter only to more prototypes than the last round had, so each gets another chance.
        scales = (scales.square() + 0.25 * scales.amax(1, keepdim=True).square() / column_of.bincount()).sqrt()
        for steps in _STEPS:
            centres = _k_means(x, y, weights, scales[:, column_of], count, generator)
            scales, centres = _descended(x, y, weights, column_of, Start(scales, centres), steps, generator)
        start = Start((scales * (scales > _UNUSED * scales.amax(1, keepdim=True)))[:, column_of], centres)
        losses = _held_out_losses(x, y, weight, held, start)
        # More prototypes are harder to read, so they must gain more than chance would.
        if best is None or (gain := best[1] - losses).sum() > 0.5 * gain.norm():
            best = start, losses
            misses = 0
        else:
            misses += 1
        if misses == _PATIENCE:
            break
    assert best is not None
    return best[0]


def _closeness(x: Tensor, scales: Tensor, centres: Tensor) -> Tensor:
    """(sets, classes, prototypes, rows): minus half the squared distance, but for a term that all share."""
    flat = (centres * scales[:, None, None]).flatten(1, 2)
    found = (flat * scales[:, None]) @ x.T - flat.square().sum(2, keepdim=True) / 2
    return found.unflatten(1, centres.shape[1:3])


def _k_means(x: Tensor, y: Tensor, weights: Tensor, scales: Tensor, count: int, generator: torch.Generator) -> Tensor:
    found = []
    for number in range(int(y.max()) + 1):
        rows = x[y == number]
        weight = weights[:, y == number]
        centres = rows[(weight + 1e-30).multinomial(count, len(rows) < 2 * count, generator=generator)]
        for _ in range(4):
            nearest = _closeness(rows, scales, centres[:, None])[:, 0].max(1, keepdim=True).indices
            won = rows.new_zeros(len(weight), count, len(rows)).scatter_(1, nearest, weight[:, None])
            mass = won.sum(2, keepdim=True)
            centres = torch.where(mass > 0, won @ rows / mass, centres)
        found.append(centres)
    return torch.stack(found, 1)


def _descended(
    x: Tensor, y: Tensor, weights: Tensor, column_of: Tensor, start: Start, steps: int, generator: torch.Generator
) -> Start:
    scales, centres = (values.clone() for values in start)
    optimizer = torch.optim.Adam([scales, centres], _RATE, fused=True)
    low = x.amin(0)
    high = x.amax(0)
    batches = weights[0].multinomial(steps * _BATCH, True, generator=generator).view(steps, _BATCH)
    shares = (weights > 0).to(x) / _BATCH
    truth = one_hot(y, centres.shape[1]).T.to(x)
    # A column of many levels has as many ways to fit noise.
    price = column_of.bincount().to(x).sqrt() / effective_sample_size(weights[0])
    sparsity = _SPARSITY * price
    tether = 2 * _TETHER * price[column_of]
    for step, batch in enumerate(batches):
        optimizer.param_groups[0]["lr"] = _RATE * (1 - step / steps)
        noisy = torch.randn(_BATCH, x.shape[1], generator=generator, dtype=x.dtype).mul_(_NOISE).add_(x[batch])
        # Every near prototype learns at first, and in the end the nearest alone, which is what predicts.
        sharpness = 1 + 4 * step / steps
        now = Start(scales[:, column_of], centres)
        slopes = log_loss_gradient(now, noisy, truth[:, batch], shares[:, batch], sharpness)
        scales.grad = sparsity.expand_as(scales).index_add(1, column_of, slopes.scales)
        centres.grad = slopes.centres.addcmul_(centres - start.centres, tether)  # so they stay typical of their rows
        optimizer.step()
        scales.clamp_(min=1e-3)
        centres.clamp_(low, high)
    return Start(scales, centres)


def log_loss_gradient(at: Start, x: Tensor, truth: Tensor, shares: Tensor, sharpness: float) -> Start:
    """Of the log loss, summed under (sets, rows) `shares`, where a class scores the soft maximum of its prototypes.

    `truth` is (classes, rows) of 0 and 1. On such small tensors, autograd takes twice as long.
    """
    closeness = _closeness(x, *at)
    best = closeness.amax(2, keepdim=True)
    parts = closeness.sub_(best).mul_(sharpness).clamp_(min=-40).exp_()
    total = parts.sum(2, keepdim=True)
    errors = best.add_(total.log(), alpha=1 / sharpness).softmax(1).sub_(truth[:, None])
    parts.mul_(errors.mul_(shares[:, None, None]).div_(total))
    pushed = parts.sum(3, keepdim=True) * at.centres
    pulled = (parts @ x).sub_(pushed)
    by_scale = (pulled.add(pushed, alpha=0.5) * at.centres).sum((1, 2))
    return Start(2 * at.scales * by_scale, pulled.mul_(at.scales.square()[:, None, None]))


def _held_out_losses(x: Tensor, y: Tensor, weight: Tensor, held: Tensor, start: Start) -> Tensor:
    """Each row's weighted log loss, at the temperature that suits them all."""
    scores = (_closeness(x, start.scales[1:], start.centres[1:]).amax(2) * held[:, None]).sum(0).T
    tried = [cross_entropy(scores * slope, y, reduction="none") * weight for slope in 1.3 ** torch.arange(-8, 4)]
    return min(tried, key=lambda losses: float(losses.sum()))
