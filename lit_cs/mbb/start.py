"""The prototypes' starting positions."""

import warnings

import numpy as np
import torch
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor


def k_means_start(x: Tensor, y: Tensor, weight: Tensor, num_classes: int, per_class: int, seed: int) -> Tensor:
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
