"""Target encoding: a few numbers for each of a column's many levels, in place of an input for each."""

import numpy as np

MOST_OUTPUTS = 8
_PRIOR_ROWS = 4.0 ** np.arange(-1, 8)
_STANDARD_ERRORS = 2.5


class TargetEncoder:
    """Encodes levels by the training rows' targets.

    Args:
        y: The (rows, outputs) targets, with no NaN. Only the first `MOST_OUTPUTS` are used.
        weight: The rows' weights.
        fold: The rows' folds.
        in_log_odds: Whether y is 0 or 1, and an encoding is a shift in its log-odds, not in its mean.
    """

    def __init__(self, y: np.ndarray, weight: np.ndarray, fold: np.ndarray, *, in_log_odds: bool = False) -> None:
        self.in_log_odds = in_log_odds
        self.fold = fold
        self.weight = weight * weight.sum() / (weight @ weight)  # so that their sum counts effective rows
        self.mean = np.average(y[:, :MOST_OUTPUTS], 0, self.weight)
        self.deviations = y[:, :MOST_OUTPUTS] - self.mean

    def encodings(self, levels: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray] | None:
        """Each level's encoding, and each row's from the other folds. None if they are no better than chance.

        An encoding is the level's weighted mean target less that of all rows, shrunk towards 0 by a prior of as many
        rows as does best out of fold. A row whose level is negative gets 0.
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
        return logit((self.mean + shift).clip(1e-9, 1 - 1e-9)) - logit(self.mean) if self.in_log_odds else shift
