"""Boosted trees as ONNX's own operator, which follows one path through each tree and needs no memory for the others."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from onnxscript import ir
from torch import Tensor

from lit_cs._util.setting import setting
from lit_cs.exporting.operators import ML_DOMAIN, ML_VERSION
from lit_cs.learners import Boosting
from lit_cs.learners.tree_inputs import coded
from lit_cs.learners.trees import thresholds_of
from lit_cs.model.learner import Fitted
from lit_cs.tables.blend.model import Blend

_OPERATOR = "TreeEnsembleRegressor"  # far more runtimes have it than its successor, TreeEnsemble
_TENSORS = ("used", "edges", "inputs", "bins", "first_leaves", "jumps", "values")


class _SingleNode(Boosting):
    """No tensor can be read while torch traces. So the node takes the trees as inputs, until `fill_in` reads them."""

    averaged = Boosting.averaged  # the blend ignores an inherited one, which may not suit a subclass

    def scores(self, fitted: Fitted, x: Tensor) -> Tensor:
        summed = torch.onnx.ops.symbolic(
            f"{ML_DOMAIN}::{_OPERATOR}",
            [coded(fitted, x), *(fitted[name] for name in _TENSORS)],
            dtype=x.dtype,
            shape=[x.shape[0], fitted["values"].shape[1]],
            version=ML_VERSION,
        )
        return summed + fitted["bias"]


@contextmanager
def as_single_nodes(blends: Sequence[Blend]) -> Iterator[None]:
    """A subclass of Boosting may score in its own way, so it is traced like any other learner."""
    with ExitStack() as stack:
        for blend in blends:
            learners = {name: _SingleNode() if type(one) is Boosting else one for name, one in blend.learners.items()}
            stack.enter_context(setting(blend, "learners", learners))
        yield


def fill_in(model: ir.Model) -> None:
    for node in model.graph:
        if node.op_type == _OPERATOR:
            constants: list[Any] = [ir.convenience.get_const_tensor(value) for value in node.inputs[1:] if value]
            trees = {name: torch.tensor(one.numpy()) for name, one in zip(_TENSORS, constants, strict=True)}
            for attribute in ir.convenience.convert_attributes(_attributes(trees)):
                node.attributes.add(attribute)
            node.resize_inputs(1)
    ir.passes.common.RemoveUnusedNodesPass()(model)


def _attributes(trees: Fitted) -> dict[str, Any]:
    outputs = trees["values"].shape[1]
    of_splits = [trees["used"][trees["inputs"].long()], thresholds_of(trees), trees["jumps"]]
    lists: dict[str, list[Any]] = defaultdict(list)
    for tree, values in enumerate(trees["values"].flatten(0, 1).tolist()):
        splits = [split for split in zip(*(one[:, tree].tolist() for one in of_splits), strict=True) if split[2]]
        for node in _nodes(splits, values[: len(splits) + 1], first_node=0):
            entries = {f"nodes_{name}": value for name, value in node.items()} | {"nodes_treeids": tree}
            if node["modes"] == "LEAF":
                entries["target_treeids"] = tree
                entries["target_nodeids"] = node["nodeids"]
                entries["target_ids"] = tree % outputs
                entries["target_weights"] = node["values"]
            for name, value in entries.items():
                lists[name].append(value)
    return {"n_targets": outputs, **lists}


def _nodes(splits: list[tuple[int, float, int]], leaves: list[float], first_node: int) -> Iterator[dict[str, Any]]:
    """A subtree's nodes, parents first. One of n leaves has n - 1 splits, and so 2n - 1 nodes."""
    node = {"nodeids": first_node, "featureids": 0, "truenodeids": 0, "falsenodeids": 0}
    if not splits:
        yield node | {"modes": "LEAF", "values": leaves[0]}
        return
    place, threshold, on_the_left = splits[0]
    left = first_node + 1
    right = first_node + 2 * on_the_left
    yield node | {
        "modes": "BRANCH_LEQ",
        "featureids": place,
        "values": threshold,
        "truenodeids": left,
        "falsenodeids": right,
    }
    yield from _nodes(splits[1:on_the_left], leaves[:on_the_left], left)
    yield from _nodes(splits[on_the_left:], leaves[on_the_left:], right)
