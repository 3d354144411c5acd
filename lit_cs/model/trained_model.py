"""The whole model, from raw inputs to decisions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

from lit_cs._util.nested import moved_like
from lit_cs._util.per_device import MovesAnywhere
from lit_cs.decisions.calibrators import Calibrator
from lit_cs.decisions.options import Decisions
from lit_cs.decisions.rules import DecisionRule
from lit_cs.description import DataDescription
from lit_cs.errors import UserError, warn
from lit_cs.learners import Learner
from lit_cs.model.blend import Blend
from lit_cs.nn.copies import Copies, checked_scores
from lit_cs.nn.members import Members
from lit_cs.nn.ranks import IDENTITY, standardizer_from
from lit_cs.targets import Classes, Numbers, Target
from lit_cs.targets.kept import packed


class TrainedModel(MovesAnywhere):
    """inputs > standardizer > network, blended with other learners > scores > target > probabilities and decisions.

    Calling it gives the scores, and `predictions` or `table` takes them the rest of the way. Where costs are columns,
    those take `amounts`: the rows' values of `target.costs.columns`.

    Args:
        description: Of the training rows.
        network: It takes standardized inputs.
        target: The kind of y. By default Classes, or Numbers if the description has no classes.
        blend: As for Classifier, and so are the other options.
    """

    gives_flat_scores = False
    """Whether each of the network's copies returns (rows,), so that the last axis of their scores is our own."""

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
        costs: dict[Any, dict[Any, float | str]] | None = None,
        class_priors: dict[Any, float] | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        # A pretrained network must get its inputs scaled as in its own training.
        scales_itself = any(getattr(part, "standardizes", False) for part in network.modules())
        self.standardizer = standardizer_from(IDENTITY if scales_itself else description.standardizer)
        self.network = network
        self.blend = Blend(blend, data=description)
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
        if self.training or not self.blend.is_on or self.members.is_apart:
            return scores
        blended = self.blend(self.target.scores(scores), x, self.target, self.members)
        if scores.dim() == 2 and scores.shape[1] == blended.shape[1]:
            return blended
        one_score = blended[:, 0] if self.target.numeric else blended[:, 1] - blended[:, 0]
        return one_score if scores.dim() == 1 else one_score[:, None]

    def scores_of(self, standardized: Any) -> Tensor:
        scores = checked_scores(self.network(standardized))
        if not self.target.one_score_a_row:
            return scores
        if isinstance(self.network, Copies) and scores.dim() == 2:  # one logit from each
            self.gives_flat_scores = True
            merged = self.members.merged(scores[:, :, None])
            return merged[:, 0] if merged.dim() == 2 else merged
        if scores.dim() != 3 and self.members.chooses:
            raise UserError("a network with a `folds` attribute must return (rows, members, outputs)")
        # An ensemble's (rows, members, outputs) become the members' mean.
        return self.members.merged(scores) if scores.dim() == 3 else scores

    def predictions(self, scores: Tensor, amounts: Tensor | None = None) -> dict[str, Tensor]:
        """For classes, `probabilities` and the class number as `prediction`. For numbers, `prediction` alone."""
        scores = scores.to(torch.promote_types(scores.dtype, torch.float32))  # thresholds overflow in half precision
        return self.target.predictions(self.target.scores(scores), amounts)

    def table(self, scores: Tensor, amounts: Tensor | None = None) -> pd.DataFrame:
        """The columns of a predictions file."""
        return self.target.table(self.target.scores(scores.detach().cpu().double()), amounts)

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
            "blend": self.blend.state(),
            "kept": None if self.target.kept is None else packed(self.target.kept),
            **self.target.state(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        description = replace(self.description, **state.get("weights", {}))
        self.target = type(self.target)(description, self.target.decisions)
        self.target.restore(state)
        self.blend.restore(state.get("blend", {}))
        self.steps_since_validation = state.get("steps_since_validation", 0)
        self.fitted_on_a_sample = state.get("fitted_on_a_sample", False)
