"""The prototypes' starting positions, and their temperature."""

import math
import warnings
from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor
from torch.nn.functional import cross_entropy

from lit_cs._util.stats import derived_seed, heavy_row_sample, weighted_mean
from lit_cs.description import DataDescription
from lit_cs.mbb.relevance import learned_start
from lit_cs.nn.prototypes import Prototypes, RelevantPrototypes, nearest_prototypes

_TEMPERATURE_ROWS = 20_000
_LOG_TEMPERATURE_RANGE = (-5.0, 10.0)


def start_by_k_means(
    sets: Sequence[Prototypes], x: Tensor, y: Tensor, weight: Tensor, held: Tensor, data: DataDescription
) -> None:
    """The first set learns from all the standardized rows, and each other without one of the (folds, rows) masks."""
    for number, one in enumerate(sets):
        own = ~held[number - 1] if number else slice(None)
        classes, per_class, _ = one.centres.shape
        seed = derived_seed(data.seed, "k-means")
        one.start_at(_k_means(one.embed(x[own]), y[own], weight[own], classes, per_class, seed))


def start_with_relevance(
    sets: Sequence[Prototypes], x: Tensor, y: Tensor, weight: Tensor, held: Tensor, data: DataDescription
) -> None:
    """The same with learned scales, and with a number of prototypes that the held-out rows choose."""
    sets = cast(Sequence[RelevantPrototypes], sets)
    x, *_ = [one.fit_units(x).cpu() for one in sets]
    y = y.cpu()
    generator = torch.Generator().manual_seed(derived_seed(data.seed, "relevance"))
    column_of = data.profile.get("column_of", torch.arange(x.shape[1]))
    start = learned_start(x, y, weight.to(x), held.cpu(), column_of, sets[0].centres.shape[1], generator)
    for one, scales, centres in zip(sets, *start, strict=False):
        one.start_scaled(scales.to(one.scales), centres.to(one.scales))


def best_temperature(centres: Tensor, x: Tensor, y: Tensor, weight: Tensor) -> float:
    """The one that minimises the weighted log loss."""
    rows, weight = heavy_row_sample(weight.cpu(), _TEMPERATURE_ROWS)
    scores = nearest_prototypes(x[rows], centres)[0].cpu().double()
    y = y[rows].cpu()
    best = minimize_scalar(
        lambda logarithm: weighted_mean(cross_entropy(scores / math.exp(logarithm), y, reduction="none"), weight),
        bounds=_LOG_TEMPERATURE_RANGE,
        method="bounded",
        options={"xatol": 1e-8},
    )
    return math.exp(best.x)


def _k_means(x: Tensor, y: Tensor, weight: Tensor, num_classes: int, per_class: int, seed: int) -> Tensor:
    """Weighted k-means within each class, the best of 3 starts, as (class, prototype, feature)."""
    centres = []
    for number in range(num_classes):
        rows, row_weight = (values[y == number].cpu().double().numpy() for values in (x, weight))
        with warnings.catch_warnings():
            # Duplicate rows give duplicate prototypes, which do no harm.
            warnings.simplefilter("ignore", ConvergenceWarning)
            k_means = KMeans(min(per_class, len(rows)), n_init=3, random_state=seed)
            found = k_means.fit(rows, sample_weight=row_weight / row_weight.mean()).cluster_centers_
        centres.append(np.resize(found, (per_class, x.shape[1])))
    return torch.from_numpy(np.stack(centres)).to(x)
