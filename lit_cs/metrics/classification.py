"""Weighted classification scores. A class that is absent from the scored rows is left out of every average."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import beta
from sklearn.metrics import average_precision_score, roc_auc_score


def confusion(y: np.ndarray, predicted: np.ndarray, weight: np.ndarray, num_classes: int) -> np.ndarray:
    """The weight of each (true, predicted) pair."""
    return np.bincount(y * num_classes + predicted, weight, num_classes**2).reshape(num_classes, num_classes)


def decision_scores(matrix: np.ndarray, costs: np.ndarray, class_names: Sequence[str]) -> dict[str, float]:
    """The scores that follow from a confusion matrix."""
    present = np.flatnonzero(matrix.sum(1))
    hits, true, predicted = matrix.diagonal()[present], matrix.sum(1)[present], matrix.sum(0)[present]
    recall = hits / true
    precision = np.divide(hits, predicted, out=np.zeros_like(recall), where=predicted > 0)
    scores = {
        "error": 1 - hits.sum() / true.sum(),
        "balanced_accuracy": recall.mean(),
        "g_mean": np.exp(np.log(recall).mean()) if recall.all() else 0.0,
        "macro_f1": (2 * hits / (true + predicted)).mean(),
        "expected_cost": (matrix * costs).sum() / true.sum(),
    }
    for figure, values in (("recall", recall), ("precision", precision)):
        scores |= {
            f"{figure}/{class_names[number]}": value for number, value in zip(present.tolist(), values, strict=True)
        }
    return {name: float(value) for name, value in scores.items()}


def ranking_scores(y: np.ndarray, log_probabilities: np.ndarray, weight: np.ndarray, rarest: int) -> dict[str, float]:
    """AUROC and average precision: those of the `rarest` of two classes, or the one-against-rest mean of more."""
    present = np.flatnonzero(np.bincount(y, weight))
    if len(present) < 2:
        return {}
    if log_probabilities.shape[1] == 2:
        # Log-odds keep their order where probabilities round to 1.
        problems = [(y == rarest, log_probabilities[:, rarest] - log_probabilities[:, 1 - rarest])]
    else:
        problems = [(y == number, log_probabilities[:, number]) for number in present]
    return {
        name: float(np.mean([score(truth, ranking, sample_weight=weight) for truth, ranking in problems]))
        for name, score in (("auroc", roc_auc_score), ("average_precision", average_precision_score))
    }


def share_interval(hit: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
    """The 95% Clopper-Pearson interval of a weighted share, at the rows' effective sample size."""
    if not weight.any():
        return 0.0, 1.0
    size = weight.sum() ** 2 / (weight**2).sum()
    hits, misses = (size * weight[side].sum() / weight.sum() for side in (hit, ~hit))
    low = beta.ppf(0.025, hits, misses + 1) if hits else 0.0
    high = beta.ppf(0.975, hits + 1, misses) if misses else 1.0
    return float(low), float(high)
