"""Decision trees as tensors, so that a checkpoint holds no pickle and an export needs no library.

A tree's leaves are numbered from the left, and its splits are listed parents first. A row starts at leaf 0. A split
is on its path just if the row is then at the split's first leaf, and going right jumps over the leaves on the left.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from lit_cs.model.learner import Fitted

_MOST_EDGES = 255
_NO_EDGE = torch.finfo(torch.float32).max
_OF_SPLITS = ("inputs", "bins", "first_leaves", "jumps")
"""These are (splits, trees)."""
_ROWS_ON_A_GPU = 2**14
_CELLS_AT_ONCE = 2**18
"""Trees times rows. So many stay in the processor's cache."""


class Tree(NamedTuple):
    """Arrays over a tree's nodes, of which the first is the root. A row goes right if its input exceeds `threshold`."""

    input: np.ndarray
    threshold: np.ndarray
    left: np.ndarray
    right: np.ndarray
    is_leaf: np.ndarray
    value: np.ndarray


NO_TREE = Tree(*np.zeros((4, 1), int), is_leaf=np.ones(1, bool), value=np.zeros(1))  # type: ignore[misc]
"""It adds 0."""


def as_tensors(rounds: Sequence[Sequence[Tree]]) -> Fitted:
    """The trees as a dict of tensors.

    Each round has one tree for each output, of at most 255 leaves. An input has at most 255 thresholds.
    """
    trees = [tree for of_outputs in rounds for tree in of_outputs]
    leaves = max(2, *(int(tree.is_leaf.sum()) for tree in trees))
    splits = np.zeros((4, leaves - 1, len(trees)), np.float32)
    values = np.zeros((len(trees), leaves), np.float32)
    for number, tree in enumerate(trees):
        own_splits, own_values = _listed(tree, node=0, first_leaf=0)
        splits[:, : len(own_splits), number] = np.reshape(own_splits, (-1, 4)).T
        values[number, : len(own_values)] = own_values
    inputs, thresholds, first_leaves, jumps = torch.from_numpy(splits)
    # Comparing bytes is several times faster than comparing floats, so a threshold is stored as its input's bin.
    used, places = inputs.long().unique(return_inverse=True)
    edges = torch.full((len(used), _MOST_EDGES), _NO_EDGE)
    bins = torch.zeros_like(places)
    for place in range(len(used)):
        own = (places == place) & (jumps > 0)
        distinct, bins[own] = thresholds[own].unique(return_inverse=True)
        edges[place, : len(distinct)] = distinct
    return {
        "used": used,
        "edges": edges[:, : int(bins.max()) + 1].clone(),
        "inputs": places.short(),
        "bins": bins.byte(),
        "first_leaves": first_leaves.byte(),
        "jumps": jumps.byte(),
        "values": torch.from_numpy(values).view(len(rounds), -1, leaves),
    }


def _listed(tree: Tree, node: int, first_leaf: int) -> tuple[list[tuple[float, ...]], list[float]]:
    """A subtree's splits and its leaves' values."""
    if tree.is_leaf[node]:
        return [], [tree.value[node]]
    left_splits, left_values = _listed(tree, tree.left[node], first_leaf)
    right_splits, right_values = _listed(tree, tree.right[node], first_leaf + len(left_values))
    split = (tree.input[node], tree.threshold[node], first_leaf, len(left_values))
    return [split, *left_splits, *right_splits], left_values + right_values


def joined(forests: Sequence[Fitted]) -> Fitted:
    """One forest with the trees of all. A tree that is padded gets splits that jump over nothing."""
    leaves = max(forest["values"].shape[2] for forest in forests)
    edges = max(forest["edges"].shape[1] for forest in forests)
    parts: dict[str, list[Tensor]] = defaultdict(list)
    inputs_before = 0
    for forest in forests:
        more_leaves = leaves - forest["values"].shape[2]
        splits = forest | {"inputs": forest["inputs"].long() + inputs_before}
        for name in _OF_SPLITS:
            parts[name].append(pad(splits[name], (0, 0, 0, more_leaves)))
        parts["values"].append(pad(forest["values"], (0, more_leaves)))
        parts["edges"].append(pad(forest["edges"], (0, edges - forest["edges"].shape[1]), value=_NO_EDGE))
        parts["used"].append(forest["used"])
        inputs_before += len(forest["used"])
    return {name: torch.cat(tensors, 1 if name in _OF_SPLITS else 0) for name, tensors in parts.items()}


def summed_leaves(trees: Fitted, x: Tensor) -> Tensor:
    """The (rows, outputs) sums of the leaves that each row reaches."""
    by_input = x.T[trees["used"]]
    if torch.compiler.is_exporting():  # ONNX has no binary search
        return _summed(trees, _leaves(trees, by_input, thresholds_of(trees), splits_at_once=1))
    binned = torch.searchsorted(trees["edges"], by_input.contiguous()).byte()
    rows = max(64, _CELLS_AT_ONCE // trees["bins"].shape[1]) if x.device.type == "cpu" else _ROWS_ON_A_GPU
    splits_at_once = max(1, rows // max(1, len(x)))
    leaves = (_leaves(trees, part.contiguous(), trees["bins"], splits_at_once) for part in binned.split(rows, 1))
    return torch.cat([_summed(trees, leaf) for leaf in leaves])


def thresholds_of(trees: Fitted) -> Tensor:
    """The (splits, trees) thresholds."""
    return trees["edges"][trees["inputs"].long(), trees["bins"].long()]


def _leaves(trees: Fitted, by_input: Tensor, thresholds: Tensor, splits_at_once: int) -> Tensor:
    """The (trees, rows) leaf numbers. A comparison in place keeps its bytes, which is far faster than giving bool."""
    columns = [values[:, :, None].to(by_input) for values in (thresholds, trees["first_leaves"], trees["jumps"])]
    groups = zip(*(values.split(splits_at_once) for values in (trees["inputs"].long(), *columns)), strict=True)
    leaf = by_input.new_zeros(thresholds.shape[1], by_input.shape[1])
    for inputs, threshold, first_leaves, jumps in groups:
        values = by_input.index_select(0, inputs.flatten()).unflatten(0, inputs.shape)
        for first_leaf, jump in zip(first_leaves, values.gt_(threshold).mul_(jumps), strict=True):
            leaf += leaf.clone().eq_(first_leaf).mul_(jump)
    return leaf


def _summed(trees: Fitted, leaf: Tensor) -> Tensor:
    values = trees["values"]
    found = values.flatten(0, 1).gather(1, leaf.long())
    return found.unflatten(0, values.shape[:2]).sum(0).T


def column_edges(column: Tensor, most: int) -> Tensor:
    """Fewer than `most` thresholds that lie between the column's values, and cut it into about equal parts."""
    values, counts = column.unique(return_counts=True)
    below = torch.arange(len(values) - 1)
    if len(values) > most:
        quantiles = torch.linspace(0, len(column), most + 1)[1:-1]
        below = torch.searchsorted(counts.cumsum(0), quantiles).clamp(max=len(values) - 2).unique()
    middle = values[below] / 2 + values[below + 1] / 2
    return middle.where(middle < values[below + 1], values[below])
