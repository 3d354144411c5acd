"""Giving any network weighted batch norm, and giving those layers their weights."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from lit_cs.errors import require
from lit_cs.nn.batch_norm import WeightedBatchNorm, WeightedBatchNorm1d, WeightedBatchNorm2d, WeightedBatchNorm3d
from lit_cs.nn.copies import Copies
from lit_cs.nn.positions import PositionWeights

_COUNTERPARTS: dict[type[nn.Module], type[WeightedBatchNorm]] = {
    nn.BatchNorm1d: WeightedBatchNorm1d,
    nn.BatchNorm2d: WeightedBatchNorm2d,
    nn.BatchNorm3d: WeightedBatchNorm3d,
    nn.SyncBatchNorm: WeightedBatchNorm,
}


class _WithActivation(WeightedBatchNorm2d):
    """For timm's BatchNormAct2d."""

    drop: nn.Module
    act: nn.Module

    def forward(self, x: Tensor, weight: Tensor | None = None) -> Tensor:
        return self.act(self.drop(super().forward(x, weight)))


def convert_batchnorm(network: nn.Module, *, unbiased: bool = True) -> nn.Module:
    """Replace every batch norm layer of `network`, in place, by a weighted one with the same parameters and buffers.

    >>> convert_batchnorm(nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8)))[1].__class__.__name__
    'WeightedBatchNorm2d'
    """
    converted = {layer: _weighted(layer, unbiased) for layer in network.modules() if isinstance(layer, _BatchNorm)}
    for name, layer in list(network.named_modules(remove_duplicate=False)):
        if name and layer in converted:
            network.set_submodule(name, converted[layer])
    return converted.get(network, network)  # type: ignore[call-overload]


def _weighted(layer: _BatchNorm, unbiased: bool) -> WeightedBatchNorm:
    # A subclass with its own forward, such as one with a fused activation, would silently lose it.
    fused = type(layer).__module__.startswith("timm.") and hasattr(layer, "act")
    kinds = [kind for kind in _COUNTERPARTS if isinstance(layer, kind) and type(layer).forward is kind.forward]
    require(
        kinds or fused, f"cannot convert {type(layer).__name__} to weighted batch norm: use nn.BatchNorm1d, 2d or 3d"
    )
    weighted = (_WithActivation if fused else _COUNTERPARTS[kinds[0]])(
        layer.num_features, layer.eps, layer.momentum, layer.affine, layer.track_running_stats, unbiased=unbiased
    )
    for name in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked", *["drop", "act"] * fused):
        setattr(weighted, name, getattr(layer, name))
    return weighted.train(layer.training)


def weighted_layers(network: nn.Module) -> list[WeightedBatchNorm]:
    return [layer for layer in network.modules() if isinstance(layer, WeightedBatchNorm)]


@contextmanager
def sample_weights(network: nn.Module, weight: Tensor, *, positions: Tensor | None = None) -> Iterator[None]:
    """Give each row's weight to every weighted layer of `network`.

    Keep the backward pass inside the block: activation checkpointing runs the layers again there.
    With (rows, members) weights, each member has its own: a share of a layer's channels, or one of `Copies`.

    `positions` holds (rows, *positions) weights, such as a 0/1 mask of padded sequences, which multiply the rows'.
    A layer of another resolution takes their mean over each of its cells.
    """
    before = {layer: (layer.bound_weight, layer.bound_positions) for layer in weighted_layers(network)}
    position_weights = None if positions is None else PositionWeights(positions)
    for layer in before:
        layer.bound_weight = weight
        layer.bound_positions = position_weights
    for copies in (module for module in network.modules() if isinstance(module, Copies)) if weight.dim() == 2 else ():
        for member, own in zip(copies, weight.T.contiguous(), strict=True):
            for layer in weighted_layers(member):
                layer.bound_weight = own
    try:
        yield
    finally:
        for layer, outer in before.items():
            layer.bound_weight, layer.bound_positions = outer


@contextmanager
def joined_views(network: nn.Module, count: int) -> Iterator[None]:
    """Inside the block, the network takes `count` views of the batch as `torch.cat(views)`, each with its weights."""
    before = {layer: layer.bound_weight for layer in weighted_layers(network) if layer.bound_weight is not None}
    require(all(layer.bound_positions is None for layer in before), "with masks, pass each view in a call of its own")
    for layer, weight in before.items():
        layer.bound_weight = weight if weight.shape == (1,) else torch.cat([weight] * count)
    try:
        yield
    finally:
        for layer, weight in before.items():
            layer.bound_weight = weight
