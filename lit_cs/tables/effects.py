"""What a column's many levels say of the target, as a few numbers for each level in place of an input for each."""

import numpy as np

_MOST_OUTPUTS = 8
_PRIOR_ROWS = 4.0 ** np.arange(-1, 8)
_STANDARD_ERRORS = 2.5


class Evidence:
    """The training rows' targets, weights and folds."""

    def __init__(self, y: np.ndarray, weight: np.ndarray, fold: np.ndarray) -> None:
        self.of_classes = y.ndim == 1
        self.fold = fold
        if self.of_classes:
            mass = np.bincount(y, weight)
            rarest = [number for number in np.argsort(mass, kind="stable") if mass[number]]
            y = y[:, None] == np.array(rarest[:-1][:_MOST_OUTPUTS], int)
        self.weight = weight * weight.sum() / (weight @ weight)  # so that their sum counts effective rows
        if np.isnan(y).any():  # an unknown label says nothing
            y = np.where(np.isnan(y), np.nansum(y, 0) / np.maximum(1, (~np.isnan(y)).sum(0)), y)
        self.mean = np.average(y[:, :_MOST_OUTPUTS], 0, self.weight)
        self.deviations = y[:, :_MOST_OUTPUTS] - self.mean

    def effects(self, levels: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray] | None:
        """Each level's effects, and each row's own from the other folds. None if they are no better than chance.

        An effect is the level's weighted mean target, shrunk towards that of all rows by as many rows as does best out
        of fold; for classes, the shift in the log-odds. A row whose level is negative has none.
        """
        folds = self.fold.max() + 2
        weight = self.weight * (levels >= 0)
        cell = levels.clip(0) * folds + self.fold + 1
        sums = np.stack([np.bincount(cell, weight * one, count * folds) for one in (1, *self.deviations.T)], 1)
        totals = sums.reshape(count, folds, -1).sum(1)
        others = (totals[levels.clip(0)] - sums[cell]) * (levels >= 0)[:, None]
        share = self.weight / (self.weight @ self.deviations**2 + 1e-300)[:, None]

        def gains(prior_rows: float) -> np.ndarray:
            found = others[:, 1:] / (others[:, :1] + prior_rows)
            return (found * (2 * self.deviations - found) * share.T).sum(1)

        best = max(_PRIOR_ROWS, key=lambda prior_rows: gains(prior_rows).sum())
        gain = gains(best)
        if gain.sum() <= _STANDARD_ERRORS * np.sqrt(gain @ gain):
            return None
        return self._shrunk(totals, best), self._shrunk(others, best)

    def _shrunk(self, sums: np.ndarray, prior_rows: float) -> np.ndarray:
        from scipy.special import logit  # here, since predicting needs no SciPy

        shift = sums[:, 1:] / (sums[:, :1] + prior_rows)
        return logit((self.mean + shift).clip(1e-9, 1 - 1e-9)) - logit(self.mean) if self.of_classes else shift
