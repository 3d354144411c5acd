"""Weights for covariate shift."""

from typing import Any

import numpy as np
import torch
from scipy.special import logit
from sklearn.base import BaseEstimator, clone
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures, StandardScaler
from torch import Tensor

from lit_cs._util.stats import effective_sample_size
from lit_cs.errors import require, warn
from lit_cs.weighting.base import Uniform, Weighting

_SELECTION_ROWS = 10_000
_MAX_INTERACTING_FEATURES = 24
_BARELY_OVERLAPPING_AUROC = 0.95
_CLIP_STD = 6.0


class DensityRatio(Weighting):
    """p_target(x) / p_train(x), from a classifier that tells training rows from unlabeled target rows.

    Cross-validation chooses it among a constant, linear and quadratic logistic regression, and boosting.
    Training rows get out-of-fold weights; other rows get the mean of the folds' log-odds.

    Args:
        alpha: The weight is r / (alpha r + 1 - alpha), which never passes 1 / alpha. 0 gives the plain ratio r.
        times: Another weighting to multiply with, such as InverseClassFrequency.
        folds: The number of cross-fitting folds.
    """

    uses_unlabeled = True

    def __init__(self, *, alpha: float = 0.5, times: Weighting | None = None, folds: int = 5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require(0 <= alpha <= 1, f"alpha must be between 0 and 1, got {alpha}")
        require(folds >= 2, f"folds must be at least 2, got {folds}")
        self.alpha = alpha
        self.times = times or Uniform()
        self.folds = folds

    def fit(self, x: Tensor, y: Tensor) -> None:
        unlabeled = self.unlabeled
        require(
            unlabeled is not None,
            "DensityRatio needs unlabeled rows from where the model will be used: give --data.unlabeled_path, "
            "or unlabeled= in Python",
        )
        assert unlabeled is not None
        require(
            x.shape[1:] == unlabeled.shape[1:],
            f"rows have shape {tuple(x.shape[1:])}, unlabeled rows {tuple(unlabeled.shape[1:])}",
        )
        require(
            min(len(x), len(unlabeled)) >= 2 * self.folds,
            f"DensityRatio needs at least {2 * self.folds} training rows and as many unlabeled ones",
        )
        rows = np.concatenate([_features(x), _features(unlabeled)])
        is_target = np.arange(len(rows)) >= len(x)
        typical = np.append(self._typical_rows(len(x)), is_target[len(x) :])
        self._log_prior_odds = np.log(len(unlabeled) / typical[: len(x)].sum())
        self._training_ratio = self._relative_ratio(self._cross_fit(rows, is_target, typical)[: len(x)])
        if self._auroc > _BARELY_OVERLAPPING_AUROC:
            warn(
                f"the training and unlabeled rows barely overlap (told apart with AUROC {self._auroc:.3f}), so weights "
                "cannot correct the shift. Leave out columns such as dates that alone tell the two files apart"
            )
        self.times.class_names = self.class_names
        self.times.stands_for = self.stands_for
        self._other_weight = self.times.fit_weights(x, y)

    def raw_training_weights(self, x: Tensor, y: Tensor) -> Tensor:
        return self._training_ratio.to(y.device) * self._other_weight

    def _cross_fit(self, rows: np.ndarray, is_target: np.ndarray, typical: np.ndarray) -> np.ndarray:
        folds = StratifiedKFold(self.folds, shuffle=True, random_state=0)
        chosen = _best_classifier(rows[typical], is_target[typical], folds)
        log_odds = np.zeros(len(rows))
        self._models = []
        aurocs = []
        for fitted, held_out in folds.split(rows, is_target):
            fitted = fitted[typical[fitted]]
            scored = held_out[typical[held_out]]
            self._models.append(clone(chosen).fit(rows[fitted], is_target[fitted]))
            log_odds[held_out] = _log_odds(self._models[-1], rows[held_out])
            aurocs.append(roc_auc_score(is_target[scored], log_odds[scored]))
        self._auroc = float(np.mean(aurocs))
        return log_odds

    def _relative_ratio(self, log_odds: np.ndarray) -> Tensor:
        ratio = np.exp(log_odds - self._log_prior_odds)
        return torch.from_numpy(ratio / (self.alpha * ratio + 1 - self.alpha))

    def raw_weights(self, x: Tensor, y: Tensor) -> Tensor:
        log_odds = np.mean([_log_odds(model, _features(x)) for model in self._models], axis=0)
        return self._relative_ratio(log_odds).to(y.device) * self.times(x, y)

    def class_factors(self, y: Tensor, weight: Tensor, num_classes: int) -> Tensor:
        # A factor that depends on x alone leaves P(class | x) as it is, so only the other weighting's part is undone.
        return self.times.class_factors(y, self._other_weight.double() ** self.power, num_classes)

    def figures(self) -> dict[str, float]:
        size = float(effective_sample_size(self._training_ratio))
        return {"shift_auroc": self._auroc, "shift_effective_sample_size": size}


def _features(x: Tensor) -> np.ndarray:
    return x.detach().cpu().double().reshape(len(x), -1).numpy()


def _log_odds(model: Any, rows: np.ndarray) -> np.ndarray:
    return logit(model.predict_proba(rows)[:, 1].clip(1e-12, 1 - 1e-12))


def _best_classifier(rows: np.ndarray, is_target: np.ndarray, folds: StratifiedKFold) -> BaseEstimator:
    """Go from simple to flexible, and move on only for a gain in log loss of more than its standard error."""
    rng = np.random.default_rng(0)
    sample = np.concatenate(
        [rng.permutation(np.flatnonzero(is_target == side))[:_SELECTION_ROWS] for side in (False, True)]
    )
    rows = rows[sample]
    is_target = is_target[sample]
    best = None
    best_loss = None
    for candidate in _candidates(rows.shape[1]):
        probabilities = cross_val_predict(candidate, rows, is_target, cv=folds, method="predict_proba")
        loss = -np.log(probabilities[np.arange(len(rows)), is_target.astype(int)].clip(1e-12))
        if best_loss is None or (gain := best_loss - loss).mean() > gain.std() / np.sqrt(len(rows)):
            best = candidate
            best_loss = loss
    return best


def _candidates(num_features: int) -> list[BaseEstimator]:
    tamed = [StandardScaler(), FunctionTransformer(np.clip, kw_args={"a_min": -_CLIP_STD, "a_max": _CLIP_STD})]
    quadratic = (
        PolynomialFeatures(include_bias=False)
        if num_features <= _MAX_INTERACTING_FEATURES
        else FunctionTransformer(_with_squares)
    )
    return [
        DummyClassifier(),
        *(
            make_pipeline(*tamed, *more, LogisticRegression(C=c, max_iter=1000))
            for more in ([], [quadratic])
            for c in (0.02, 1.0)
        ),
        HistGradientBoostingClassifier(max_depth=4, early_stopping=False, max_iter=60, random_state=0),
    ]


def _with_squares(rows: np.ndarray) -> np.ndarray:
    return np.hstack([rows, rows**2])
