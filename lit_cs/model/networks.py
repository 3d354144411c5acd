"""Making a model's network for its data."""

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from lit_cs._util.nested import moved_like
from lit_cs._util.scores import checked_scores
from lit_cs.description import DataDescription
from lit_cs.errors import listed, require
from lit_cs.nn import MLP, convert_batchnorm
from lit_cs.nn.copies import Layout, for_folds
from lit_cs.nn.cosine import with_cosine_head
from lit_cs.nn.cycles import INPUTS_OF_A_CYCLE
from lit_cs.nn.prototypes import Prototypes, RelevantPrototypes


def network_for(
    make: Callable[[Any, int], Any] | None,
    data: DataDescription,
    outputs: int,
    *,
    weighted: bool,
    cosine_head: float = 0.0,
) -> nn.Module:
    """`make(shape, outputs)`, by default an MLP: once, or once for each fold. `weighted` converts its batch norm."""
    factory = make or MLP
    if data.inputs == "parts":
        shape = data.part_shapes
        named = [factory, getattr(factory, "func", None), *getattr(factory, "args", ())]
        require(
            not any(isinstance(one, type) and vars(one).get("takes_one_tensor") for one in named),
            "x is a dict or tuple of tensors, and lit_cs's networks take one tensor: give a network= of your own",
        )
    else:
        derived = len(data.standardizer.get("ranked", ())) + INPUTS_OF_A_CYCLE * len(data.standardizer.get("dates", ()))
        shape = Layout.of(data.input_shape, derived, data.folds)

    def checked() -> nn.Module:
        network = factory(shape, outputs)
        require(isinstance(network, nn.Module), f"model.network must make an nn.Module, but made {network!r:.60}")
        return with_cosine_head(network, outputs, cosine_head) if cosine_head else network

    network = for_folds(checked, data.folds)
    return convert_batchnorm(network) if weighted else network


def prototypes_for(data: DataDescription, most: int, *, relevance: bool) -> Prototypes:
    absent = [name for name, prior in zip(data.class_names, data.class_priors, strict=True) if not prior]
    require(not absent, f"prototypes need a training row of every class, and none counts for {listed(absent)}")
    require(data.inputs != "parts", "prototypes need one tensor as x, not a dict or tuple")
    inputs = math.prod(data.input_shape)
    if relevance:
        return RelevantPrototypes(data.num_outputs, most, data.standardizer, inputs)
    return Prototypes(data.num_outputs, min(most, *data.class_counts), inputs)


class OwnNetwork(nn.Module):
    """A module of the user's, as a model's network. It stays on its own device, wherever the standardizer is."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        self.to_scores: Callable[[Tensor], Tensor] = nn.Identity().forward

    def forward(self, x: Any) -> Tensor:
        example = next(parameter for parameter in self.module.parameters() if parameter.is_floating_point())
        return self.to_scores(checked_scores(self.module(moved_like(x, example))))
