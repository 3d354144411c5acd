"""Each learner's share in a blend, from held-out scores."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from lit_cs._util.stats import effective_sample_size

SHARE_STD = 0.5
"""How far a share is expected to stray from an equal one. With few rare rows, luck would otherwise choose."""
SELECTION_BIAS = 1.5
"""The log likelihood that a learner gains on held-out rows from one choice by them, such as its last round."""
BIAS_STD = 10.0
_LEAST_SHARE = 0.03


def fitted_shares(
    scores: Tensor,
    y: Tensor,
    weight: Tensor,
    losses: Callable[[Tensor, Tensor], Tensor],
    *,
    numeric: bool,
    selections: Sequence[int],
) -> Tensor:
    """(learners, outputs) shares that sum to 1, of (learners, rows, outputs) scores.

    They are those of the sum with factors of 0 or more, plus a bias, whose weighted loss is least. `numeric` outputs
    each get their own. `selections` counts, for each learner, the choices that it made by these same rows.
    """
    from scipy.optimize import minimize  # here, since predicting needs no SciPy

    learners, _, outputs = scores.shape
    count = learners * (outputs if numeric else 1)
    with torch.inference_mode(False), torch.enable_grad():
        share = weight / weight.sum()
        centre = torch.tensordot(share, scores, dims=([0], [1]))[:, None]
        centred = scores - centre
        y = y.clone()
        selection_bias = SELECTION_BIAS * torch.tensor(selections, dtype=torch.float64)[:, None, None]
        rows = effective_sample_size(share)
        least = min(float(losses(own.clone(), y) @ share) for own in scores) if numeric else 0.0
        if least > 0:  # the less noise there is, the more each row says
            rows = rows / (2 * least)

        def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
            given = torch.tensor(values, requires_grad=True)
            factors = given[:count].view(learners, 1, -1)
            bias = given[count:]
            l2_penalty = ((factors - 1 / learners) / SHARE_STD).square().sum() + (bias / BIAS_STD).square().sum()
            loss = (
                losses((factors * centred).sum(0) + centre.mean(0) + bias, y) @ share * rows
                + l2_penalty / 2
                + (selection_bias * factors).sum()
            )
            return loss.item(), torch.autograd.grad(loss, given)[0].numpy()

        start = np.concatenate([np.full(count, 1 / learners), np.zeros(outputs)])
        bounds = [(0.0, None)] * count + [(None, None)] * outputs
        found = minimize(
            objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-12, "gtol": 1e-4}
        )
    return as_shares(torch.from_numpy(found.x[:count]).view(learners, -1)).expand(learners, outputs)


def as_shares(factors: Tensor) -> Tensor:
    """(learners, outputs) factors, scaled to sum to 1. A tiny share is not worth scoring its learner for."""
    factors = factors + 1e-9
    factors = factors * (factors >= factors.amax(0).minimum(_LEAST_SHARE * factors.sum(0)))
    return factors / factors.sum(0)
