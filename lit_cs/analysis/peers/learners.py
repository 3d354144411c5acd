"""scikit-learn's linear models and boosting, each tuned a little, as functions from inputs to scores."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, RidgeCV
from torch import Tensor

from lit_cs.data.table.encoding import TableEncoding
from lit_cs.data.table.profile import column_values
from lit_cs.description import DataDescription
from lit_cs.nn.ranks import standardizer_from

Part = tuple[Tensor, Tensor, Tensor]
"""Inputs, targets and weights."""
_STRENGTHS = (0.003, 0.03, 0.3, 3.0, 30.0)
_MOST_LEVELS = 254


class Linear:
    """On the network's own z-scores and ranks, with the penalty that does best on held-out rows."""

    def __init__(self, data: DataDescription) -> None:
        self.data, self.standardizer = data, standardizer_from(data.standardizer)
        self.name = "logistic regression" if data.class_names else "ridge regression"
        self.strength: float | None = None

    def inputs(self, x: Any) -> Tensor:
        return self.standardizer(x).clamp(-6, 6).float()

    def fitted(self, learning: Part, checking: Part) -> Callable[[Tensor], Tensor]:
        x, y, weight = _arrays(self.data, learning)
        if self.data.target_names:
            ridge = RidgeCV(1 / np.array(_STRENGTHS)).fit(x.astype(float), y, sample_weight=weight)
            return lambda inputs: torch.from_numpy(ridge.predict(inputs.numpy())).view(len(inputs), -1)
        found, losses = [], []
        for strength in [self.strength] if self.strength else _STRENGTHS if len(checking[1]) else [1.0]:
            model = LogisticRegression(C=strength, max_iter=100, tol=1e-3).fit(x, y, sample_weight=weight)
            found.append((strength, partial(_class_scores, model, self.data.num_outputs)))
            if len(checking[1]):
                scores = found[-1][1](checking[0])
                losses.append(torch.nn.functional.cross_entropy(scores, checking[1], reduction="none") @ checking[2])
            if len(losses) > 1 and losses[-1] > losses[-2]:
                found.pop()
                break
        self.strength, member = found[-1]
        return member


class Boosting:
    """On the columns as they are, with categories as such, and stopped early on held-out rows."""

    name = "histogram boosting"

    def __init__(self, data: DataDescription) -> None:
        self.data, self.spans = data, TableEncoding.from_dict(data.encoding or {}).spans()
        self.categorical = [0 < len(column.categories) <= _MOST_LEVELS for column, _ in self.spans]
        effects = [range(span.start, span.stop)[column.effect_inputs] for column, span in self.spans if column.effects]
        self.effects = [place for places in effects for place in places]
        self.categorical += [False] * len(self.effects)

    def inputs(self, x: Any) -> Tensor:
        columns = [column_values(column, x[:, span]) for column, span in self.spans]
        return torch.from_numpy(np.column_stack([*columns, x[:, self.effects]]))

    def fitted(self, learning: Part, checking: Part) -> Callable[[Tensor], Tensor]:
        x, y, weight = _arrays(self.data, learning)
        x[:, np.isnan(x).all(0)] = 0  # scikit-learn cannot bin a column that is empty throughout
        check_x, check_y, check_weight = _arrays(self.data, checking)
        known = np.isin(check_y, y) if y.ndim == 1 else np.ones(len(check_y), bool)
        options = {"categorical_features": self.categorical, "early_stopping": bool(known.any()), "random_state": 0}
        # Its defaults suit large tables. Small ones need smaller trees.
        options |= {"max_iter": 300, "l2_regularization": 1.0, "max_leaf_nodes": int(np.clip(len(y) // 400, 6, 31))}
        options |= {"min_samples_leaf": int(np.clip(len(y) // 20, 1, 20))}

        def fit(kind: Any, target: np.ndarray, check: np.ndarray) -> Any:
            held = {"X_val": check_x[known], "y_val": check[known], "sample_weight_val": check_weight[known]}
            return kind(**options).fit(x, target, sample_weight=weight, **(held if known.any() else {}))

        if y.ndim == 1:
            return partial(_class_scores, fit(HistGradientBoostingClassifier, y, check_y), self.data.num_outputs)
        models = [fit(HistGradientBoostingRegressor, *pair) for pair in zip(y.T, check_y.T, strict=True)]
        return lambda inputs: torch.from_numpy(np.column_stack([model.predict(inputs.numpy()) for model in models]))


def _arrays(data: DataDescription, part: Part) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows that count, with standardized targets and weights of mean 1."""
    x, y, weight = (values[part[2] > 0].numpy() for values in part)
    y = (y - data.target_mean) / data.target_std if data.target_names else y
    return x, y, weight * len(weight) / (weight.sum() or 1)


def _class_scores(model: Any, classes: int, inputs: Tensor) -> Tensor:
    found = model.decision_function(inputs.numpy())
    scores = np.full((len(inputs), classes), -30.0)
    scores[:, model.classes_] = found if found.ndim == 2 else np.column_stack([0 * found, found])
    return torch.from_numpy(scores)
