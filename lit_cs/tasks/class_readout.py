"""From logits to probabilities, decisions and classification scores."""

import math
from collections.abc import Sequence
from dataclasses import astuple
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lit_cs.batch import Batch, DataDescription
from lit_cs.class_names import by_class_number
from lit_cs.errors import require
from lit_cs.metrics.classification import confusion, decision_scores, ranking_scores
from lit_cs.tasks.readout import Evaluation, Readout, weighted_mean
from lit_cs.tasks.threshold import Requirement

_SMALLEST_PRIOR = 1e-12


def cost_matrix(costs: dict[Any, dict[Any, float]], class_names: Sequence[str]) -> Tensor:
    """(true, predicted) costs. One that is left out is 1, or 0 on the diagonal."""
    matrix = 1 - torch.eye(len(class_names), dtype=torch.float64)
    for true, row in by_class_number(costs, class_names, "model.costs").items():
        for predicted, cost in by_class_number(row, class_names, "model.costs").items():
            require(math.isfinite(cost), f"model.costs must be finite, got {cost}")
            matrix[true, predicted] = cost
    return matrix


class ClassReadout(Readout):
    """Decides by costs if there are any, else by a tuned threshold if one is required, else by the highest score."""

    baseline_name = "always majority"

    def __init__(
        self,
        data: DataDescription,
        costs: dict[Any, dict[Any, float]] | None,
        requirement: Requirement | None,
        logit_adjustment: float,
    ) -> None:
        self.names, self.decides_by_cost = data.class_names, bool(costs)
        self.costs = cost_matrix(costs or {}, self.names)
        self._asked_for, self.requirement = requirement, None if costs else requirement
        self.threshold: float | None = None
        self.reached = 0.0
        priors, factors = (
            torch.tensor(values, dtype=torch.float64) for values in (data.class_priors, data.class_weights)
        )
        self.log_priors = priors.clamp(min=_SMALLEST_PRIOR).log()
        self.log_factors = factors.masked_fill(factors == 0, 1.0).log()
        self.score_shift = (-logit_adjustment * self.log_priors).masked_fill(priors == 0, 0.0)
        self.rarest = len(priors) - 1 - int(priors.flip(0).argmin())

    def row_loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        if outputs.dim() == 3:
            return torch.nn.functional.nll_loss(outputs.log_softmax(2).mean(1), y, reduction="none")
        return torch.nn.functional.cross_entropy(outputs, y, reduction="none")

    def log_probabilities(self, logits: Tensor) -> Tensor:
        """For the real class frequencies: training multiplied each class's odds by its weight, and this undoes that."""
        return (logits - self.log_factors.to(logits)).log_softmax(1)

    def log_odds(self, logits: Tensor, number: int) -> Tensor:
        corrected = logits - self.log_factors.to(logits)
        return corrected[:, number] - (corrected + self._barred(number).to(logits)).logsumexp(1)

    def _barred(self, number: int) -> Tensor:
        return torch.tensor([-1e30 * (other == number) for other in range(len(self.names))], dtype=torch.float64)

    def decide(self, logits: Tensor) -> Tensor:
        if self.decides_by_cost:
            return (self.log_probabilities(logits).exp() @ self.costs.to(logits)).argmin(1)
        scores = logits + self.score_shift.to(logits)
        if self.requirement is None:
            return scores.argmax(1)
        require(
            self.threshold is not None,
            f"no threshold was tuned for this required {self.requirement.figure}: that happens in `fit`, "
            "on validation rows "
            f"that hold the class {self.names[self.requirement.class_number]!r}. Raise --data.val_fraction, "
            "or give --model.costs",
        )
        number = self.requirement.class_number
        otherwise = (scores + self._barred(number).to(logits)).argmax(1)
        return torch.where(self.log_odds(logits, number) >= (self.threshold or 0.0), number, otherwise)

    def tune(self, rows: Batch) -> None:
        if self.requirement and rows.weight[rows.y == self.requirement.class_number].any():
            number = self.requirement.class_number
            values = (self.log_odds(rows.x, number), rows.y == number, rows.weight)
            self.threshold, self.reached = self.requirement.threshold(*(value.numpy() for value in values))

    def state(self) -> dict[str, Any]:
        if self.requirement is None:
            return {}
        return {"requirement": list(astuple(self.requirement)), "threshold": self.threshold, "reached": self.reached}

    def restore(self, state: dict[str, Any]) -> None:
        if self._asked_for and state.get("requirement") == list(astuple(self._asked_for)):
            self.threshold, self.reached = state["threshold"], state["reached"]
        else:
            # New costs may take the place of a saved threshold, but saved costs must not hide a new requirement.
            require(
                self.requirement is self._asked_for, "a required recall or precision is tuned by `fit`, without costs"
            )

    def predictions(self, outputs: Tensor) -> dict[str, Tensor]:
        return {"probabilities": self.log_probabilities(outputs).exp(), "prediction": self.decide(outputs)}

    def table(self, outputs: Tensor) -> pd.DataFrame:
        predictions = self.predictions(outputs.double())
        table = pd.DataFrame(
            predictions["probabilities"].numpy(), columns=[f"probability_{name}" for name in self.names]
        )
        table.insert(0, "prediction", pd.array(self.names, dtype=str).take(predictions["prediction"].numpy()))
        return table

    def evaluate(self, rows: Batch) -> Evaluation:
        log_probabilities = self.log_probabilities(rows.x)
        scores = self._scores(rows, log_probabilities, self.decide(rows.x))
        scores |= ranking_scores(rows.y.numpy(), log_probabilities.numpy(), rows.weight.numpy(), self.rarest)
        baseline = self._scores(rows, self.log_priors.expand_as(rows.x), self.log_priors.argmax().expand_as(rows.y))
        if "auroc" in scores:
            shares = np.bincount(rows.y.numpy(), rows.weight.numpy()) / float(rows.weight.sum())
            chance = shares[self.rarest] if len(self.names) == 2 else shares[shares > 0].mean()
            baseline |= {"auroc": 0.5, "average_precision": float(chance)}
        return Evaluation(rows, scores, baseline)

    def confusion(self, rows: Batch, predicted: Tensor) -> np.ndarray:
        return confusion(rows.y.numpy(), predicted.numpy(), rows.weight.numpy(), len(self.names))

    def _scores(self, rows: Batch, log_probabilities: Tensor, predicted: Tensor) -> dict[str, float]:
        loss = weighted_mean(-log_probabilities.gather(1, rows.y[:, None])[:, 0], rows.weight)
        return {"loss": loss} | decision_scores(self.confusion(rows, predicted), self.costs.numpy(), self.names)
