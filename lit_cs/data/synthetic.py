"""Gaussian mixtures, whose best possible classifier is known."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_cs.data.base import WeightedDataModule
from lit_cs.data.rows import Rows, Splits
from lit_cs.description import columns_of_numbers
from lit_cs.errors import require

_GMM300 = [
    [[-3.0, 1.5], [-1.0, 0.25], [1.0, 1.5], [3.0, 0.25]],
    [[-3.0, -0.25], [-1.0, -1.5], [1.0, -0.25], [3.0, -1.5]],
]


class GaussianMixtureDataModule(WeightedDataModule):
    """Classes 0, 1, ... that each are an equal mixture of round Gaussians, with columns x1, x2, ...

    The default stands in for GMM300 of the MBB paper. Its Bayes error is 0.1209.

    Args:
        means: For each class, its components' centres.
        sigma: Every component's standard deviation.
        priors: The classes' relative frequencies. By default they are equal.
        train_size: The number of training rows.
        val_size: The number of validation rows.
        test_size: The number of test rows.
    """

    def __init__(
        self,
        *,
        means: list[list[list[float]]] | None = None,
        sigma: float = 0.675,
        priors: list[float] | None = None,
        train_size: int = 300,
        val_size: int = 0,
        test_size: int = 11_700,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        means = means or _GMM300
        require(
            all(means) and len({len(centre) for centres in means for centre in centres}) == 1,
            "every class needs centres, all of one length",
        )
        priors = priors or [1.0] * len(means)
        require(
            len(priors) == len(means) and min(priors) > 0, f"priors must be {len(means)} positive numbers, got {priors}"
        )
        require(sigma > 0, f"sigma must be positive, got {sigma}")
        self.sizes = (train_size, val_size, test_size)
        require(min(self.sizes) >= 0, f"the numbers of rows must not be negative, got {self.sizes}")
        self.means = [np.array(centres, dtype=float) for centres in means]
        self.sigma = sigma
        self.priors = np.array(priors) / sum(priors)

    def load_splits(self) -> Splits:
        rng = self.rng()
        train, val, test = (self._draw(size, rng) for size in self.sizes)
        encoding = columns_of_numbers([f"x{axis + 1}" for axis in range(self.means[0].shape[1])])
        names = [str(number) for number in range(len(self.means))]
        return Splits(train=train, val=val, test=test, class_names=names, encoding=encoding)

    def _draw(self, size: int, rng: np.random.Generator) -> Rows:
        counts = np.diff(np.round(self.priors.cumsum() * size).astype(int), prepend=0)
        centres = np.concatenate([rng.choice(means, count) for means, count in zip(self.means, counts, strict=True)])
        x = rng.normal(centres, self.sigma)
        return Rows(torch.from_numpy(x).float(), torch.from_numpy(np.repeat(np.arange(len(counts)), counts)))

    def bayes_log_posterior(self, x: Tensor) -> Tensor:
        """The exact log P(class | x)."""
        log_densities = [
            (-torch.cdist(x.double(), torch.from_numpy(means)).square() / (2 * self.sigma**2)).logsumexp(1)
            - np.log(len(means))
            for means in self.means
        ]
        return (torch.stack(log_densities, 1) + torch.from_numpy(self.priors).log()).log_softmax(1)

    def bayes_scores(self, x: Tensor) -> Tensor:
        """The log posterior plus the log of this module's class weights."""
        return self.bayes_log_posterior(x) + torch.tensor(self.description.class_weights).log()

    def bayes_rule(self, x: Tensor) -> Tensor:
        """The class with the least expected weighted error."""
        return self.bayes_scores(x).argmax(1)
