"""The whole model, from raw inputs to decisions."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any, Protocol

import pandas as pd
import torch
from torch import Tensor, nn

from lit_cs._util.nested import moved_like, parts_of
from lit_cs._util.per_device import MovesAnywhere
from lit_cs._util.scores import checked_scores
from lit_cs._util.setting import setting
from lit_cs.batch import Scored
from lit_cs.decisions.calibrators import Calibrator
from lit_cs.decisions.options import Decisions
from lit_cs.decisions.rules import DecisionRule
from lit_cs.description import DataDescription
from lit_cs.errors import UserError, warn
from lit_cs.model.learner import Learner
from lit_cs.nn.conversion import joined_views
from lit_cs.nn.copies import Copies, copies_of
from lit_cs.nn.members import Members
from lit_cs.nn.ranks import IDENTITY, standardizer_from
from lit_cs.parts import tool
from lit_cs.targets import Classes, Numbers, Target
from lit_cs.targets.kept import packed


class Blend(Protocol):
    """The seam of scores: it joins other learners' scores to the network's."""

    shares: dict[str, list[float]]
    """By learner, the network included, and by output."""

    @property
    def in_use(self) -> list[str]:
        """The learners that have a share, the network apart."""

    def __call__(self, of_network: Tensor, x: Tensor, target: Target, members: Members) -> Tensor: ...

    def finish(self) -> None:
        """Training is over."""

    def state(self) -> dict[str, Any]: ...

    def restore(self, state: dict[str, Any]) -> None: ...


class SideModel(Protocol):
    """It gives the scores that a decision takes beside the network's, such as each row's spread."""

    blends: Sequence[Any]

    def __call__(self, x: Tensor, members: Members) -> Tensor: ...

    def state(self) -> list[dict[str, Any]]: ...


def blend_for(
    learners: Sequence[str | Learner] | None, monotone: dict[Any, int] | None, data: DataDescription
) -> Blend | None:
    return tool("blend", "model.blend")(learners, monotone, data) if learners else None


class TrainedModel(MovesAnywhere):
    """inputs > standardizer > network, blended with other learners > scores > target > probabilities and decisions.

    Calling it gives the scores, and `predictions` or `table` takes them the rest of the way. Where costs are columns,
    or there are side scores, those take what `amounts` gives.

    Args:
        description: Of the training rows.
        network: It takes standardized inputs.
        target: The kind of y. By default Classes, or Numbers if the description has no classes.
        blend: As for Classifier, and so are the other options.
    """

    gives_flat_scores = False
    """Whether each of the network's copies returns (rows,), so that the last axis of their scores is our own."""

    side: SideModel | None = None
    is_network_only = False
    steps_since_validation = 0
    fitted_on_a_sample = False
    """Whether the calibration rests on the sample of the held-out rows that is scored between epochs."""

    def __init__(
        self,
        *,
        description: DataDescription,
        network: nn.Module,
        target: type[Target] | None = None,
        blend: Sequence[str | Learner] | None = None,
        calibrator: Calibrator | None,
        rule: DecisionRule | None = None,
        costs: dict[Any, Any] | None = None,
        class_priors: dict[Any, float] | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        # A pretrained network must get its inputs scaled as in its own training.
        scales_itself = any(getattr(part, "standardizes", False) for part in network.modules())
        self.standardizer = standardizer_from(IDENTITY if scales_itself else description.standardizer)
        self.network = network
        self.blend = blend_for(blend, None, description)
        self.members = Members(description.folds)
        if description.folds:
            self.members.watch(network)
        decisions = Decisions(calibrator=calibrator, rule=rule, costs=costs, class_priors=class_priors, **options)
        kind = target or (Classes if description.class_names else Numbers)
        self.target = kind(description, decisions)

    @property
    def description(self) -> DataDescription:
        return self.target.data

    @property
    def names(self) -> list[str]:
        """Of the classes, or of the targets."""
        return self.target.names

    @property
    def input_dtype(self) -> torch.dtype:
        return self.standardizer.mean.dtype

    @property
    def is_blended(self) -> bool:
        return bool(self.blend and self.blend.in_use) and not self.is_network_only

    def network_only(self) -> AbstractContextManager[None]:
        """Inside the block, the scores are the network's alone."""
        return setting(self, "is_network_only", True)

    def members_apart(self) -> AbstractContextManager[None]:
        """Inside the block, an ensemble's scores are (rows, members, outputs), and not their mean."""
        return setting(self.members, "is_apart", True)

    def members_drawn(self) -> AbstractContextManager[None]:
        """Inside the block, each row gets the scores of one of an ensemble's members, at random."""
        return setting(self.members, "is_drawing", True)

    @contextmanager
    def joined_views(self, count: int) -> Iterator[None]:
        """Inside the block, a training step may pass `count` views of its batch at once, as `torch.cat(views)`."""
        with joined_views(self, count), setting(self.members, "views", count):
            yield

    def moved(self, x: Any) -> Any:
        """Raw inputs on the model's device, and in its precision."""
        return moved_like(x, self.standardizer.mean)

    def standardized(self, x: Any) -> Any:
        """A dict or tuple of tensors stays as it is."""
        return self.standardizer(x) if isinstance(x, Tensor) else x

    def forward(self, x: Any) -> Tensor:
        """The scores of raw inputs, in the shape that one network gives them: (rows, outputs), or (rows,).

        They are the blend's, but in training they are the network's alone.
        """
        scores = self.scores_of(self.standardized(x))
        if self.training or not (self.blend and self.is_blended) or self.members.is_apart:
            return scores
        blended = self.blend(self.target.scores(scores), x, self.target, self.members)
        if scores.dim() == 2 and scores.shape[1] == blended.shape[1]:
            return blended
        one_score = blended[:, 0] if self.target.numeric else blended[:, 1] - blended[:, 0]
        return one_score if scores.dim() == 1 else one_score[:, None]

    def call(self, method: str, x: Any) -> Any:
        """Call another method of the network on raw inputs, such as one that gives a second head's outputs.

        It returns a tensor or a tuple of tensors, with rows on the first axis. Under folds, every copy runs, and a
        training step gets the outputs of one that may learn from its batch.
        """
        networks = copies_of(self.network)
        if not hasattr(networks[0], method):
            raise UserError(f"{type(networks[0]).__name__} has no method {method!r}: give a model.network that has")
        standardized = self.standardized(x)
        outputs = [getattr(network, method)(standardized) for network in networks]
        if len(outputs) == 1:
            return outputs[0]
        if isinstance(outputs[0], Tensor):
            return self._of_members(outputs)
        return tuple(self._of_members(parts) for parts in zip(*outputs, strict=True))

    def _of_members(self, outputs: Sequence[Tensor]) -> Tensor:
        return self.members.mean(self.members.taking_part(torch.stack(list(outputs), 1)))

    def scores_of(self, standardized: Any) -> Tensor:
        scores = checked_scores(self.network(standardized))
        if not self.target.one_score_a_row:
            return scores
        if isinstance(self.network, Copies) and scores.dim() == 2:  # one logit from each
            self.gives_flat_scores = True
            merged = self.members.merged(scores[:, :, None])
            return merged[:, 0] if merged.dim() == 2 else merged
        if scores.dim() != 3 and self.members.folds and self.members.chooses:
            raise UserError("a network with a `folds` attribute must return (rows, members, outputs)")
        # An ensemble's (rows, members, outputs) become the members' mean.
        return self.members.merged(scores) if scores.dim() == 3 else scores

    def amounts(self, x: Any, columns: Tensor | None = None) -> Tensor | None:
        """The rows' values of `target.costs.columns`, and then the side scores of their raw inputs."""
        if not (count := self.description.side_outputs):
            return columns
        side = (
            self.side(x, self.members)
            if self.side
            else self.standardizer.mean.new_zeros(next(iter(parts_of(x))).shape[0], count)
        )
        return side if columns is None else torch.cat([columns, side.to(columns)], 1)

    def with_side_scores(self, rows: Scored, x: Any) -> Scored:
        return rows._replace(amounts=self.amounts(x)) if self.description.side_outputs else rows

    def _checked(self, amounts: Tensor | None, like: Tensor) -> Tensor | None:
        if self.side and self.target.decisions.is_priced:
            self.target.costs.layout.side_scores(amounts)
        return None if amounts is None else amounts.to(like)

    def predictions(self, scores: Tensor, amounts: Tensor | None = None) -> dict[str, Tensor]:
        """For classes, `probabilities` and the answer's number as `prediction`. For numbers, a table's columns."""
        scores = scores.to(torch.promote_types(scores.dtype, torch.float32))  # thresholds overflow in half precision
        return self.target.predictions(self.target.scores(scores), self._checked(amounts, scores))

    def table(self, scores: Tensor, amounts: Tensor | None = None) -> pd.DataFrame:
        """The columns of a predictions file."""
        scores = scores.detach().cpu().double()
        return self.target.table(self.target.scores(scores), self._checked(amounts, scores))

    def note_step(self) -> None:
        self.steps_since_validation += 1

    @property
    def is_calibrated_in_full(self) -> bool:
        """Whether another validation would learn nothing new."""
        return not (self.steps_since_validation or self.fitted_on_a_sample)

    def take_fitted(self, target: Target, *, on_a_sample: bool) -> None:
        """The target as a validation of the present network has fitted it."""
        self.target = target
        self.steps_since_validation = 0
        self.fitted_on_a_sample = on_a_sample

    def warn_if_stale(self) -> None:
        target = self.target
        if self.steps_since_validation and (
            target.learned or any(one and one.learned for one in (target.calibrator, target.rule))
        ):
            warn(
                f"the network took {self.steps_since_validation:,} steps after its calibration and thresholds were "
                "fitted, so they may be off. End training with a validation, or call Trainer.validate after it"
            )

    def state(self) -> dict[str, Any]:
        """What a checkpoint needs beside the state_dict."""
        weights = {"class_weights": self.description.class_weights, "temper": self.description.temper}
        return {
            "weights": weights,
            "steps_since_validation": self.steps_since_validation,
            "fitted_on_a_sample": self.fitted_on_a_sample,
            "blend": self.blend.state() if self.blend else {},
            "side": self.side.state() if self.side else [],
            "kept": None if self.target.kept is None else packed(self.target.kept),
            **self.target.state(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        description = replace(self.description, **state.get("weights", {}))
        self.target = type(self.target)(description, self.target.decisions)
        self.target.restore(state)
        of_blend = state.get("blend", {})
        if self.blend is None and (
            of_blend.get("shares") or of_blend.get("monotone")
        ):  # so that it names what is lacking
            self.blend = tool("blend", "this checkpoint")((), None, description)
        if self.blend:
            self.blend.restore(of_blend)
        self.side = tool("side model", "this checkpoint")(description, state["side"]) if state.get("side") else None
        self.steps_since_validation = state.get("steps_since_validation", 0)
        self.fitted_on_a_sample = state.get("fitted_on_a_sample", False)
