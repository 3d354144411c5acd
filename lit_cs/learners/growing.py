"""One run of scikit-learn's histogram boosting, with its trees read back."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_cs.learners.tree_inputs import Binning
from lit_cs.learners.trees import Tree, as_tensors, summed_leaves
from lit_cs.model.learner import Examples, Kind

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


def grown(train: Examples, held_out: Examples, binning: Binning, used: list[int], settings: Settings) -> Forest:
    """A forest on the `used` inputs of these rows, which stops where the held-out loss is least."""
    stopping = {}
    if len(held_out.y):
        held_out_bins = binning.binned(held_out.x, used)
        stopping = {"X_val": held_out_bins, "y_val": held_out.y.numpy(), "sample_weight_val": held_out.weight.numpy()}
    bins = binning.binned(train.x, used)
    model = _model(train, used, settings, stops_early=bool(stopping))
    model.fit(bins, train.y.numpy(), train.weight.numpy(), **stopping)

    edges = [binning.edges(place).tolist() for place in used]
    places = np.array(used)
    rounds = [[_tree(one.nodes, places, edges) for one in trees] for trees in model._predictors]
    # That attribute is private, so the trees are checked against the library's own scores.
    tensors = as_tensors(rounds)
    gaps = _raw_scores(model, train.kind, bins[:_ROWS_TO_VERIFY]) - summed_leaves(tensors, train.x[:_ROWS_TO_VERIFY])
    bias = gaps.median(0).values
    # Under a slight penalty a leaf's value may be huge, and float32 then rounds the sums coarsely.
    if not gaps.allclose(bias, atol=1e-3 + 1e-5 * float(tensors["values"].abs().max())):
        raise RuntimeError("this version of scikit-learn stores its trees in a way that lit_cs cannot read")
    best = int(model.validation_score_.argmax()) if stopping else len(rounds)
    return Forest(rounds[: max(1, best)], bias.float())


def _model(train: Examples, used: list[int], settings: Settings, *, stops_early: bool) -> Any:
    from sklearn import ensemble  # here, since predicting needs no scikit-learn

    directions = train.directions[used]
    options = {
        "max_iter": settings.rounds,
        "learning_rate": settings.rate,
        "max_leaf_nodes": settings.leaves,
        "max_features": settings.input_share,
        "min_samples_leaf": settings.least_leaf,
        "l2_regularization": settings.l2_penalty,
        "monotonic_cst": directions.numpy() if directions.any() else None,
        "early_stopping": stops_early,
        "n_iter_no_change": max(5, round(1 / settings.rate)),
        "random_state": 0,
    }
    if train.kind == "classes":
        return ensemble.HistGradientBoostingClassifier(**options)
    return ensemble.HistGradientBoostingRegressor("gamma" if train.kind == "size" else "squared_error", **options)


def _tree(nodes: np.ndarray, used: np.ndarray, edges: list[list[float]]) -> Tree:
    """One of the library's trees on bin numbers, as one on the inputs."""
    splits = zip(*(nodes[name].tolist() for name in ("is_leaf", "feature_idx", "num_threshold")), strict=True)
    thresholds = [0.0 if is_leaf else edges[number][int(last_bin)] for is_leaf, number, last_bin in splits]
    inputs = used[nodes["feature_idx"]]
    return Tree(inputs, np.array(thresholds), nodes["left"], nodes["right"], nodes["is_leaf"], nodes["value"])


def _raw_scores(model: Any, kind: Kind, bins: np.ndarray) -> Tensor:
    found = torch.from_numpy(model.decision_function(bins) if kind == "classes" else model.predict(bins))
    return (found.log() if kind == "size" else found).view(len(bins), -1)
