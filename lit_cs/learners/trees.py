"""Decision trees as tensors, so that a checkpoint holds no pickle and an export needs no library.

A tree's leaves are numbered from the left, and its splits are listed parents first. A row starts at leaf 0. A split
is on its path just if the row is then at the split's first leaf, and going right jumps over the leaves on the left.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_cs.learners.base import Fitted

_MOST_EDGES = 255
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


def as_tensors(rounds: Sequence[Sequence[Tree]]) -> Fitted:
    """Each round has one tree for each output, of at most 255 leaves. An input has at most 255 thresholds."""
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
    edges = torch.full((len(used), _MOST_EDGES), torch.finfo(torch.float32).max)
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


def summed_leaves(trees: Fitted, x: Tensor) -> Tensor:
    """(rows, outputs)."""
    by_input = x.T[trees["used"]]
    if torch.compiler.is_exporting():
        return _summed(trees, _leaves_in_an_export(trees, by_input))
    binned = torch.searchsorted(trees["edges"], by_input.contiguous()).byte()
    rows = max(64, _CELLS_AT_ONCE // trees["bins"].shape[1]) if x.device.type == "cpu" else _ROWS_ON_A_GPU
    return torch.cat([_summed(trees, _leaves(trees, part.contiguous())) for part in binned.split(rows, 1)])


def _splits(trees: Fitted) -> zip:
    columns = [trees[name][:, :, None] for name in ("bins", "first_leaves", "jumps")]
    return zip(trees["inputs"].long(), *columns, strict=True)


def _leaves(trees: Fitted, binned: Tensor) -> Tensor:
    """(trees, rows). In place, a comparison keeps its bytes, which is far faster than giving bool."""
    leaf = binned.new_zeros(trees["bins"].shape[1], binned.shape[1])
    for inputs, last_bin, first_leaf, jump in _splits(trees):
        goes_right = binned.index_select(0, inputs).gt_(last_bin)
        leaf += leaf.clone().eq_(first_leaf).mul_(goes_right).mul_(jump)
    return leaf


def _leaves_in_an_export(trees: Fitted, by_input: Tensor) -> Tensor:
    """The same in a few large operations. Going right rules out a split's left leaves; the first other one holds."""
    inputs = trees["inputs"].long().T
    thresholds = trees["edges"][inputs, trees["bins"].long().T]
    goes_right = (by_input[inputs] > thresholds[:, :, None]).to(by_input.dtype)
    leaves = torch.arange(trees["values"].shape[2], device=inputs.device)[:, None]
    place = leaves - trees["first_leaves"].long().T[:, None]
    on_the_left = (place >= 0) & (place < trees["jumps"].long().T[:, None])
    return (on_the_left.to(by_input.dtype) * len(leaves) @ goes_right + leaves).amin(1)


def _summed(trees: Fitted, leaf: Tensor) -> Tensor:
    values = trees["values"]
    found = values.flatten(0, 1).gather(1, leaf.long())
    return found.unflatten(0, values.shape[:2]).sum(0).T
