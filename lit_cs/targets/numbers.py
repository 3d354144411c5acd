"""One or several numbers for each row: scores > calibrator > predictions in the targets' own units."""

from copy import deepcopy
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from lit_cs._util.estimates import Estimate, stratified_mean
from lit_cs._util.per_device import moved
from lit_cs._util.stats import weighted_mean
from lit_cs.batch import Scored
from lit_cs.decisions.calibrators import Calibrator, TargetUnits
from lit_cs.decisions.options import Decisions
from lit_cs.description import DataDescription
from lit_cs.errors import warn
from lit_cs.losses import Squared
from lit_cs.losses.base import Loss
from lit_cs.nn.standardizer import Standardizer
from lit_cs.targets.base import Evaluation, RowLosses, RowWeights, Subtask, Target
from lit_cs.targets.kept import rare_rows_first
from lit_cs.targets.outcomes import Outcomes

if TYPE_CHECKING:
    from lit_cs.weighting import Weighting

_HISTOGRAM_POINTS = 129
_ROWS_FOR_A_STANDARD_ERROR = 20


class Numbers(Target):
    """y is (rows, targets). Scores and losses are in standard deviations of each target, so that all count alike."""

    scales_y = True
    kept_by_init_from: tuple[str, ...] = ("target_mean", "target_std")
    cause_of_bias = (
        "Weights for rare values, and an absolute or Huber loss, move predictions away from the mean. If totals "
        "matter, use configs/table_totals.yaml, or NetTotalsRegressor. Otherwise these rows may have drifted"
    )
    calibrator: Calibrator

    def __init__(self, data: DataDescription, decisions: Decisions) -> None:
        super().__init__(data, decisions)
        self.calibrator = deepcopy(decisions.calibrator) or TargetUnits()
        self.calibrator.setup(data)
        self._scalings: dict[Any, Tensor] = {}

    @classmethod
    def default_weighting(cls) -> "Weighting":
        from lit_cs.weighting import InverseKDE

        return InverseKDE()

    @classmethod
    def describe(cls, names: list[str], weights: RowWeights) -> dict[str, Any]:
        from lit_cs.metrics.regression import common_ranges

        rows = weights.splits.train
        y = rows.y.double().numpy()
        if len(names) > 1 and np.isin(y, (0, 1)).all():
            warn("every target is 0 or 1, and is read as a number. For several labels, use the MultiLabelClassifier")
        # A float64 target lies so far from 0 that a float32 mean would miss it.
        origin = rows.y[0] if rows.y.dtype == torch.float64 else torch.zeros(len(names))
        standardizer = Standardizer().fit(rows.y - origin, weights.train)
        medians = np.quantile(y, 0.5, axis=0, weights=rows.column_weight().numpy(), method="inverted_cdf")
        return {
            "target_names": names,
            "target_signs": [int(column.min() >= 0) - int(column.max() <= 0) for column in y.T],
            "target_mean": (origin + standardizer.mean).tolist(),
            "target_std": standardizer.scale.tolist(),
            "target_median": medians.tolist(),
            "target_common_ranges": [common_ranges(column, weights.counts.numpy()) for column in y.T],
            "target_histogram": [_histogram(column, weights.train.double().numpy()) for column in y.T],
        }

    @classmethod
    def check_decisions(cls, decisions: Decisions) -> None:
        super().check_decisions(replace(decisions, calibrator=None))

    @classmethod
    def default_loss(cls) -> RowLosses:
        return Squared()

    def standardized(self, y: Tensor) -> Tensor:
        """Targets on the scale of the scores."""
        y = y if y.is_floating_point() else y.float()
        # Kept, because copying to a GPU in every step would make it wait.
        key = (y.device, y.dtype)
        if key not in self._scalings:
            with torch.inference_mode(False):
                self._scalings[key] = y.new_tensor([self.data.target_mean, self.data.target_std])
        mean, std = self._scalings[key]
        return (y - mean) / std

    def row_losses(self, loss: Loss, scores: Tensor, y: Tensor) -> Tensor:
        y = moved(self.standardized(y), scores.device)
        return loss(self.scores(scores).to(y.dtype), y)

    def from_own_module(self, outputs: Tensor) -> Tensor:
        return self.standardized(self.scores(outputs))

    def problems(self, y: Tensor) -> list[Subtask]:
        return [Subtask("number", values.float(), values.isfinite()) for values in self.standardized(y).T]

    def fit_calibrator(self, rows: Scored, weighted: Scored, losses: RowLosses) -> None:
        if isinstance(self.calibrator, TargetUnits):
            self.calibrator.fit_line(weighted, losses)
        else:
            self.calibrator.fit(rows)

    def validation_loss(self, weighted: Scored, losses: RowLosses) -> float:
        return self._loss_of(weighted, self.calibrator(weighted.scores), losses)

    def figures(self, rows: Scored) -> dict[str, float]:
        return self._metrics_of(rows, self._predicted(rows.scores))

    def evaluate(self, rows: Scored, losses: RowLosses, *, with_baseline: bool = True) -> Evaluation:
        predicted = self._predicted(rows.scores)
        figures = {"loss": self._loss_of(rows, predicted, losses)} | self.figures(rows)
        baseline = {}
        if with_baseline:
            medians = self._single_answer(rows)
            baseline = {"loss": self._loss_of(rows, medians, losses)} | self._metrics_of(rows, medians)
        return Evaluation(rows, figures, baseline, "always median")

    def _loss_of(self, rows: Scored, predicted: Tensor, losses: RowLosses) -> float:
        return weighted_mean(losses(self.standardized(predicted), rows.y), rows.weight)

    def _metrics_of(self, rows: Scored, predicted: Tensor) -> dict[str, float]:
        """mae, rmse, balanced_mae, mae_common and mae_rare."""
        from lit_cs.metrics.measuring import target_metrics

        return target_metrics(rows, predicted, self.data)

    def _single_answer(self, rows: Scored) -> Tensor:
        return rows.scores.new_tensor(self.data.target_median).expand_as(rows.y)

    def sample_to_keep(self, rows: Scored) -> Scored:
        return rare_rows_first(rows, self.rarity_strata(rows.y))

    def outcomes(self, rows: Scored) -> Outcomes:
        weight = rows.weight[:, None].expand_as(rows.y)
        return Outcomes(self._predicted(rows.scores), rows.y.double(), weight, rows.units(), 0, self.cause_of_bias)

    def skill(self, rows: Scored) -> tuple[str, Estimate] | None:
        single = weighted_mean(self.errors(rows, self._single_answer(rows)), rows.weight)
        telling = len(rows.y) - int(rows.y[:, 0].unique(return_counts=True)[1].max())
        if not single or telling < _ROWS_FOR_A_STANDARD_ERROR:
            return None
        errors = self.errors(rows, self._predicted(rows.scores))
        ratio = weighted_mean(errors, rows.weight) / single
        # The divisor is an estimate too. This is the ratio's variance to first order.
        deviations = (errors - ratio * self.errors(rows, self._single_answer(rows))) / single
        error = stratified_mean(deviations, rows.weight, torch.zeros_like(rows.index), rows.units()).error
        return "the share of a single answer's error that is saved", Estimate(1 - ratio, error)

    def regret(self, rows: Scored) -> tuple[str, Estimate]:
        single = self.errors(rows, self._single_answer(rows))
        excess = self.errors(rows, self._predicted(rows.scores)) - single
        strata = self.rarity_strata(rows.y)
        unit = stratified_mean(single, rows.weight, strata, rows.units()).value
        return "balanced MAE", stratified_mean(excess / (unit or 1), rows.weight, strata, rows.units())

    def errors(self, rows: Scored, predicted: Tensor) -> Tensor:
        return ((predicted - rows.y).abs() / predicted.new_tensor(self.data.target_std)).mean(1)

    def predictions(self, scores: Tensor, amounts: Tensor | None = None) -> dict[str, Tensor]:
        return {"prediction": self._predicted(scores)}

    def _predicted(self, scores: Tensor) -> Tensor:
        """In the targets' units, and never of a sign that a target did not have in training."""
        predicted = self.calibrator(scores)
        if not any(self.data.target_signs or ()):
            return predicted
        return predicted.masked_fill(predicted * predicted.new_tensor(self.data.target_signs) < 0, 0.0)


def _histogram(y: np.ndarray, weight: np.ndarray) -> list[list[float]]:
    values, step = np.linspace(y.min(), y.max(), _HISTOGRAM_POINTS, retstep=True)
    nearest = np.rint((y - y.min()) / (step or 1)).astype(int)
    return [values.tolist(), (np.bincount(nearest, weight, len(values)) / weight.sum()).tolist()]
