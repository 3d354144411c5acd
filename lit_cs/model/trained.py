"""The whole model, from raw inputs to decisions."""

from dataclasses import replace
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

from lit_cs.batch import DataDescription
from lit_cs.model.calibrators import Calibrator
from lit_cs.model.costs import Costs
from lit_cs.model.priors import real_priors
from lit_cs.model.rules import DecisionRule
from lit_cs.nn.members import Members
from lit_cs.nn.ranks import IDENTITY, standardizer_from


class TrainedModel(nn.Module):
    """inputs > standardizer > network > scores > calibrator > probabilities > rule > decisions.

    Calling it gives the scores, and `predictions` or `table` takes them the rest of the way. Where costs are columns,
    those take `amounts`: the rows' values of `costs.columns`. A numeric target has a calibrator and no rule.
    """

    def __init__(
        self,
        *,
        description: DataDescription,
        network: nn.Module,
        calibrator: Calibrator,
        rule: DecisionRule | None = None,
        costs: dict[Any, dict[Any, float | str]] | None = None,
        class_priors: dict[Any, float] | None = None,
    ) -> None:
        super().__init__()
        # A pretrained network must get its inputs scaled as in its own training.
        has_own = any(getattr(part, "standardizes", False) for part in network.modules())
        self.standardizer, self.network = standardizer_from(IDENTITY if has_own else description.standardizer), network
        self.members, self.calibrator, self.rule = Members(description.folds), calibrator, rule
        self.names = description.class_names or description.target_names
        self.costs, self.priors = Costs(costs, description.class_names), real_priors(class_priors, description)
        self._prior_shift = (self.priors / real_priors(None, description)).nan_to_num(1.0).log()
        self._describe(description)

    def _describe(self, description: DataDescription) -> None:
        self.description = description
        for stage in filter(None, (self.calibrator, self.rule)):
            stage.setup(description)

    def forward(self, x: Tensor) -> Tensor:
        """(rows, outputs) scores of unstandardized inputs."""
        return self.members.merged(self.network(self.standardizer(x)))

    def log_probabilities(self, scores: Tensor) -> Tensor:
        """For the real class frequencies."""
        return (self.calibrator(scores) + self._prior_shift.to(scores)).log_softmax(1)

    def predictions(self, scores: Tensor, amounts: Tensor | None = None) -> dict[str, Tensor]:
        """`probabilities` and the class number as `prediction`, or the targets as `prediction`."""
        if self.rule is None:
            return {"prediction": self.calibrator(scores)}
        probabilities = self.log_probabilities(scores).exp()
        answers = self.rule(self.calibrator(scores), self.costs.expected(probabilities, amounts))
        return {"probabilities": probabilities, "prediction": answers}

    def table(self, scores: Tensor, amounts: Tensor | None = None) -> pd.DataFrame:
        """The columns of a predictions file."""
        found = self.predictions(scores.detach().cpu().double(), amounts)
        if self.rule is None:
            columns = ["prediction"] if len(self.names) == 1 else [f"prediction_{name}" for name in self.names]
            return pd.DataFrame(found["prediction"].numpy(), columns=columns)
        table = pd.DataFrame(found["probabilities"].numpy(), columns=[f"probability_{name}" for name in self.names])
        table.insert(0, "prediction", pd.array(self.names, dtype=str).take(found["prediction"].numpy()))
        return table

    @property
    def rarest(self) -> int:
        """The number of the class that is rarest in use, or of the last among equals."""
        return len(self.priors) - 1 - int(self.priors.masked_fill(self.priors == 0, 2).flip(0).argmin())

    @property
    def input_dtype(self) -> torch.dtype:
        return self.standardizer.mean.dtype

    def state(self) -> dict[str, Any]:
        """What a checkpoint needs beside the state_dict."""
        weights = {name: getattr(self.description, name) for name in ("class_weights", "temper")}
        return {"weights": weights, "calibrator": self.calibrator.state(), "rule": self.rule and self.rule.state()}

    def restore(self, state: dict[str, Any]) -> None:
        self._describe(replace(self.description, **state.get("weights", {})))
        self.calibrator.restore(state.get("calibrator", {}))
        if self.rule:
            self.rule.restore(state["rule"])
