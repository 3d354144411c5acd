"""The whole model, from raw inputs to decisions."""

from dataclasses import replace
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

from lit_cs.batch import DataDescription
from lit_cs.model.calibrators import Calibrator
from lit_cs.model.rules import DecisionRule
from lit_cs.nn.members import Members
from lit_cs.nn.ranks import standardizer_from


class TrainedModel(nn.Module):
    """inputs > standardizer > network > scores > calibrator > probabilities > rule > decisions.

    Calling it gives the scores, and `predictions` or `table` takes them the rest of the way.
    For a numeric target, the calibrator gives the prediction and there is no rule.
    """

    def __init__(
        self,
        *,
        description: DataDescription,
        network: nn.Module,
        calibrator: Calibrator,
        rule: DecisionRule | None = None,
    ) -> None:
        super().__init__()
        self.standardizer, self.network = standardizer_from(description.standardizer), network
        self.members = Members(description.folds)
        self.calibrator, self.rule = calibrator, rule
        self.names = description.class_names or description.target_names
        self._describe(description)

    def _describe(self, description: DataDescription) -> None:
        self.description = description
        for stage in filter(None, (self.calibrator, self.rule)):
            stage.setup(description)

    def forward(self, x: Tensor) -> Tensor:
        """(rows, outputs) scores of unstandardized inputs."""
        return self.members.merged(self.network(self.standardizer(x)))

    def predictions(self, scores: Tensor) -> dict[str, Tensor]:
        """`probabilities` and the class number as `prediction`, or the targets as `prediction`."""
        calibrated = self.calibrator(scores)
        if self.rule is None:
            return {"prediction": calibrated}
        return {"probabilities": calibrated.exp(), "prediction": self.rule(calibrated)}

    def table(self, scores: Tensor) -> pd.DataFrame:
        """The columns of a predictions file."""
        found = {name: value.numpy() for name, value in self.predictions(scores.detach().cpu().double()).items()}
        if self.rule is None:
            columns = ["prediction"] if len(self.names) == 1 else [f"prediction_{name}" for name in self.names]
            return pd.DataFrame(found["prediction"], columns=columns)
        table = pd.DataFrame(found["probabilities"], columns=[f"probability_{name}" for name in self.names])
        table.insert(0, "prediction", pd.array(self.names, dtype=str).take(found["prediction"]))
        return table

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
