"""A probability threshold that meets a required recall or precision."""

from dataclasses import dataclass

import numpy as np
from sklearn.metrics import precision_recall_curve


@dataclass(frozen=True)
class Requirement:
    figure: str
    """"recall" or "precision"."""
    class_number: int
    level: float

    def threshold(self, log_odds: np.ndarray, is_class: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
        """The log-odds from which to answer the class, and the figure that they reach on these rows.

        Among thresholds that meet the requirement, it is the one that is best in the other figure.
        """
        precision, recall, thresholds = precision_recall_curve(is_class, log_odds, sample_weight=weight)
        required, other = (recall[:-1], precision[:-1]) if self.figure == "recall" else (precision[:-1], recall[:-1])
        met = np.flatnonzero(required >= min(self.level, required.max()) - 1e-12)
        best = met[np.lexsort((required[met], other[met]))[-1]]
        # Halfway to the next lower row, so that rounding cannot move a row across it.
        lower = thresholds[best - 1] if best else thresholds[best] - 1
        return float(thresholds[best] + lower) / 2, float(required[best])
