"""A start for prototypes on real tables: a sparse scale for each column, and the number of prototypes.

In distances that count all columns alike, noise drowns the boundary, and MBB's loss can choose neither: it falls
with every prototype added. So both are learned by the weighted log loss, and judged out of fold.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from lit_cs.stats import effective_sample_size

_STEPS, _BATCH, _RATE = (60, 200), 256, 0.1
_SPARSITY, _TETHER, _NOISE = 2.0, 0.1, 0.2
_UNUSED = 0.03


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
    scales, misses = (column_of.bincount().to(x) ** -0.5).expand(len(weights), -1), 0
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
            best, misses = (start, losses), 0
        elif (misses := misses + 1) == 3:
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
        rows, weight = x[y == number], weights[:, y == number]
        centres = rows[(weight + 1e-30).multinomial(count, len(rows) < 2 * count, generator=generator)]
        for _ in range(4):
            won = one_hot(_closeness(rows, scales, centres[:, None])[:, 0].argmax(1), count) * weight[:, :, None]
            mass = won.sum(1)[:, :, None]
            centres = torch.where(mass > 0, won.mT @ rows / mass, centres)
        found.append(centres)
    return torch.stack(found, 1)


def _descended(
    x: Tensor, y: Tensor, weights: Tensor, column_of: Tensor, start: Start, steps: int, generator: torch.Generator
) -> Start:
    scales, centres = (values.clone().requires_grad_() for values in start)
    optimizer, low, high = torch.optim.Adam([scales, centres], _RATE, fused=True), x.amin(0), x.amax(0)
    batches = weights[0].multinomial(steps * _BATCH, True, generator=generator).view(steps, _BATCH)
    counts, rows = (weights > 0).to(x), effective_sample_size(weights[0])
    price = column_of.bincount().to(x).sqrt()  # a column of many levels has as many ways to fit noise
    for step, batch in enumerate(batches):
        optimizer.param_groups[0]["lr"] = _RATE * (1 - step / steps)
        noisy = x[batch] + _NOISE * torch.randn(_BATCH, x.shape[1], generator=generator, dtype=x.dtype)
        # Every near prototype learns at first, and in the end the nearest alone, which is what predicts.
        sharpness = 1 + 4 * step / steps
        scores = (sharpness * _closeness(noisy, scales[:, column_of], centres)).logsumexp(2) / sharpness
        losses = cross_entropy(scores, y[batch].expand(len(scores), -1), reduction="none")
        # Held near their clusters, prototypes stay typical of their rows.
        penalty = (
            _SPARSITY * (scales @ price).sum() + _TETHER * ((centres - start.centres).square() @ price[column_of]).sum()
        )
        optimizer.zero_grad()
        ((losses * counts[:, batch]).mean(1).sum() + penalty / rows).backward()
        optimizer.step()
        with torch.no_grad():
            scales.clamp_(min=1e-3)
            centres.clamp_(low, high)
    return Start(scales.detach(), centres.detach())


def _held_out_losses(x: Tensor, y: Tensor, weight: Tensor, held: Tensor, start: Start) -> Tensor:
    """Each row's weighted log loss, at the temperature that suits them all."""
    scores = (_closeness(x, start.scales[1:], start.centres[1:]).amax(2) * held[:, None]).sum(0).T
    tried = [cross_entropy(scores * slope, y, reduction="none") * weight for slope in 1.3 ** torch.arange(-8, 4)]
    return min(tried, key=lambda losses: float(losses.sum()))
