"""Gradient-boosted trees, by scikit-learn's histogram boosting."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_cs.errors import require
from lit_cs.learners.trees import Tree, as_tensors, column_edges, joined, summed_leaves
from lit_cs.model.learner import Examples, Fitted, Learner

_BINS = 255
_LEAST_ROUNDS = 15
_LEAST_INPUTS = 32
_INPUTS_TIMES_OUTPUTS = 200
_SCREENING_BINS = 8
_VALUES_FOR_ALL_TREES = 400_000
_MOST_FEWER = 2.5
_MOST_FLAGS = 4
_VALUES_FOR_CODES = 1_500_000
_ROWS_FOR_A_CODE = 50
_PRIOR_ROWS = 3
_ROWS_TO_VERIFY = 256


class Boosting(Learner):
    """Small trees, stopped early on held-out rows. Of very many inputs, it uses those that say most one at a time.

    Args:
        trees: The most that each fold gets. Several classes share them, and a large table gets fewer, at a higher rate.
        rate: The learning rate.
        leaves: The most that a tree has.
        input_share: The share of the inputs that each split may choose from.
    """

    keeps_directions = True
    stops_early = True
    title = "boosted trees"

    def __init__(self, *, trees: int = 500, rate: float = 0.05, leaves: int = 15, input_share: float = 0.4) -> None:
        require(
            trees > 0 and rate > 0 and 2 <= leaves <= 255 and 0 < input_share <= 1,
            "Boosting needs trees, a positive rate, 2 to 255 leaves, and an input_share above 0 and at most 1",
        )
        self.trees = trees
        self.rate = rate
        self.leaves = leaves
        self.input_share = float(input_share)  # scikit-learn would take a whole number for a count

    def refusal(self, rows: Examples) -> str | None:
        if rows.outputs > 1 and self.trees < _LEAST_ROUNDS * rows.outputs:
            return f"{self.trees:,} trees are too few for {rows.outputs} classes"
        return None

    def fit(self, train: Examples, held_out: Examples) -> Fitted:
        coding = _level_codes(train)
        x = coded(coding, train.x)
        directions = torch.zeros(x.shape[1], dtype=torch.long)
        directions[: len(coding["plain"])] = train.directions[coding["plain"]]
        trees = self._trees(train._replace(x=x, directions=directions), held_out._replace(x=coded(coding, held_out.x)))
        return coding | trees

    def _trees(self, train: Examples, validation: Examples) -> Fitted:
        used = _most_predictive(train, max(_LEAST_INPUTS, _INPUTS_TIMES_OUTPUTS // train.outputs))
        # The library gets bin numbers: it is slow to bin weighted rows, and these edges are exact in float32.
        edges = [column_edges(column, _BINS) for column in train.x.T[used]]

        def binned(x: Tensor) -> np.ndarray:
            return np.column_stack([torch.bucketize(*pair) for pair in zip(x.T[used], edges, strict=True)]).astype(
                float
            )

        model = self._model(train, used, stops_early=len(validation.y) > 0)
        stopping = {
            "X_val": binned(validation.x),
            "y_val": validation.y.numpy(),
            "sample_weight_val": validation.weight.numpy(),
        }
        model.fit(binned(train.x), train.y.numpy(), train.weight.numpy(), **(stopping if len(validation.y) else {}))
        as_lists = [values.tolist() for values in edges]
        rounds = [[_tree(one.nodes, used, as_lists) for one in trees] for trees in model._predictors]

        # That attribute is private, so the trees are checked against the library's own scores.
        sample = train.x[:_ROWS_TO_VERIFY]
        gaps = _raw_scores(model, train, binned(sample)) - summed_leaves(as_tensors(rounds), sample)
        if not gaps.allclose(gaps[0], atol=1e-3):
            raise RuntimeError("this version of scikit-learn stores its trees in a way that lit_cs cannot read")
        best = int(model.validation_score_.argmax()) if len(validation.y) else len(rounds)
        return as_tensors(rounds[: max(1, best)]) | {"bias": gaps[0].float()}

    def _model(self, train: Examples, used: Tensor, *, stops_early: bool) -> Any:
        from sklearn.ensemble import (
            HistGradientBoostingClassifier,
            HistGradientBoostingRegressor,
        )  # predicting needs none

        # A large table gets fewer trees, so that the time grows more slowly than the table.
        fewer = train.outputs * float(np.clip(len(train.y) * len(used) / _VALUES_FOR_ALL_TREES, 1, _MOST_FEWER))
        rate = min(self.rate * fewer**0.7, max(self.rate, 0.3))
        options = {
            "max_iter": max(1, round(self.trees / fewer)),
            "learning_rate": rate,
            "max_leaf_nodes": self.leaves,
            "max_features": self.input_share,
            "min_samples_leaf": _least_leaf(train),
            "l2_regularization": 1.0,
            "monotonic_cst": train.directions[used].numpy() if train.directions.any() else None,
            "early_stopping": stops_early,
            "n_iter_no_change": max(5, round(1 / rate)),
            "random_state": 0,
        }
        if train.kind == "classes":
            return HistGradientBoostingClassifier(**options)
        return HistGradientBoostingRegressor(loss="gamma" if train.kind == "size" else "squared_error", **options)

    def scores(self, fitted: Fitted, x: Tensor) -> Tensor:
        return summed_leaves(fitted, coded(fitted, x)) + fitted["bias"]

    def averaged(self, folds: Sequence[Fitted]) -> Fitted:
        """One model with the trees of all folds, which read all the inputs and, after those, each fold's codes."""
        inputs = len(folds[0]["plain"]) + len(folds[0]["flags"])
        renumbered = []
        start = inputs
        for fold in folds:
            stop = start + fold["codes"].shape[1]
            places = torch.cat([fold["plain"], torch.arange(start, stop)])
            renumbered.append(fold | {"used": places[fold["used"]], "values": fold["values"] / len(folds)})
            start = stop
        return joined(renumbered) | {
            "plain": torch.arange(inputs),
            "flags": torch.cat([fold["flags"] for fold in folds]),
            "codes": torch.block_diag(*(fold["codes"] for fold in folds)),
            "bias": torch.stack([fold["bias"] for fold in folds]).mean(0),
        }


def _level_codes(rows: Examples) -> Fitted:
    """In a large table, the coding that numbers a column's levels by each output's mean, for speed.

    With few rare rows for each level, that order would be their luck, so such a column keeps its inputs. The means are
    shrunk, and 0 is the usual one, which a row without any of the levels then has.
    """
    inputs = rows.x.shape[1]
    y = rows.as_columns()
    weight = rows.weight.float()
    usual = weight @ y / weight.sum()
    prior = _PRIOR_ROWS / (usual.minimum(1 - usual) if rows.kind == "classes" else torch.full_like(usual, 0.2))
    is_plain = torch.ones(inputs, dtype=torch.bool)
    codes = [torch.zeros(inputs, 0)]
    effective_rows = float(weight.sum() * _PRIOR_ROWS / prior.max())
    for levels in rows.categories if rows.x.numel() > _VALUES_FOR_CODES else ():
        if not _MOST_FLAGS * rows.outputs < levels.stop - levels.start <= effective_rows / _ROWS_FOR_A_CODE:
            continue
        flags = rows.x[:, levels].T * weight
        encodings = flags @ (y - usual) / (flags.sum(1, keepdim=True) + prior)
        above = (encodings[:, None] >= encodings) & (encodings > 0)
        below = (encodings[:, None] <= encodings) & (encodings < 0)
        codes.append(torch.zeros(inputs, rows.outputs))
        codes[-1][levels] = (above.sum(1) - below.sum(1)).float()
        is_plain[levels] = False
    flags = (~is_plain).nonzero()[:, 0]
    return {"plain": is_plain.nonzero()[:, 0], "flags": flags, "codes": torch.cat(codes, 1)[flags]}


def coded(coding: Fitted, x: Tensor) -> Tensor:
    """The inputs that the trees read."""
    if not len(coding["flags"]):
        return x
    return torch.cat([x[:, coding["plain"]], x[:, coding["flags"]] @ coding["codes"]], 1)


def _least_leaf(rows: Examples) -> int:
    return int(np.clip(len(rows.y) // 20, 1, 20))


def _most_predictive(rows: Examples, most: int) -> Tensor:
    """The numbers of at most so many inputs, by how much of y's variance a few bins of each explain."""
    inputs = rows.x.shape[1]
    # No leaf could hold the few rows of a rare level.
    can_split = (rows.x != rows.x.median(0).values).sum(0) >= _least_leaf(rows)
    can_split[0] |= ~can_split.any()
    if can_split.sum() <= most:
        return can_split.nonzero()[:, 0]
    y = rows.as_columns().double()
    share = rows.weight / rows.weight.sum()
    deviations = y - share @ y
    residuals = share[:, None] * deviations / (share @ deviations.square()).sqrt().clamp(min=1e-12)
    explained = torch.zeros(inputs)
    for number, column in enumerate(rows.x.T.contiguous()):
        bins = torch.bucketize(column, column_edges(column[:: 1 + len(column) // 2048], _SCREENING_BINS))
        sums = residuals.new_zeros(_SCREENING_BINS, y.shape[1]).index_add_(0, bins, residuals)
        explained[number] = (sums.square().sum(1) / bins.bincount(share, _SCREENING_BINS)).nansum()
    return explained.masked_fill(~can_split, -1).topk(most).indices.sort().values


def _tree(nodes: np.ndarray, used: Tensor, edges: list[list[float]]) -> Tree:
    """One of the library's trees on bin numbers, as one on the inputs."""
    splits = zip(nodes["is_leaf"].tolist(), nodes["feature_idx"].tolist(), nodes["num_threshold"].tolist(), strict=True)
    thresholds = [0.0 if is_leaf else edges[number][int(last_bin)] for is_leaf, number, last_bin in splits]
    inputs = used.numpy()[nodes["feature_idx"]]
    return Tree(inputs, np.array(thresholds), nodes["left"], nodes["right"], nodes["is_leaf"], nodes["value"])


def _raw_scores(model: Any, rows: Examples, bins: np.ndarray) -> Tensor:
    found = torch.from_numpy(model.decision_function(bins) if rows.kind == "classes" else model.predict(bins))
    return (found.log() if rows.kind == "size" else found).view(len(bins), -1)
