"""Gradient-boosted trees, by scikit-learn's histogram boosting."""

from collections.abc import Mapping, Sequence
from copy import copy
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_cs._util.stats import smoothed_log_odds
from lit_cs.errors import require
from lit_cs.learners.growing import Forest, Settings, grown
from lit_cs.learners.tree_inputs import Binning, coded, level_codes
from lit_cs.learners.trees import NO_TREE, as_tensors, joined, summed_leaves
from lit_cs.model.learner import Examples, Fitted, Learner

_LEAST_ROUNDS = 15
_LEAST_INPUTS = 32
_INPUTS_TIMES_OUTPUTS = 200
_VALUES_FOR_ALL_TREES = 400_000
_MOST_FEWER = 2.5
_HIGHEST_RATE = 0.3
_SMALL_LEAVES = 15
_LARGE = {"leaves": 96, "least_leaf": 3, "input_share": 1.0, "l2_penalty": 0.01}
"""For rare rows in many small pockets, which only the right inputs and bold steps cut out."""
_ROWS_TO_TELL = 1000
_RARE_ROWS_TO_TELL = 150
_CLEARLY = 2.0
"""In standard errors."""
_FEW_ROWS = 5000
_LEAVES_FOR_FEW_ROWS = 8
_LEAST_WITH_A_LABEL = 5


class Boosting(Learner):
    """Trees that stop early on held-out rows. Of very many inputs, it uses those that say most one at a time.

    Args:
        trees: The most that each fold gets. Classes and labels share them, and a large table gets fewer, at a higher
            rate.
        rate: The learning rate.
        leaves: The most that a tree has. By default 15, and trees of 96 join or replace those where the out-of-fold
            rows clearly want them. Labels get 15, or 8 in a small table.
        input_share: The share of the inputs that each split may choose from.
    """

    keeps_directions = True
    stops_early = True
    takes_labels = True
    title = "boosted trees"
    _changes: Mapping[str, Any] = {}

    def __init__(
        self, *, trees: int = 500, rate: float = 0.05, leaves: int | None = None, input_share: float = 0.4
    ) -> None:
        require(
            trees > 0 and rate > 0 and (leaves is None or 2 <= leaves <= 255) and 0 < input_share <= 1,
            "Boosting needs trees, a positive rate, 2 to 255 leaves, and an input_share above 0 and at most 1",
        )
        self.trees = trees
        self.rate = rate
        self.leaves = leaves
        self.input_share = float(input_share)  # scikit-learn would take a whole number for a count

    def refusal(self, rows: Examples) -> str | None:
        if rows.outputs > 1 and self.trees < _LEAST_ROUNDS * rows.outputs:
            return f"{self.trees:,} trees are too few for {rows.outputs} {rows.kind}"
        return None

    def fit(self, train: Examples, held_out: Examples) -> Fitted:
        coding = level_codes(train)
        x = coded(coding, train.x)
        directions = torch.zeros(x.shape[1], dtype=torch.long)
        directions[: len(coding["plain"])] = train.directions[coding["plain"]]
        train = train._replace(x=x, directions=directions)
        held_out = held_out._replace(x=coded(coding, held_out.x))
        grow = self._of_labels if train.kind == "labels" else self._of_one_target
        forest = grow(train, held_out, Binning(train, _least_leaf(train)))
        return coding | as_tensors(forest.rounds) | {"bias": forest.bias}

    def refined(self, fitted: Sequence[Fitted], folds: Sequence[tuple[Examples, Examples]]) -> Sequence[Fitted]:
        if self.leaves or not _can_tell([held_out for _, held_out in folds]):
            return fitted
        grower = copy(self)  # so that a subclass's own `fit` grows these trees too
        grower._changes = _LARGE
        large = []
        with_both = _Gains()
        with_large = _Gains()
        for number, (small, (train, held_out)) in enumerate(zip(fitted, folds, strict=True)):
            large.append(grower.fit(train, held_out))
            of_small, of_large = (self.scores(one, held_out.x) for one in (small, large[-1]))
            with_both.add(held_out, of_small, (of_small + of_large) / 2)
            with_large.add(held_out, of_small, of_large)
            # Most tables show in the first fold that large trees are not worth their time.
            if with_both.standard_errors < _CLEARLY * (number / (len(folds) - 1) if len(folds) > 1 else 1):
                return fitted
        # At an equal loss, large trees rank the rows of pockets better than the mean of both sizes does.
        return large if with_large.standard_errors > 0 else list(map(_mean_of, fitted, large))

    def _of_one_target(self, train: Examples, held_out: Examples, binning: Binning) -> Forest:
        used = binning.most_predictive(_most_inputs(train))
        settings = self._settings(train, len(used))._replace(**self._changes)
        return grown(train, held_out, binning, used, settings)

    def _of_labels(self, train: Examples, held_out: Examples, binning: Binning) -> Forest:
        forests = []
        for label in range(train.outputs):
            rows = train.of_label(label)
            if rows.y.bincount(minlength=2).min() < _LEAST_WITH_A_LABEL:
                forests.append(Forest([[NO_TREE]], smoothed_log_odds(rows.y[:, None], rows.weight).float()))
                continue
            used = binning.most_predictive(_most_inputs(train), label)
            settings = self._settings(train, len(used))._replace(least_leaf=_least_leaf(rows))
            forests.append(grown(rows, held_out.of_label(label), binning, used, settings))
        by_label = ([tree for (tree,) in forest.rounds] for forest in forests)
        rounds = [list(trees) for trees in zip_longest(*by_label, fillvalue=NO_TREE)]
        return Forest(rounds, torch.cat([forest.bias for forest in forests]))

    def _settings(self, rows: Examples, inputs: int) -> Settings:
        # A large table gets fewer trees, so that the time grows more slowly than the table.
        of_size = float(np.clip(len(rows.y) * inputs / _VALUES_FOR_ALL_TREES, 1, _MOST_FEWER))
        fewer = rows.outputs * of_size
        leaves = _SMALL_LEAVES
        if rows.kind == "labels":  # each has a run of its own, whose time goes more by its leaves than by its rows
            fewer = max(rows.outputs, of_size)
            leaves = _LEAVES_FOR_FEW_ROWS if len(rows.y) < _FEW_ROWS else leaves
        rate = min(self.rate * fewer**0.7, max(self.rate, _HIGHEST_RATE))
        rounds = max(1, round(self.trees / fewer))
        return Settings(rounds, rate, self.leaves or leaves, _least_leaf(rows), self.input_share)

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


def _most_inputs(rows: Examples) -> int:
    return max(_LEAST_INPUTS, _INPUTS_TIMES_OUTPUTS // rows.outputs)


def _least_leaf(rows: Examples) -> int:
    return int(np.clip(len(rows.y) // 20, 1, 20))


def _can_tell(held_out: list[Examples]) -> bool:
    """Whether these rows are enough to choose the trees' size by."""
    y = torch.cat([rows.y for rows in held_out])
    if held_out[0].kind == "labels" or len(y) < _ROWS_TO_TELL or not all(len(rows.y) for rows in held_out):
        return False
    return held_out[0].kind != "classes" or bool(len(y) - y.bincount().max() >= _RARE_ROWS_TO_TELL)


def _mean_of(small: Fitted, large: Fitted) -> Fitted:
    """Of two models of one fold, which read the same inputs."""
    trees = joined([one | {"values": one["values"] / 2} for one in (small, large)])
    return small | trees | {"bias": (small["bias"] + large["bias"]) / 2}


class _Gains:
    """By how much new scores lower the held-out rows' losses."""

    def __init__(self) -> None:
        self._gains: list[Tensor] = []

    def add(self, rows: Examples, old: Tensor, new: Tensor) -> None:
        self._gains.append((rows.losses(old) - rows.losses(new)).double() * rows.weight)

    @property
    def standard_errors(self) -> float:
        gains = torch.cat(self._gains)
        return float((gains.sum() / (gains - gains.mean()).norm()).nan_to_num(-torch.inf))
