"""Making a task's network, and setting it up before its first step."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from lit_cs import distributed
from lit_cs.batch import DataDescription, TrainingData
from lit_cs.errors import require
from lit_cs.model import TrainedModel
from lit_cs.nn import FrozenBackbone
from lit_cs.nn.copies import Layout, for_folds

_STARTING_VALUES = 2**21


def network_for(make: Callable[[Sequence[int], int], nn.Module], data: DataDescription) -> nn.Module:
    layout = Layout.of(data.input_shape, len(data.standardizer.get("ranked", ())), data.folds)

    def checked() -> nn.Module:
        network = make(layout, data.num_outputs)
        require(isinstance(network, nn.Module), f"model.network must make an nn.Module, but made {network!r:.60}")
        return network

    return for_folds(checked, data.folds)


def fixed_features(model: TrainedModel, *, trained: bool) -> Callable[[Tensor], Tensor] | None:
    if not isinstance(network := model.network, FrozenBackbone):
        return None

    def features(images: Tensor) -> Tensor:
        if not trained:
            network.load_pretrained()
        with torch.inference_mode(False), torch.no_grad():
            return network.features(images.to(model.standardizer.mean)).cpu()

    return features


@torch.no_grad()
def start(model: TrainedModel, data: TrainingData) -> None:
    """Call what the network offers of `load_pretrained()` and `start_from(x, targets, weight)`."""
    for buffer in model.buffers():  # which may be random, and which DDP may have been told to leave alone
        distributed.copy_from_first(buffer)
    if callable(load_pretrained := getattr(model.network, "load_pretrained", None)):
        load_pretrained()
    if callable(start_from := getattr(model.network, "start_from", None)):
        description = model.description
        rows = data.sample(max(1024, _STARTING_VALUES // data.sample(2).x[0].numel()))
        targets = rows.y if description.target_names else nn.functional.one_hot(rows.y, description.num_outputs)
        x = model.standardizer(rows.x.to(model.standardizer.mean))
        start_from(x, targets, model.members.weights(rows.weight.to(x.device), rows.index))
        for tensor in (
            *model.parameters(),
            *model.buffers(),
        ):  # DDP assumes that all processes start alike
            distributed.copy_from_first(tensor)
