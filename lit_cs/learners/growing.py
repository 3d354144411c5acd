"""One run of scikit-learn's histogram boosting, with its trees read back."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_cs.learners.tree_inputs import Binning
from lit_cs.learners.trees import Tree, as_tensors, summed_leaves
from lit_cs.model.learner import Examples

_ROWS_TO_VERIFY = 256


class Settings(NamedTuple):
    rounds: int
    rate: float
    leaves: int
    least_leaf: int
    input_share: float
    l2_penalty: float = 1.0


class Forest(NamedTuple):
    rounds: list[list[Tree]]
    """Each has a tree for each output."""
    bias: Tensor


class Grower:
    """Grows forests on the `used` inputs of these rows, and stops each where the held-out loss is least."""

    def __init__(self, train: Examples, held_out: Examples, binning: Binning, used: list[int]) -> None:
        self.train = train
        self.used = np.array(used)
        self.edges = [binning.edges(place).tolist() for place in used]
        self.bins = binning.binned(train.x, used)
        self.stopping = {}
        if len(held_out.y):
            bins = binning.binned(held_out.x, used)
            self.stopping = {"X_val": bins, "y_val": held_out.y.numpy(), "sample_weight_val": held_out.weight.numpy()}

    def grown(self, settings: Settings) -> Forest:
        model = self._model(settings).fit(self.bins, self.train.y.numpy(), self.train.weight.numpy(), **self.stopping)
        rounds = [[self._tree(one.nodes) for one in trees] for trees in model._predictors]
        # That attribute is private, so the trees are checked against the library's own scores.
        tensors = as_tensors(rounds)
        gaps = self._raw_scores(model) - summed_leaves(tensors, self.train.x[:_ROWS_TO_VERIFY])
        bias = gaps.median(0).values
        # Under a slight penalty a leaf's value may be huge, and float32 then rounds the sums coarsely.
        if not gaps.allclose(bias, atol=1e-3 + 1e-5 * float(tensors["values"].abs().max())):
            raise RuntimeError("this version of scikit-learn stores its trees in a way that lit_cs cannot read")
        best = int(model.validation_score_.argmax()) if self.stopping else len(rounds)
        return Forest(rounds[: max(1, best)], bias.float())

    def _model(self, settings: Settings) -> Any:
        from sklearn import ensemble  # here, since predicting needs no scikit-learn

        directions = self.train.directions[self.used]
        options = {
            "max_iter": settings.rounds,
            "learning_rate": settings.rate,
            "max_leaf_nodes": settings.leaves,
            "max_features": settings.input_share,
            "min_samples_leaf": settings.least_leaf,
            "l2_regularization": settings.l2_penalty,
            "monotonic_cst": directions.numpy() if directions.any() else None,
            "early_stopping": bool(self.stopping),
            "n_iter_no_change": max(5, round(1 / settings.rate)),
            "random_state": 0,
        }
        if self.train.kind == "classes":
            return ensemble.HistGradientBoostingClassifier(**options)
        return ensemble.HistGradientBoostingRegressor(
            "gamma" if self.train.kind == "size" else "squared_error", **options
        )

    def _tree(self, nodes: np.ndarray) -> Tree:
        """One of the library's trees on bin numbers, as one on the inputs."""
        splits = zip(*(nodes[name].tolist() for name in ("is_leaf", "feature_idx", "num_threshold")), strict=True)
        thresholds = [0.0 if is_leaf else self.edges[number][int(last_bin)] for is_leaf, number, last_bin in splits]
        inputs = self.used[nodes["feature_idx"]]
        return Tree(inputs, np.array(thresholds), nodes["left"], nodes["right"], nodes["is_leaf"], nodes["value"])

    def _raw_scores(self, model: Any) -> Tensor:
        bins = self.bins[:_ROWS_TO_VERIFY]
        found = torch.from_numpy(model.decision_function(bins) if self.train.kind == "classes" else model.predict(bins))
        return (found.log() if self.train.kind == "size" else found).view(len(bins), -1)
