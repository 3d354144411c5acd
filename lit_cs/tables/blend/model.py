"""The learners beside the network, and each one's share in the scores."""

import pkgutil
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any, Protocol

import torch
from torch import Tensor

from lit_cs.description import DataDescription
from lit_cs.errors import listed, require
from lit_cs.model.learner import Fitted, Learner
from lit_cs.nn.cycles import cycle_inputs
from lit_cs.nn.members import Members
from lit_cs.parts import LEARNERS, require_part
from lit_cs.tables.blend.text import TextScores

NETWORK = "network"


class Scoring(Protocol):
    """What a blend needs of a Target."""

    data: DataDescription

    def from_learner(self, outputs: Tensor) -> Tensor: ...


def learners_of(given: Sequence[str | Learner] | None) -> list[Learner]:
    unknown = [one for one in given or () if not isinstance(one, Learner) and one not in LEARNERS]
    require(not unknown, f"model.blend takes boosting, linear or a Learner, not {listed(unknown)}")
    learners = [one if isinstance(one, Learner) else _stock(one) for one in given or ()]
    names = [NETWORK, *(learner.name for learner in learners)]
    require(len(set(names)) == len(names), f"model.blend needs a name of its own for each of {listed(names)}")
    return learners


def _stock(name: str) -> Learner:
    require_part("learners", f"model.blend's {name!r}")
    return pkgutil.resolve_name(LEARNERS[name])()


def with_cycles(x: Tensor, data: DataDescription) -> Tensor:
    """A learner's inputs: the raw ones, and then the same cycles of dates that the network gets."""
    state = data.standardizer
    if "dates" not in state:
        return x
    return torch.cat([x, cycle_inputs(x, state["dates"].to(x.device), state["cycles"].to(x))], 1)


def _inputs(x: Tensor, data: DataDescription) -> Tensor:
    return with_cycles(x.to(torch.promote_types(x.dtype, torch.float32)), data)


class Blend:
    """The fitted learners, and their shares and the network's in the scores.

    Its tensors are no parameters or buffers, so that DDP, averaging and a half precision leave them alone.
    """

    def __init__(
        self,
        learners: Sequence[str | Learner] | None = None,
        monotone: Mapping[Any, int] | None = None,
        data: DataDescription | None = None,
    ) -> None:
        self.monotone = {str(name): direction for name, direction in (monotone or {}).items()}
        of_text = TextScores.of(data) if learners and data else []
        self.learners = {learner.name: learner for learner in learners_of([*(learners or ()), *of_text])}
        self.fitted: dict[str, list[list[Fitted]]] = {}
        """By learner, by fold, and by subtask."""
        self.shares: dict[str, list[float]] = {}
        """By learner, the network included, and by output. Until they are fitted, the network has all."""
        self.is_final = False
        """Whether training is over, so that a checkpoint needs no learner that has no share."""
        self._on_device: dict[Any, list[list[Fitted]]] = {}

    def add(self, learner: Learner, fitted: list[list[Fitted]]) -> None:
        self.learners.setdefault(learner.name, learner)
        self.fitted[learner.name] = fitted
        self._on_device = {}

    @property
    def in_use(self) -> list[str]:
        """The learners that have a share, the network apart."""
        return [name for name, shares in self.shares.items() if name != NETWORK and any(shares)]

    def finish(self) -> None:
        self.is_final = True

    def __call__(self, of_network: Tensor, x: Tensor, target: Scoring, members: Members) -> Tensor:
        """The blended (rows, outputs) scores of raw inputs. `members` says whose count, as for the network."""
        x = _inputs(x, target.data)
        scores = {name: self._mean(name, x, target, members) for name in self.in_use}
        return self.mixed(scores | {NETWORK: of_network})

    def _mean(self, name: str, x: Tensor, target: Scoring, members: Members) -> Tensor:
        models = self._models(name, x, averaged=not members.chooses)
        by_fold = [self._scores(name, fitted, x, target) for fitted in models]
        return by_fold[0] if len(by_fold) == 1 else members.mean(members.taking_part(torch.stack(by_fold, 1)))

    def mixed(self, scores: Mapping[str, Tensor]) -> Tensor:
        """The sum of the learners' (..., outputs) scores, each times its share."""
        parts = [scores[name] * scores[name].new_tensor(shares) for name, shares in self.shares.items() if any(shares)]
        return sum(parts[1:], parts[0])

    def by_fold(self, name: str, x: Tensor, target: Scoring) -> Tensor:
        """One learner's (rows, folds, outputs) scores."""
        x = _inputs(x, target.data)
        return torch.stack([self._scores(name, fitted, x, target) for fitted in self._models(name, x)], 1)

    def out_of_fold(self, name: str, x: Tensor, fold: Tensor, target: Scoring) -> Tensor:
        """One learner's scores, each row's by its own fold's member."""
        x = _inputs(x, target.data)
        models = self._models(name, x)
        parts = [(number, (fold == number).nonzero()[:, 0]) for number in fold.unique().tolist()]
        scores = torch.cat([self._scores(name, models[number], x[rows], target) for number, rows in parts])
        return scores[torch.cat([rows for _, rows in parts]).argsort()]

    def _scores(self, name: str, by_subtask: list[Fitted], x: Tensor, target: Scoring) -> Tensor:
        kind = x.device.type
        casts = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
        with torch.autocast(kind, enabled=False) if casts else nullcontext():
            parts = [self.learners[name].scores(fitted, x) for fitted in by_subtask]
            return target.from_learner(torch.cat(parts, 1).to(x.dtype))

    def _models(self, name: str, x: Tensor, *, averaged: bool = False) -> list[list[Fitted]]:
        """A learner's models by fold and subtask, on x's device. If they can be `averaged`, one for all folds."""

        def moved(values: Tensor) -> Tensor:
            return values.to(x) if values.is_floating_point() else values.to(x.device)

        key = (name, x.device, x.dtype, averaged)
        if key in self._on_device:
            return self._on_device[key]
        with torch.inference_mode(False):
            folds = self._averaged(name) if averaged else self.fitted[name]
            found = [[{part: moved(values) for part, values in one.items()} for one in fold] for fold in folds]
        if not torch.compiler.is_compiling():  # an export's stand-ins for tensors must not outlive it
            self._on_device[key] = found
        return found

    def _averaged(self, name: str) -> list[list[Fitted]]:
        learner = self.learners[name]
        if "averaged" not in vars(type(learner)):
            return self.fitted[name]
        means = [mean for folds in zip(*self.fitted[name], strict=True) if (mean := learner.averaged(folds))]
        return [means] if len(means) == len(self.fitted[name][0]) else self.fitted[name]

    def state(self) -> dict[str, Any]:
        fitted = {name: found for name, found in self.fitted.items() if name in self.in_use or not self.is_final}
        return {"fitted": fitted, "shares": self.shares, "monotone": self.monotone}

    def restore(self, state: Mapping[str, Any]) -> None:
        saved = state.get("monotone", {})
        require(
            self.monotone in ({}, saved),
            f"this model was trained with {f'model.monotone {saved}' if saved else 'no model.monotone'}, and other "
            "directions take a new run",
        )
        self.monotone = saved
        self.shares = state.get("shares", {})
        absent = [name for name in self.in_use if name not in self.learners]
        require(
            not absent, f"this model blends {listed(absent)}, which model.blend must name. To drop it, start a new run"
        )
        # A finished run's checkpoint lacks the learners that have no share, which a resumed run has fitted again.
        self.fitted |= {name: found for name, found in state.get("fitted", {}).items() if name in self.learners}
        self.is_final = False
        self._on_device = {}
