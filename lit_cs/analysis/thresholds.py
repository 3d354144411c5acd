"""thresholds.csv: what it would mean to flag the rows from each probability up."""

import numpy as np
import pandas as pd
from torch import Tensor

from lit_cs.batch import Scored
from lit_cs.decisions.threshold import Threshold
from lit_cs.targets import Classes

_ROUND_THRESHOLDS = np.arange(100) / 100
_FLAGGED_SHARES = np.concatenate([np.arange(1, 10) / 1000, np.arange(1, 20) / 100, np.arange(4, 20) / 20])


def threshold_table(target: Classes, rows: Scored, own_weight: Tensor) -> pd.DataFrame:
    """For two classes. The rows count by `own_weight`."""
    positive = target.rule.number if isinstance(target.rule, Threshold) else target.positive
    probability = target.log_probabilities(rows.scores)[:, positive].exp().numpy()
    weight = own_weight.numpy()
    is_case = (rows.y == positive).numpy()
    costs = target.costs.incurred(rows.y, rows.amounts).numpy()
    if_flagged = costs[:, positive]
    if_passed = costs[:, 1 - positive]

    thresholds = _thresholds(probability)
    highest_reached = np.searchsorted(thresholds, probability, side="right") - 1

    def total_of_flagged(values: np.ndarray) -> np.ndarray:
        return np.bincount(highest_reached, weight * values, len(thresholds))[::-1].cumsum()[::-1]

    flagged = total_of_flagged(np.ones(len(weight)))
    found = pd.Series(total_of_flagged(is_case))
    table = pd.DataFrame(
        {
            "threshold": thresholds,
            "flagged": flagged.astype(int) if (flagged % 1 == 0).all() else flagged,
            "precision": found / flagged,
            "recall": found / found[0],
            "expected_cost": (weight @ if_passed + total_of_flagged(if_flagged - if_passed)) / weight.sum(),
        }
    )
    return table[flagged > 0]


def _thresholds(probability: np.ndarray) -> np.ndarray:
    """Every hundredth, and round numbers wherever the rows lie, since their probabilities may all be near 0 or 1."""
    return np.union1d(_ROUND_THRESHOLDS, [_rounded(value) for value in np.quantile(probability, 1 - _FLAGGED_SHARES)])


def _rounded(probability: float) -> float:
    """To two digits of its distance from 0 or from 1."""
    if probability <= 0.5:
        return float(f"{probability:.2g}")
    return round(1 - float(f"{1 - probability:.2g}"), 12)
