"""Making a TrainedModel again from a checkpoint, with no task and no Lightning."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal

import torch
from jsonargparse import ArgumentError, ArgumentParser
from torch import Tensor, nn

from lit_cs._util.imports import importing_only_allowed
from lit_cs.decisions.options import Decisions
from lit_cs.description import DataDescription
from lit_cs.errors import UserError, listed, require
from lit_cs.model.checkpoints import own_entry
from lit_cs.model.learner import Learner
from lit_cs.model.networks import OwnNetwork, network_for, prototypes_for
from lit_cs.model.options import still_in_force
from lit_cs.model.trained_model import TrainedModel
from lit_cs.targets import Target


@dataclass(kw_only=True)
class Blueprint(Decisions):
    """The options that a model's predictions depend on. A checkpoint keeps them as a config."""

    target: type[Target]
    # The second form lets the parser take a function that has no annotations.
    network: Callable[[Sequence[int], int], nn.Module] | Callable[[Any, Any], Any] | None = None
    weighted_batch_norm: bool = False
    cosine_head: float = 0.0
    blend: list[Literal["boosting", "linear"] | Learner] | None = None
    prototypes: int = 0
    """In place of a network, at most this many for each class."""
    relevance: bool = False

    def build(self, data: DataDescription, module: nn.Module | None = None) -> TrainedModel:
        """A model around a new network, or around a `module` of the user's."""
        network: nn.Module
        if module is not None:
            network = OwnNetwork(module)
        elif self.prototypes:
            network = prototypes_for(data, self.prototypes, relevance=self.relevance)
        else:
            outputs = self.target.num_outputs(data)
            network = network_for(
                self.network, data, outputs, weighted=self.weighted_batch_norm, cosine_head=self.cosine_head
            )
        decisions = {field.name: getattr(self, field.name) for field in fields(Decisions)}
        model = TrainedModel(description=data, network=network, target=self.target, blend=self.blend, **decisions)
        if isinstance(network, OwnNetwork):
            network.to_scores = model.target.from_own_module
        return model


OPTIONS = frozenset(field.name for field in fields(Blueprint))


def load_model(
    checkpoint: dict[str, Any],
    options: Mapping[str, Any],
    allow_modules: Sequence[str],
    module: nn.Module | None = None,
) -> TrainedModel:
    """The checkpoint's model, in evaluation mode, with some of its options changed."""
    entry = own_entry(checkpoint)
    saved = entry["blueprint"]
    for name in saved["unsaved"]:
        require(
            name in options, f"this model was trained with a {name} that no config can describe: pass it as {name}="
        )
    kept = still_in_force(saved["options"], options, entry)
    blueprint = Blueprint(**instantiated(kept, allow_modules), **options)
    if callable(configure_model := getattr(module, "configure_model", None)):
        configure_model()
    model = blueprint.build(DataDescription(**entry["description"]), module)
    state = checkpoint["state_dict"]
    if module is None:
        load_state(model, state_under("model.", state))
    else:
        require(
            module.state_dict() or not state, "the module has no layers yet: make them, as by its setup, before loading"
        )
        load_state(module, state)
    model.restore(entry["model"])
    return model.eval()


def instantiated(config: dict[str, Any], allow_modules: Sequence[str]) -> dict[str, Any]:
    """Some of a Blueprint's options, with classes and functions in place of their paths."""
    parser = ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(Blueprint, skip=set(OPTIONS - set(config)), fail_untyped=False, sub_configs=False)
    try:
        with importing_only_allowed(config, allow_modules):
            parsed = parser.parse_object(config)
    except ArgumentError as error:
        raise UserError(f"the checkpoint's model cannot be rebuilt: {error}") from error
    made = parser.instantiate(parsed)
    return {name: made[name] for name in config}


def state_under(prefix: str, state: Mapping[str, Any]) -> dict[str, Any]:
    return {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}


def unfitting_keys(own: Mapping[str, Any], saved: Mapping[str, Any]) -> list[str]:
    """Those that only one state_dict has, or that differ in shape. A module's extra state may be anything."""

    def fits(key: str) -> bool:
        if key not in own or key not in saved:
            return False
        is_tensor = isinstance(own[key], Tensor) and not key.endswith("_extra_state")
        return not is_tensor or own[key].shape == saved[key].shape

    return sorted(key for key in {*own, *saved} if not fits(key))


def load_state(module: nn.Module, state: Mapping[str, Any]) -> None:
    """A model that trained in float64 stays in it."""
    unfit = unfitting_keys(module.state_dict(), state)
    require(not unfit, f"the model's options do not fit the checkpoint, which differs in {listed(unfit[:3])}")
    parameters = [state[name] for name, value in module.named_parameters() if value.is_floating_point()]
    if parameters and all(value.dtype == torch.float64 for value in parameters):
        module.double()
    module.load_state_dict(state)
