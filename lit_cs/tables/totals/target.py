"""Numbers of 0 or more whose sum matters, such as claims or sales: often 0, and with a long tail."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from lit_cs._util.estimates import Estimate, stratified_mean
from lit_cs._util.per_device import moved
from lit_cs._util.stats import weighted_mean
from lit_cs._util.strata import quantile_strata
from lit_cs.batch import Scored
from lit_cs.decisions.options import OF_NUMBERS, Decisions
from lit_cs.description import DataDescription
from lit_cs.errors import listed, require
from lit_cs.losses.base import Loss
from lit_cs.tables.totals.calibrator import TotalsCalibrator
from lit_cs.tables.totals.distribution import TotalsDistribution
from lit_cs.tables.totals.loss import FrequencyAndSeverity
from lit_cs.targets.base import RowLosses, RowWeights, Subtask, Target
from lit_cs.targets.numbers import Numbers
from lit_cs.targets.outcomes import DRIFT

if TYPE_CHECKING:
    from lit_cs.weighting import Weighting

_FEW_ZEROS = 5


class Totals(Numbers):
    """The prediction is the mean: the chance of a value above 0, times its expected size. Each has a score."""

    kept_by_init_from = ("summary",)
    cause_of_bias = DRIFT
    distribution_kind = TotalsDistribution
    single_answer_name = "always mean"
    extensions: ClassVar = {
        "analysis": "lit_cs.tables.totals.analysis:TotalsView",
        "columns": "lit_cs.tables.totals.columns:TotalsColumns",
    }
    calibrator: TotalsCalibrator

    def __init__(self, data: DataDescription, decisions: Decisions) -> None:
        super().__init__(data, decisions)
        self.calibrator = TotalsCalibrator()
        self.calibrator.setup(data)

    @classmethod
    def check(cls, y: Tensor, names: Sequence[str]) -> None:
        super().check(y, names)
        negative = [name for name, values in zip(names, y.T, strict=True) if values.min() < 0]
        require(
            not negative,
            f"the target {listed(negative)} has values under 0, and a total's are 0 or more. Predict gains and losses "
            "as two targets, or use configs/table_regression.yaml with --data.weighting Uniform --model.loss squared",
        )

    @classmethod
    def strata(cls, y: Tensor) -> np.ndarray:
        """The zeros, and tenths of the other values."""
        first = y[:, 0].numpy()
        strata = np.zeros(len(y), int)
        if first.max() > 0:
            strata[first > 0] = 1 + quantile_strata(first[first > 0])
        return strata

    @classmethod
    def rarity_strata(cls, y: Tensor) -> Tensor:
        """The zeros, the other values, and the highest hundredth of those."""
        first = y[:, 0]
        highest = float(np.quantile(first[first > 0], 0.99)) if first.any() else 0.0
        return torch.bucketize(first.contiguous(), first.new_tensor([0.0, highest]))

    @classmethod
    def default_weighting(cls) -> "Weighting":
        return Target.default_weighting()

    @classmethod
    def describe(cls, names: list[str], weights: RowWeights) -> dict[str, Any]:
        rows = weights.splits.train
        weight = rows.column_weight().double()
        occurring = weight @ (rows.y > 0).double()
        never = [name for name, total in zip(names, occurring, strict=True) if not total]
        require(not never, f"the target {listed(never)} is 0 in every training row")
        summary = {
            "log_odds": (occurring / weight.sum()).logit(1e-6).tolist(),
            "has_zeros": ((rows.y[weight > 0] == 0).sum(0) >= _FEW_ZEROS).tolist(),
            "mean_size": (weight @ rows.y.double() / occurring).tolist(),
        }
        return super().describe(names, weights) | {"summary": summary}

    @classmethod
    def num_outputs(cls, data: DataDescription) -> int:
        return 2 * len(data.names)

    @classmethod
    def check_decisions(cls, decisions: Decisions) -> None:
        decisions.require_only(OF_NUMBERS, cls.__name__)

    @classmethod
    def default_loss(cls) -> RowLosses:
        return FrequencyAndSeverity()

    def row_losses(self, loss: Loss, scores: Tensor, y: Tensor) -> Tensor:
        y = moved(self.calibrator.relative(y), scores.device)
        return loss(self.calibrator.centred(self.scores(scores).to(y.dtype)), y)

    def from_own_module(self, outputs: Tensor) -> Tensor:
        return outputs

    def problems(self, y: Tensor) -> list[Subtask]:
        sizes = self.calibrator.relative(y).T
        frequencies = [Subtask("classes", (size > 0).long(), size.isfinite()) for size in sizes[self._has_zeros]]
        return frequencies + [Subtask("size", size.float(), size > 0) for size in sizes]

    def from_learner(self, outputs: Tensor) -> Tensor:
        found = list(outputs.unbind(1))
        pairs = zip(self._has_zeros, self.data.summary["log_odds"], strict=True)
        frequencies = [
            found.pop(0) - usual if has_zeros else torch.zeros_like(outputs[:, 0]) for has_zeros, usual in pairs
        ]
        return torch.stack([*frequencies, *found], 1)

    @property
    def _has_zeros(self) -> list[bool]:
        return self.data.summary["has_zeros"]

    def validation_loss(self, weighted: Scored, losses: RowLosses) -> float:
        return weighted_mean(losses(self.calibrator.lined(weighted.scores), weighted.y), weighted.weight)

    def _own_loss(self, rows: Scored, losses: RowLosses) -> float:
        return self.validation_loss(rows, losses)

    def _baseline_loss(self, rows: Scored, answers: Tensor, losses: RowLosses) -> dict[str, float]:
        return {}

    def _single_answer(self, rows: Scored) -> Tensor:
        summary = self.data.summary
        mean = torch.tensor(summary["log_odds"]).double().sigmoid() * torch.tensor(summary["mean_size"])
        return mean.expand_as(rows.y)

    def _metrics_of(self, rows: Scored, predicted: Tensor, means: Tensor | None = None) -> dict[str, float]:
        deviance = weighted_mean(self.errors(rows, predicted if means is None else means), rows.weight)
        metrics = {"tweedie_deviance": deviance}
        if of_one_mean := weighted_mean(self.errors(rows, self._single_answer(rows)), rows.weight):
            metrics["deviance_explained"] = 1 - deviance / of_one_mean
        return metrics | super()._metrics_of(rows, predicted)

    def errors(self, rows: Scored, predicted: Tensor) -> Tensor:
        """The Tweedie deviance of power 1.5."""
        root = predicted.clamp(min=1e-30).sqrt()
        return (4 * (rows.y.double().sqrt() - root).square() / root).mean(1)

    def _regret_in_error(self, rows: Scored) -> tuple[str, Estimate]:
        single = self.errors(rows, self._single_answer(rows))
        excess = (self.errors(rows, self.calibrator(rows.scores)) - single) / weighted_mean(single, rows.weight)
        return "Tweedie deviance", stratified_mean(excess, rows.weight, torch.zeros_like(rows.index), rows.units())
