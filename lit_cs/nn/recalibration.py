"""Inference statistics for weighted batch norm."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from lit_cs._util import distributed
from lit_cs._util.stats import check_weights, heavy_row_sample, variance_correction
from lit_cs.errors import require
from lit_cs.nn.batch_norm import WeightedBatchNorm
from lit_cs.nn.conversion import sample_weights, weighted_layers
from lit_cs.nn.copies import Copies

MAX_ROWS = 16_384
MAX_INPUT_VALUES = 2**25
# With no gradients to keep, this many batches take about the memory of a few training steps.
_BATCHES_AT_ONCE = 8
# An exact result takes one pass for each layer.
_MOST_EXACT_LAYERS = 4

Run = Callable[[Tensor, Tensor], None]
"""Passes the rows of these numbers through the network, under these weights."""


def row_limit(input_shape: Sequence[int]) -> int:
    """How many rows of this shape one recalibration pass takes."""
    return max(2, min(MAX_ROWS, MAX_INPUT_VALUES // math.prod(input_shape)))


@torch.no_grad()
def recalibrate(
    network: nn.Module,
    x: Any,
    weight: Tensor,
    *,
    max_rows: int | None = None,
    frozen: Collection[nn.Module] = (),
    batch_size: int | None = None,
    positions: Tensor | None = None,
) -> None:
    """Set the weighted layers' running statistics to those of the whole training set.

    Running averages fail under imbalance, because most batches hold no rare row. This passes the rows through with
    dropout off, and leaves every module in the mode it had. In a process group, all processes call it, each with its
    own rows.

    Args:
        network: A network with weighted batch norm. Plain batch norm is left as it is.
        x: The training inputs, without augmentation: a tensor, or anything whose `x[row_numbers]` the network takes.
        weight: Their weights, or (rows, members) of them, which are never sampled.
        max_rows: Past this size, a seeded sample that keeps the heavy rows stands in for a tensor's rows.
            The default is 16,384 rows or 2^25 input values, whichever is less.
        frozen: Layers to leave as they are.
        batch_size: Training's. To bound the memory, eight batches then pass at a time. By default, all rows do.
        positions: As for `sample_weights`.
    """
    layers = [layer for layer in weighted_layers(network) if layer.running_mean is not None and layer not in frozen]
    if not layers:
        return
    check_weights(weight if weight.dim() != 2 else weight.amin(1), len(x))
    require(distributed.world_size() > 1 or weight.any(), "cannot recalibrate on rows whose weights are all zero")
    weight = weight.cpu()
    if isinstance(x, Tensor) and weight.dim() == 1 and len(x) > (limit := max_rows or row_limit(x.shape[1:])):
        rows, sampled_weight = heavy_row_sample(weight, limit)
        x = x[rows]
        positions = None if positions is None else positions[rows]
        weight = sampled_weight.float()
    device = layers[0].get_buffer("running_mean").device

    def run(rows: Tensor, row_weight: Tensor) -> None:
        of_positions = None if positions is None else positions[rows].to(device)
        with sample_weights(network, row_weight.to(device), positions=of_positions):
            network(x[rows].to(device) if isinstance(x, Tensor) else x[rows])

    part_size = _BATCHES_AT_ONCE * (batch_size or 0)
    # All processes must make the same number of passes.
    parts = math.ceil(max(distributed.gathered(len(x))) / part_size) if part_size else 1
    copies = max((len(module) for module in network.modules() if isinstance(module, Copies)), default=1)
    depth = math.ceil(len(layers) / copies)
    with evaluating(network):
        if parts == 1:
            _average_over([(torch.arange(len(x)), weight)], layers, run)
        elif depth <= _MOST_EXACT_LAYERS and positions is None:
            for _ in range(depth):
                _set_from_inputs(layers, weight, part_size, run)
        else:
            _average_over([_sample(weight, part_size, seed) for seed in range(parts)], layers, run)


@contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    """Evaluation mode inside the block. After it, every module has the mode it had."""
    modes = {module: module.training for module in network.modules()}
    if any(modes.values()):
        network.eval()
    try:
        yield
    finally:
        for module, training in modes.items():
            if module.training != training:  # to set a module's attribute is slow
                module.training = training


def _average_over(batches: list[tuple[Tensor, Tensor]], layers: list[WeightedBatchNorm], run: Run) -> None:
    """Each batch is normalized by its own statistics, as in training, and the layers keep the mean of those."""
    saved = {layer: (layer.momentum, [buffer.clone() for buffer in _statistics(layer)]) for layer in layers}
    try:
        for layer in layers:
            layer.reset_running_stats()
            layer.train()
            layer.momentum = None  # a cumulative average
        for rows, weight in batches:
            run(rows, weight)
    finally:
        for layer, (momentum, (old_mean, old_variance, old_count)) in saved.items():
            layer.momentum = momentum
            mean, variance, count = _statistics(layer)
            # A layer that the rows did not reach, such as a second head's, keeps its running averages.
            mean.copy_(mean.where(count > 0, old_mean))
            variance.copy_(variance.where(count > 0, old_variance))
            count.copy_(old_count)


def _statistics(layer: WeightedBatchNorm) -> list[Tensor]:
    return [layer.get_buffer(name) for name in ("running_mean", "running_var", "num_batches_tracked")]


def _sample(weight: Tensor, size: int, seed: int) -> tuple[Tensor, Tensor]:
    """Rows that stand for all. Consecutive rows would not: most such parts would lack the few heavy ones."""
    importance = weight if weight.dim() == 1 else weight.amax(1)
    if not importance.any():
        return torch.arange(1), weight[:1]
    rows, scaled = heavy_row_sample(importance, size, seed)
    factor = (scaled / importance[rows]).nan_to_num(0.0).to(weight)
    return rows, weight[rows] * (factor if weight.dim() == 1 else factor[:, None])


def _set_from_inputs(layers: list[WeightedBatchNorm], weight: Tensor, part_size: int, run: Run) -> None:
    """Give each layer the statistics of what now reaches it. After the k-th call, the first k layers are exact."""
    sums = {layer: torch.zeros(4, layer.num_features, dtype=torch.float64) for layer in layers}

    def add(layer: Any, inputs: tuple[Tensor, ...]) -> None:
        sums[layer] += _weighted_sums(inputs[0], inputs[1] if inputs[1:] else layer.bound_weight)

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(add))
        for rows in torch.arange(len(weight)).split(part_size):
            run(rows, weight[rows])
    of_all_processes = zip(*distributed.gathered(list(sums.values())), strict=True)
    for layer, parts in zip(layers, of_all_processes, strict=True):
        total, squared_total, values, squares = torch.stack(parts).sum(0)
        mean = values / total
        variance = (squares / total - mean.square()).clamp(min=0) * variance_correction(squared_total / total.square())
        for buffer, found in zip(_statistics(layer), (mean, variance), strict=False):
            buffer.copy_(found.to(buffer.dtype).where(total > 0, buffer.cpu()))


def _weighted_sums(x: Tensor, weight: Tensor) -> Tensor:
    """For each channel, the sums of w, w^2, w x and w x^2, where a row's weight is spread over its positions."""
    positions = math.prod(x.shape[2:])
    if x.dim() == 2:
        mean = x.cpu().double()
        mean_square = mean.square()
    else:
        values = x.flatten(2).to(torch.promote_types(x.dtype, torch.float32))
        variance, mean = (moment.cpu().double() for moment in torch.var_mean(values, 2, correction=0))
        mean_square = variance + mean.square()
    by_member = weight.cpu().double().view(len(x), -1)
    w = by_member.repeat_interleave(x.shape[1] // by_member.shape[1], 1)
    return torch.stack([w.sum(0), w.square().sum(0) / positions, (w * mean).sum(0), (w * mean_square).sum(0)])
