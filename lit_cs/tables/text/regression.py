"""Penalized linear models on sparse vectors, one for each fold."""

import warnings
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import log_softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge

from lit_cs.cross_fit import NO_FOLD
from lit_cs.tables.text.subtask import TextSubtask

_C_GRID = 0.5 * 4.0 ** np.arange(4)
"""scikit-learn's C: the inverse of the L2 penalty."""
_SCALES = 2.0 ** np.arange(-4, 4.1, 0.25)
_ROWS_TO_TUNE_ON = 1500
_LEAST_GAIN = 0.003
_MOST_STEPS = 30
"""This bounds the time. More steps make held-out scores no better."""
_TOLERANCE = 0.5


class Line(NamedTuple):
    slopes: np.ndarray
    """(terms, scores)"""
    bias: np.ndarray

    def scores(self, x: sparse.csr_matrix) -> np.ndarray:
        return x @ self.slopes + self.bias


def cross_fitted(x: sparse.csr_matrix, subtask: TextSubtask, fold: np.ndarray) -> tuple[Line, np.ndarray]:
    """The mean of the folds' models, and each row's scores by the model that has not seen its fold.

    A score is a shift from what is usual: of the log-odds, or of the number in standard deviations.
    """
    subtask = _prepared(subtask)
    folds = np.unique(fold[fold != NO_FOLD])
    enough = np.searchsorted(np.bincount(fold[fold != NO_FOLD])[folds].cumsum(), _ROWS_TO_TUNE_ON) + 1
    c, scale, lines = _tuned(x, subtask, fold, folds[:enough])
    for number in np.setdiff1d(fold, list(lines)):
        lines[number] = _fitted(x, subtask, fold != number, c)
    slopes = np.mean([lines[number].slopes for number in folds], 0)
    bias = np.mean([lines[number].bias for number in folds], 0)
    return Line(scale * slopes, scale * bias), scale * _out_of_fold(x, lines, fold)


def _prepared(subtask: TextSubtask) -> TextSubtask:
    """Classes weigh the same, numbers are standardized, and the weights sum to the effective number of rows."""
    y = subtask.y
    weight = subtask.weight
    if not weight.any():
        return subtask
    if subtask.classes:
        weight = _balanced(y, weight)
    else:
        y = y - np.average(y, weights=weight)
        y = y / (np.sqrt(np.average(y**2, weights=weight)) or 1)
    return subtask._replace(y=y, weight=weight * weight.sum() / (weight @ weight))


def _balanced(y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Weights with the same sum, under which all classes weigh the same."""
    mass = np.bincount(y, weight)
    return weight * mass[mass > 0].mean() / np.where(mass > 0, mass, 1)[y]


def _tuned(
    x: sparse.csr_matrix, subtask: TextSubtask, fold: np.ndarray, folds: np.ndarray
) -> tuple[float, float, dict[int, Line]]:
    """The C that does best on these folds, the factor that undoes its shrinkage, and their models."""
    tuning_rows = np.isin(fold, folds)
    found = []
    least = np.inf
    for c in _C_GRID:
        lines = {number: _fitted(x, subtask, fold != number, c) for number in folds}
        scores = _out_of_fold(x, lines, fold)[tuning_rows]
        losses = [_losses(scale * scores, subtask, tuning_rows) @ subtask.weight[tuning_rows] for scale in _SCALES]
        if min(losses) >= (1 - _LEAST_GAIN) * least:
            break
        least = min(losses)
        found.append((c, float(_SCALES[np.argmin(losses)]), lines))
    return found[-1]


def _out_of_fold(x: sparse.csr_matrix, lines: dict[int, Line], fold: np.ndarray) -> np.ndarray:
    scores = np.zeros((len(fold), len(next(iter(lines.values())).bias)), np.float32)
    for number, line in lines.items():
        scores[fold == number] = line.scores(x[fold == number])
    return scores


def _losses(scores: np.ndarray, subtask: TextSubtask, rows: np.ndarray) -> np.ndarray:
    y = subtask.y[rows]
    if not subtask.classes:
        return (scores[:, 0] - y) ** 2
    logits = np.pad(scores, [(0, 0), (1, 0)]) if subtask.classes == 2 else scores
    return -log_softmax(logits, 1)[np.arange(len(y)), y]


def _fitted(x: sparse.csr_matrix, subtask: TextSubtask, rows: np.ndarray, c: float) -> Line:
    """One fold's model. It keeps no trace of its rows' mean target, which would give away that of the others."""
    rows = rows & (subtask.weight > 0)
    y = subtask.y[rows]
    weight = subtask.weight[rows]
    outputs = len(subtask.names)
    line = Line(np.zeros((x.shape[1], outputs), np.float32), np.zeros(outputs, np.float32))
    if len(np.unique(y)) < 2:
        return line
    if subtask.classes:
        model = LogisticRegression(C=c, max_iter=_MOST_STEPS, tol=_TOLERANCE / (c * weight.sum()))
        weight = _balanced(y, weight)
    else:
        # A logistic loss curves at most a quarter as much as half a square does.
        model = Ridge(alpha=4 / c, solver="sparse_cg", max_iter=_MOST_STEPS, tol=1e-3)
        y = y - np.average(y, weights=weight)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        model.fit(x[rows], y, weight)
    slopes = np.atleast_2d(model.coef_)
    # Of several classes, these rows may lack some. Where two are left, only the second has a score.
    scored = model.classes_[-len(slopes) :] if outputs > 1 else [0]
    line.slopes[:, scored] = slopes.T
    line.bias[scored] = model.intercept_
    return line
