"""What `CostSensitive` does with a split's scores: it learns from them, measures them and checks them."""

from collections.abc import Iterable
from typing import Any

import torch

from lit_cs._util import distributed
from lit_cs.batch import Scored
from lit_cs.callbacks import checks
from lit_cs.callbacks.calibration import HeldOutScores, as_averaged, fitted_to, levelled, loss_once_calibrated
from lit_cs.callbacks.scoring import ScoredRows
from lit_cs.data import WeightedDataModule
from lit_cs.data.seen import Seen, sampled_digests, trained_on
from lit_cs.errors import note, warn
from lit_cs.metrics.measuring import OwnMetrics
from lit_cs.model import TrainedModel
from lit_cs.parts import tool
from lit_cs.targets import Evaluation, Target
from lit_cs.targets.base import RowLosses


class Evaluator:
    """For one model. `data` is None for the rows of a plain DataLoader."""

    def __init__(self, metrics: OwnMetrics, probability_metrics: OwnMetrics) -> None:
        self._metrics = metrics
        self._probability_metrics = probability_metrics
        self.evaluations: dict[str, Evaluation] = {}
        self.warnings: list[str] = []
        self.blending: Any = None
        self.scored = ScoredRows()
        """The pass that is under way."""
        self.scored_by_network = ScoredRows()
        """The same, without the blend, if there is one."""
        self._validated: torch.Tensor | None = None
        self._learns = False
        self._summarizes = False
        self._in_fit = False
        self._is_drawn_by_class = False

    def start_fit(self, model: TrainedModel, data: WeightedDataModule, obstacle_to_blend: str | None) -> None:
        self.evaluations.pop("test", None)
        self._validated = None
        self.warnings = []
        self.blending = _blending_for(model)
        if self.blending:
            self.blending.start(model, data, obstacle_to_blend)
        if not model.description.side_outputs:
            return
        if not (model.side or obstacle_to_blend) and (fitted := tool("side fitting")):
            model.side = fitted(model.target, data)
        if not model.side:
            note(
                "No side model serves this model or its inputs, so a number's spread follows its prediction alone, "
                "and a later amount is its class's mean"
            )

    def restore(self, model: TrainedModel) -> None:
        self.evaluations = {}
        self.warnings = []
        self.blending = self.blending.for_restored(model.blend) if self.blending else _blending_for(model)

    def start_pass(self, model: TrainedModel, *, validates: bool, in_fit: bool, needs_every_score: bool) -> None:
        # A later validation of the same model only scores it, unless it has more rows to calibrate on.
        self._learns = validates and (in_fit or not model.is_calibrated_in_full)
        self._in_fit = in_fit
        folds = model.description.folds * validates
        self._summarizes = not (self._learns or folds)
        bounded = not (
            needs_every_score or model.blend or model.target.costs.layout.all or model.description.side_outputs
        )
        store = model.target.score_store(bounded=bounded, copies=1 + folds, is_fitted=self._summarizes)
        self.scored = ScoredRows(store)
        self.scored_by_network = ScoredRows()

    def validate(self, model: TrainedModel, data: WeightedDataModule, losses: RowLosses) -> None:
        """Fit the blend's shares, the calibrator and the rule, and measure the result."""
        self._is_drawn_by_class = data.is_drawn_by_class
        scored = self.scored
        weighted = scored.all_rows()
        by_column = data.held_out(weighted, "val")
        self._validated = by_column.y
        of_network = HeldOutScores(
            scored.with_scores(weighted), scored.with_scores(by_column), scored.by_fold(weighted)
        )
        of_network = levelled(of_network, data)
        # val/loss chooses the network's best epoch, so unlike the other metrics it counts rows as training does.
        if self.blending and self.blending.is_needed:
            loss = loss_once_calibrated(model.target, of_network, losses)
            scores = self.blending.blended(model, data, of_network, losses, refit=self._learns)
            target = fitted_to(model.target, scores, losses, calibrate=self._learns)
            rows = target.reweighted(as_averaged(target, scores.by_column))
        elif scored.is_whole or not self._summarizes:
            target = fitted_to(model.target, of_network, losses, calibrate=self._learns)
            loss = target.validation_loss(as_averaged(target, of_network.weighted), losses)
            rows = target.reweighted(as_averaged(target, of_network.by_column))
        else:  # every row was summarized as it passed
            target = model.target
            loss = target.validation_loss(as_averaged(target, of_network.weighted), losses)
            rows = scored.completed(target.reweighted(by_column))
        model.take_fitted(target, on_a_sample=data.validates_on_a_sample)
        evaluation = self.evaluate(rows, target, losses, with_baseline=not self._in_fit)
        self._record("val", evaluation.overridden({"loss": loss}), target, target.reweighted(by_column))

    def score(self, split: str, model: TrainedModel, data: WeightedDataModule | None, losses: RowLosses) -> None:
        """For rows that nothing is learned from."""
        self._is_drawn_by_class = bool(data and data.is_drawn_by_class)
        target = model.target
        rows = self.scored.all_rows()
        rows = target.reweighted(data.held_out(rows, split) if data else rows)
        of_network = rows.with_scores(self.scored_by_network.all_rows().scores) if model.is_blended else rows
        rows = self.scored.completed(rows) if self._summarizes else self.scored.with_scores(rows)
        self._record(split, self.evaluate(rows, target, losses, with_baseline=not self._in_fit), target, of_network)

    def _record(self, split: str, evaluation: Evaluation, target: Target, of_network: Scored) -> None:
        self.evaluations[split] = evaluation.overridden(target.metrics_of_network(of_network))
        self.scored.release()

    def evaluate(self, rows: Scored, target: Target, losses: RowLosses, *, with_baseline: bool) -> Evaluation:
        """The target's metrics, and the user's."""
        evaluation = target.evaluate(rows, losses, with_baseline=with_baseline)
        own = self._metrics.of(target, rows, "prediction") | self._probability_metrics.of(target, rows, "probabilities")
        bias = checks.bias_metric(target, self._as_assumed(target, rows)) if with_baseline else {}
        return evaluation.overridden(bias | own)

    def check_training(self, target: Target, *, needs_calibrator: bool, will_be_tested: bool) -> None:
        """A test says more than the validation rows can."""
        self._warn(target.caveats(needs_calibrator=needs_calibrator, validated=self._validated))
        if "val" in self.evaluations and not will_be_tested:
            self._warn(checks.against_truth(target, self._as_assumed(target, self.evaluations["val"].rows), "val"))

    def check_test(self, target: Target, data: WeightedDataModule | None, seen: Seen | None) -> None:
        rows = self.evaluations["test"].rows
        self._warn(target.caveats(tested=rows))
        if data:
            digests = sampled_digests(data.tested, target.data)
            count = len(rows.y)
        else:
            digests = torch.cat(distributed.gathered(torch.cat(self.scored.digests)))
            count = len(digests)
        if overlap := trained_on(seen, digests, count):
            self._warn([overlap])
        self._warn(checks.against_truth(target, self._as_assumed(target, rows), "test"))

    def _as_assumed(self, target: Target, rows: Scored) -> Scored:
        """Where the training rows were made imbalanced, the others have other frequencies on purpose."""
        return target.reweighted(rows, always=True) if self._is_drawn_by_class else rows

    def _warn(self, messages: Iterable[str]) -> None:
        for message in messages:
            warn(message)
            if message not in self.warnings:
                self.warnings.append(message)


def _blending_for(model: TrainedModel) -> Any:
    return tool("blend fitting")(model.blend) if model.blend else None
