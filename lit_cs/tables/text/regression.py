"""Penalized linear models on sparse vectors, one for each fold."""

import warnings
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import log_softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge

from lit_cs.cross_fit import NO_FOLD

_LOOSENESS = 0.5 * 4.0 ** np.arange(4)
"""scikit-learn's C: the inverse of the penalty."""
_SCALES = 2.0 ** np.arange(-4, 4.1, 0.25)
_ROWS_TO_TUNE_ON = 1500
_LEAST_GAIN = 0.003
_MOST_STEPS = 30
"""This bounds the time. More steps make held-out scores no better."""
_TOLERANCE = 0.5


class Question(NamedTuple):
    """One thing to learn of the training rows: which of some `classes` each has or, with none, a number."""

    names: list[str]
    """Of the scores: one for a number, one for the second of two classes, or one for each of more."""
    y: np.ndarray
    weight: np.ndarray
    """0 where the answer is unknown."""
    classes: int = 0


class Line(NamedTuple):
    slopes: np.ndarray
    """(terms, scores)"""
    bias: np.ndarray

    def scores(self, x: sparse.csr_matrix) -> np.ndarray:
        return x @ self.slopes + self.bias


def cross_fitted(x: sparse.csr_matrix, question: Question, fold: np.ndarray) -> tuple[Line, np.ndarray]:
    """The mean of the folds' models, and each row's scores by the model that has not seen its fold.

    A score is a shift from what is usual: of the log-odds, or of the number in standard deviations.
    """
    question = _prepared(question)
    folds = np.unique(fold[fold != NO_FOLD])
    enough = np.searchsorted(np.bincount(fold[fold != NO_FOLD])[folds].cumsum(), _ROWS_TO_TUNE_ON) + 1
    looseness, scale, lines = _tuned(x, question, fold, folds[:enough])
    for number in np.setdiff1d(fold, list(lines)):
        lines[number] = _fitted(x, question, fold != number, looseness)
    slopes = np.mean([lines[number].slopes for number in folds], 0)
    bias = np.mean([lines[number].bias for number in folds], 0)
    return Line(scale * slopes, scale * bias), scale * _out_of_fold(x, lines, fold)


def _prepared(question: Question) -> Question:
    """Classes weigh the same, numbers are standardized, and the weights sum to the effective number of rows."""
    y = question.y
    weight = question.weight
    if not weight.any():
        return question
    if question.classes:
        weight = _balanced(y, weight)
    else:
        y = y - np.average(y, weights=weight)
        y = y / (np.sqrt(np.average(y**2, weights=weight)) or 1)
    return question._replace(y=y, weight=weight * weight.sum() / (weight @ weight))


def _balanced(y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """With the same sum."""
    mass = np.bincount(y, weight)
    return weight * mass[mass > 0].mean() / np.where(mass > 0, mass, 1)[y]


def _tuned(
    x: sparse.csr_matrix, question: Question, fold: np.ndarray, folds: np.ndarray
) -> tuple[float, float, dict[int, Line]]:
    """The looseness that does best on these folds, the factor that undoes its shrinkage, and their models."""
    held_out = np.isin(fold, folds)
    found = []
    least = np.inf
    for looseness in _LOOSENESS:
        lines = {number: _fitted(x, question, fold != number, looseness) for number in folds}
        scores = _out_of_fold(x, lines, fold)[held_out]
        losses = [_losses(scale * scores, question, held_out) @ question.weight[held_out] for scale in _SCALES]
        if min(losses) >= (1 - _LEAST_GAIN) * least:
            break
        least = min(losses)
        found.append((looseness, float(_SCALES[np.argmin(losses)]), lines))
    return found[-1]


def _out_of_fold(x: sparse.csr_matrix, lines: dict[int, Line], fold: np.ndarray) -> np.ndarray:
    scores = np.zeros((len(fold), len(next(iter(lines.values())).bias)), np.float32)
    for number, line in lines.items():
        scores[fold == number] = line.scores(x[fold == number])
    return scores


def _losses(scores: np.ndarray, question: Question, rows: np.ndarray) -> np.ndarray:
    y = question.y[rows]
    if not question.classes:
        return (scores[:, 0] - y) ** 2
    logits = np.pad(scores, [(0, 0), (1, 0)]) if question.classes == 2 else scores
    return -log_softmax(logits, 1)[np.arange(len(y)), y]


def _fitted(x: sparse.csr_matrix, question: Question, rows: np.ndarray, looseness: float) -> Line:
    """One fold's model. It keeps no trace of its rows' mean target, which would give away that of the others."""
    rows = rows & (question.weight > 0)
    y = question.y[rows]
    weight = question.weight[rows]
    outputs = len(question.names)
    line = Line(np.zeros((x.shape[1], outputs), np.float32), np.zeros(outputs, np.float32))
    if len(np.unique(y)) < 2:
        return line
    if question.classes:
        model = LogisticRegression(C=looseness, max_iter=_MOST_STEPS, tol=_TOLERANCE / (looseness * weight.sum()))
        weight = _balanced(y, weight)
    else:
        # A logistic loss curves at most a quarter as much as half a square does.
        model = Ridge(alpha=4 / looseness, solver="sparse_cg", max_iter=_MOST_STEPS, tol=1e-3)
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
