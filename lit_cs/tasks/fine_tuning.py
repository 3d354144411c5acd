"""Starting a new run from an earlier checkpoint, and training only some modules."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from lit_cs.data import WeightedDataModule
from lit_cs.data.division import ROWS_ARE_NEW
from lit_cs.data.requirements import DataRequirements
from lit_cs.data.seen import Seen, by_every_member, overlap, sampled_digests
from lit_cs.description import DataDescription
from lit_cs.errors import UserError, listed, note, require
from lit_cs.model.blueprint import instantiated, state_under, unfitting_keys
from lit_cs.model.checkpoints import KEY, has_checkpoint, own_entry, read_checkpoint
from lit_cs.nn.copies import copies_of
from lit_cs.nn.cosine import CosineLinear
from lit_cs.parts import LEARNERS

log = logging.getLogger(__name__)

LAST = "last"


class EarlierRun:
    """The checkpoint of `init_from`. It `gives_network` if the task names none of its own."""

    def __init__(self, path: str | Path, *, gives_network: bool, rows_are_new: bool) -> None:
        self.path = path
        self.gives_network = gives_network
        self.rows_are_new = rows_are_new

    def exists(self) -> bool:
        return has_checkpoint(self.path)

    @cached_property
    def _checkpoint(self) -> dict[str, Any]:
        checkpoint = read_checkpoint(self.path)
        entry = own_entry(checkpoint)
        blueprint = entry["blueprint"]
        require(
            blueprint["made_by"] != "module" and not blueprint["options"].get("prototypes"),
            f"init_from: {self.path} holds no network of a lit_cs task",
        )
        require(entry["trained"], f"init_from: {self.path} was saved before any training")
        return {"state_dict": checkpoint["state_dict"], KEY: entry}

    def requirements(self, of_task: DataRequirements) -> DataRequirements:
        """The data must keep the earlier encoding and scaling, and the places of the rows that the model knows."""
        entry = self._checkpoint[KEY]
        lists_its_rows = not self.rows_are_new and entry["seen"] and entry["seen"]["share"] == 1
        earlier = DataDescription(**entry["description"])
        return replace(of_task, starts_from=earlier, seen_before=entry["seen"] if lists_its_rows else None)

    def start(self, task: Any, data: WeightedDataModule) -> Seen | None:
        """Build a NetworkTask's model, and give it the earlier weights. Return the rows that those have learned."""
        checkpoint = self._checkpoint
        del self._checkpoint  # it may be large
        entry = checkpoint[KEY]
        earlier = DataDescription(**entry["description"])
        is_free = task.monotone is None
        self.inherit(task, entry)
        if is_free and task.monotone:
            note(
                f"This model keeps the earlier model.monotone {task.monotone}. To drop it, give --model.monotone '{{}}'"
            )
        if seen := data.requirements.seen_before:
            _refuse_learned_rows(seen, data)
            own = data.prepared_rows.seen["digest"]
            known = int(torch.isin(own, seen["digest"]).sum())
            log.info(
                f"The model of init_from knows {known:,} of these {len(own):,} rows. It scores none that it learned"
            )
        elif not self.rows_are_new:
            require(
                earlier.fingerprint == data.description.fingerprint,
                f"init_from: {self.path} does not list all the rows that it learned from, being too old or too large, "
                f"and this run's rows or split are not the same, so it may know held-out rows. {ROWS_ARE_NEW}",
            )
        task.build(data.description)
        new_head = earlier.names != data.description.names or earlier.class_names != data.description.class_names
        outputs = task.target_kind.num_outputs(data.description)
        state = checkpoint["state_dict"]
        networks = copies_of(task.model.network)
        members = _member_states(state_under("model.network.", state), networks[0], earlier.folds)
        for number, network in enumerate(networks):
            _load_member(network, members[number % len(members)], outputs=outputs if new_head else None)
        of_task = {key: value for key, value in task.state_dict().items() if not key.startswith(("model.", "loss."))}
        task.load_state_dict({key: state[key] for key in of_task.keys() - unfitting_keys(of_task, state)}, strict=False)
        has_other_folds = entry["seen"] and earlier.folds != data.description.folds
        return by_every_member(entry["seen"]) if has_other_folds else entry["seen"]

    def inherit(self, task: Any, entry: dict[str, Any]) -> None:
        """The checkpoint's kind of network, its cosine head and its directions, unless the task has its own."""
        if self.gives_network:
            _take_network(task, entry)
        task.cosine_head = task.cosine_head or entry["blueprint"]["options"].get("cosine_head", 0.0)
        if task.cosine_head:
            task.construction.given["cosine_head"] = task.construction.configs["cosine_head"] = task.cosine_head
        monotone = entry["model"].get("blend", {}).get("monotone")
        if monotone and task.monotone is None:
            task.monotone = monotone
            task.learners = task.learners or list(LEARNERS)


def _refuse_learned_rows(seen: Seen, data: WeightedDataModule) -> None:
    """Those that the split could not keep in training, as where the held-out rows are given."""
    for name, rows in (("validation", data.splits.val), ("test", data.splits.test)):
        if not rows:
            continue
        digests = sampled_digests(rows, data.description)
        count = overlap(seen, digests, len(rows))
        # Test rows that this run trains on too are no matter of init_from, and the test itself warns of them.
        if count and not (name == "test" and overlap(data.prepared_rows.seen, digests, len(rows))):
            raise UserError(
                f"init_from: that model learned from about {count:,} of this run's {len(rows):,} {name} rows, whose "
                f"scores would be too good. Hold out rows that it has never seen. {ROWS_ARE_NEW}"
            )


def _take_network(task: Any, entry: dict[str, Any]) -> None:
    """Make the task's network as the checkpoint's was made."""
    advice = "init_from: that model's network is one of your own: give it again, as network= or --model.network"
    config = entry["blueprint"]["options"].get("network")
    require("network" not in entry["blueprint"]["unsaved"], advice)
    if config is None:
        return
    try:
        task.make_network = instantiated({"network": config}, ())["network"]
    except UserError as error:
        raise UserError(advice) from error
    task.construction.given["network"] = task.make_network
    task.construction.configs["network"] = config


def _member_states(state: dict[str, Any], network: nn.Module, folds: int) -> list[dict[str, Any]]:
    """One state_dict for each of the earlier network's copies, or the one that it has."""
    if state.keys() == network.state_dict().keys() or not folds:
        return [state]
    return [state_under(f"{number}.", state) for number in range(folds)]


def _load_member(network: nn.Module, saved: Mapping[str, Any], *, outputs: int | None) -> None:
    """With a number of `outputs`, the head is new."""
    own = network.state_dict()
    # A cosine head takes the directions of a linear one.
    unused = {f"{name}.bias".lstrip(".") for name, layer in network.named_modules() if isinstance(layer, CosineLinear)}
    saved = {key: value for key, value in saved.items() if key not in unused}
    fresh: set[str] = set()
    if outputs:
        head = set(head_of(network, outputs))
        fresh = {name for name, parameter in network.named_parameters() if parameter in head}
        require(
            any(parameter.requires_grad for name, parameter in network.named_parameters() if name in fresh),
            f"init_from: new classes or targets get a new head, so train_only must include {listed(sorted(fresh))}",
        )
        # With another number of outputs, whatever else has that size is new too.
        resized = [key for key in unfitting_keys(own, saved) if key in own and key in saved]
        fresh |= {key for key in resized if own[key].shape[:1] == (outputs,)}
    unfit = [key for key in unfitting_keys(own, saved) if key not in fresh]
    require(
        not unfit,
        f"init_from: this network is not the checkpoint's, which differs in {listed(unfit[:3])}. Give the "
        "earlier run's",
    )
    network.load_state_dict({key: own[key] if key in fresh else saved[key] for key in own})


def head_of(network: nn.Module, outputs: int) -> list[Tensor]:
    """The parameters of the last module that has any, unless the network's `head_parameters()` knows better."""
    if callable(head_parameters := getattr(network, "head_parameters", None)):
        return list(head_parameters())
    owned: list[Any] = [list(module.parameters(recurse=False)) for module in network.modules()]
    last_first = [parameters for parameters in reversed(owned) if parameters]
    # Modules stand in the order in which they were assigned, so the one that gives the scores need not be last.
    widths = [(outputs,), (1,)] if outputs == 2 else [(outputs,)]
    giving_scores = [
        parameters for parameters in last_first if parameters[0].shape[:1] in widths and parameters[0].dim() > 1
    ]
    if last_first and last_first[0][0].shape[:1] in widths:
        return last_first[0]
    return next(iter([*giving_scores, *last_first]), [])


def freeze(network: nn.Module, train_only: Sequence[str] | None, outputs: int) -> None:
    if train_only is None:
        return
    for member in copies_of(network):
        trained = set(_parameters_named(member, train_only, outputs))
        for parameter in member.parameters():
            if parameter not in trained:
                parameter.requires_grad_(False)
        require(any(parameter.requires_grad for parameter in trained), "train_only leaves no parameter to train")
    keep_statistics(network, train_only)


def keep_statistics(network: nn.Module, train_only: Sequence[str] | None) -> None:
    """Batch norm outside the trained modules stays in evaluation mode."""
    if train_only is None:
        return
    for member in copies_of(network):
        for name, layer in member.named_modules():
            learns = any(parameter.requires_grad for parameter in layer.parameters())
            if isinstance(layer, _NormBase) and not (learns or any(_is_in(name, one) for one in train_only)):
                layer.eval()


def _parameters_named(network: nn.Module, names: Sequence[str], outputs: int) -> list[Tensor]:
    found: list[Tensor] = []
    for name in names:
        parameters: list[Tensor] = [value for key, value in network.named_parameters() if _is_in(key, name)]
        if name == LAST and not parameters:
            parameters = head_of(network, outputs)
        known = dict.fromkeys(key.rpartition(".")[0] or key for key, _ in network.named_parameters())
        require(parameters, f"train_only: the network has no module {name!r} with parameters. It has {listed(known)}")
        found += parameters
    return found


def _is_in(name: str, module_name: str) -> bool:
    return f"{name}.".startswith(f"{module_name}.")
