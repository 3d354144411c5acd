"""Inference statistics for weighted batch norm."""

import math
from collections.abc import Collection, Sequence

import torch
from torch import Tensor, nn

from lit_cs import distributed
from lit_cs.errors import require
from lit_cs.nn.conversion import sample_weights, weighted_layers
from lit_cs.stats import check_weights, heavy_row_sample

MAX_ROWS = 16_384
MAX_INPUT_VALUES = 2**25


def row_limit(input_shape: Sequence[int]) -> int:
    """How many rows of this shape one recalibration pass takes."""
    return max(2, min(MAX_ROWS, MAX_INPUT_VALUES // math.prod(input_shape)))


@torch.no_grad()
def recalibrate(
    network: nn.Module, x: Tensor, weight: Tensor, *, max_rows: int | None = None, frozen: Collection[nn.Module] = ()
) -> None:
    """Set the weighted layers' running statistics to those of the whole training set.

    Running averages fail under imbalance, because most batches hold no rare row. This makes one pass with dropout
    off, and leaves every module in the mode it had. In a process group, all processes call it, each with its own rows.

    Args:
        network: A network with weighted batch norm. Plain batch norm is left as it is.
        x: The training inputs, without augmentation.
        weight: Their weights, or (rows, members) of them, which are never sampled.
        max_rows: Past this size, a seeded sample that keeps the heavy rows stands in for the set.
            The default is 16,384 rows or 2^25 input values, whichever is less.
        frozen: Layers to leave as they are.
    """
    layers = [layer for layer in weighted_layers(network) if layer.running_mean is not None and layer not in frozen]
    if not layers:
        return
    check_weights(weight if weight.dim() != 2 else weight.amin(1), len(x))
    require(distributed.world_size() > 1 or weight.any(), "cannot recalibrate on rows whose weights are all zero")
    limit = max_rows or row_limit(x.shape[1:])
    if len(x) > limit and weight.dim() == 1:
        rows, sampled_weight = heavy_row_sample(weight, limit)
        x, weight = x[rows], sampled_weight.float()
    modes = {module: module.training for module in network.modules()}
    saved = {layer: (layer.momentum, layer.get_buffer("num_batches_tracked").clone()) for layer in layers}
    device = layers[0].get_buffer("running_mean").device
    try:
        network.eval()
        for layer in layers:
            layer.reset_running_stats()
            # A cumulative average: the batch's own statistics, or their mean if a layer is used twice.
            layer.train().momentum = None
        with sample_weights(network, weight.to(device)):
            network(x.to(device))
    finally:
        for module, training in modes.items():
            module.training = training
        for layer, (momentum, count) in saved.items():
            layer.momentum = momentum
            layer.get_buffer("num_batches_tracked").copy_(count)
