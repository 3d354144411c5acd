"""Checking a model, and setting it up, before its first step."""

from contextlib import ExitStack
from operator import itemgetter
from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import StochasticWeightAveraging, WeightAveraging
from torch import Tensor, nn

from lit_cs._util import distributed
from lit_cs._util.nested import map_parts
from lit_cs._util.per_device import moved
from lit_cs.callbacks.host import Host
from lit_cs.callbacks.workarounds import callbacks_of
from lit_cs.data import WeightedDataModule
from lit_cs.data.items import TOKEN_ADVICE
from lit_cs.errors import UserError, require
from lit_cs.model import TrainedModel
from lit_cs.nn.conversion import weighted_layers
from lit_cs.nn.copies import Copies, copies_of
from lit_cs.nn.recalibration import evaluating

_STARTING_ROWS = 1024
_STARTING_VALUES = 2**21


class OnModelsDevice:
    """Raw inputs, of which only the rows that are asked for go to the device."""

    def __init__(self, x: Any, model: TrainedModel) -> None:
        self.x = x
        self.model = model

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: Tensor) -> Any:
        return self.model.moved(self.x[rows])


@torch.no_grad()
def start(model: TrainedModel, data: WeightedDataModule) -> None:
    """Call what the network offers of `load_pretrained()` and `start_from(x, targets, weight)`."""
    for buffer in model.network.buffers():  # which may be random, and which DDP may have been told to leave alone
        distributed.copy_from_first(buffer)
    if model.description.origin:  # init_from has given it its weights
        return
    networks: list[Any] = copies_of(model.network)
    if callable(getattr(networks[0], "load_pretrained", None)):
        for network in networks:
            network.load_pretrained()
    if not callable(getattr(networks[0], "start_from", None)):
        return
    example = data.sample(2).x
    rows = data.sample(
        max(_STARTING_ROWS, _STARTING_VALUES // example[0].numel() if isinstance(example, Tensor) else 0)
    )
    x = model.standardized(model.moved(rows.x[torch.arange(len(rows.y))]))
    device = model.standardizer.mean.device
    targets = moved(model.target.as_vectors(rows.y, model.names), device)
    if targets.is_floating_point():  # an unknown label says nothing
        targets = torch.where(targets.isnan(), targets.nanmean(0).nan_to_num(0.0), targets)
    weight = (data.cross_fit.weights(rows.weight, rows.index) if data.cross_fit else rows.weight).to(device)
    if isinstance(model.network, Copies):
        # A copy does not even see its own fold's rows, as it may ignore their weights.
        for network, own_weight in zip(networks, weight.T, strict=True):
            own = own_weight > 0
            network.start_from(map_parts(itemgetter(own), x), targets[own], own_weight[own])
    else:
        networks[0].start_from(x, targets, weight)
    for tensor in (*model.network.parameters(), *model.network.buffers()):  # DDP assumes that all start alike
        distributed.copy_from_first(tensor)


def check_integer_inputs(host: Host, model: TrainedModel, data: WeightedDataModule) -> None:
    """Integers in one tensor become floats. That suits counts, and would change ids."""
    if model.description.inputs != "integers":
        return
    is_scaled = bool(model.standardizer.mean.any() or (model.standardizer.scale != 1).any())
    is_rounded = host.module.trainer.precision in ("bf16-true", "16-true")
    advice = f"x holds integers. {TOKEN_ADVICE}. If they are amounts, give them as floats"
    require(is_scaled or not is_rounded, advice)
    try:
        looked_up = _looked_up_for_each_row(host, model, data)
    except (RuntimeError, IndexError) as error:
        raise UserError(f"x holds integers, and the network failed on them ({error}). {TOKEN_ADVICE}") from error
    # Positions are the same for every row. What differs came from x.
    require(not (is_scaled and any(ids != looked_up[0] for ids in looked_up)), advice)


@torch.no_grad()
def _looked_up_for_each_row(host: Host, model: TrainedModel, data: WeightedDataModule) -> list[list[Any]]:
    """What the network's embeddings are asked for, on a few rows."""
    found: list[list[Any]] = []
    rows = data.sample(8)
    with ExitStack() as stack:
        stack.enter_context(evaluating(host.scorer))
        stack.enter_context(host.module.trainer.precision_plugin.forward_context())
        for module in host.scorer.modules():
            if isinstance(module, nn.Embedding | nn.EmbeddingBag):
                stack.enter_context(module.register_forward_pre_hook(lambda _, ids: found[-1].append(ids[0].tolist())))
        for row in torch.arange(len(rows.y)):
            found.append([])
            host.scorer(model.moved(rows.x[row.repeat(2)]))
    return found


@torch.no_grad()
def check_training_size(host: Host, model: TrainedModel, data: WeightedDataModule) -> None:
    """A network may be asked to train on smaller or larger images than it scores."""
    size = getattr(data.splits.train.x, "training_size", None)
    shape = model.description.input_shape
    if size is None or list(size) == shape[1:]:
        return
    try:
        with evaluating(host.scorer), host.module.trainer.precision_plugin.forward_context():
            host.scorer(model.moved(torch.zeros(2, shape[0], *size)))
    except (RuntimeError, AssertionError) as error:
        raise UserError(
            f"the augmentation gives images of {size[0]} by {size[1]}, and the network takes only the {shape[1]} by "
            f"{shape[2]} of --data.image_size: make the two equal ({error})"
        ) from error


def check_averaging(trainer: Trainer, model: TrainedModel) -> None:
    callbacks = callbacks_of(trainer)
    averages = any(isinstance(callback, StochasticWeightAveraging | WeightAveraging) for callback in callbacks)
    require(
        not (averages and weighted_layers(model)),
        "weight averaging would leave weighted batch norm with another model's statistics: in place of the callback, "
        "give --model.averaging 0.99, or CostSensitive(averaging=0.99)",
    )
