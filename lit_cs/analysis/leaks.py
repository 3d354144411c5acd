"""How well a small tree on one column alone predicts the target, on the half of the rows that it has not seen."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

_LEAST_ROWS = 8
_TREE = {"max_leaf_nodes": 64, "min_samples_leaf": 3, "random_state": 0}


class LeakTest(NamedTuple):
    metric: str
    """Its name in a sentence. It is 1 for a perfect fit."""
    score: Callable[[np.ndarray, np.ndarray], float]
    """From a column's inputs and y to that metric."""


def _of_classes(x: np.ndarray, y: np.ndarray) -> float:
    from sklearn.metrics import balanced_accuracy_score
    from sklearn.tree import DecisionTreeClassifier

    kept = np.bincount(y)[y] >= _LEAST_ROWS
    x = x[kept]
    y = y[kept]
    if len(np.unique(y)) < 2:
        return 0.0
    predicted = _cross_predicted(DecisionTreeClassifier(class_weight="balanced", **_TREE), x, y, sort_by=y)
    return float(balanced_accuracy_score(y, predicted))


def _of_numbers(x: np.ndarray, y: np.ndarray) -> float:
    from sklearn.metrics import r2_score
    from sklearn.tree import DecisionTreeRegressor

    if len(y) <= 4 * _LEAST_ROWS or len(np.unique(y)) < 2:
        return 0.0
    return float(r2_score(y, _cross_predicted(DecisionTreeRegressor(**_TREE), x, y, sort_by=y[:, 0])))


def _cross_predicted(tree: Any, x: np.ndarray, y: np.ndarray, *, sort_by: np.ndarray) -> np.ndarray:
    """The sorted rows are dealt into two halves, and each is predicted from the other."""
    order = np.argsort(sort_by, kind="stable")
    predicted = np.empty_like(y)
    for seen, unseen in ((order[::2], order[1::2]), (order[1::2], order[::2])):
        predicted[unseen] = tree.fit(x[seen], y[seen]).predict(x[unseen]).reshape(y[unseen].shape)
    return predicted


OF_CLASSES = LeakTest("a balanced accuracy", _of_classes)
OF_NUMBERS = LeakTest("an R\N{SUPERSCRIPT TWO}", _of_numbers)
