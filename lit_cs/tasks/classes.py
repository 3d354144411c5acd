"""What all tasks with classes share: probabilities, decisions and their figures."""

from dataclasses import replace
from functools import partial
from typing import Any

from torch.nn.functional import cross_entropy
from torchmetrics import Metric

from lit_cs.batch import DataDescription, Needs, Scored
from lit_cs.errors import listed, require, warn
from lit_cs.metrics.figures import OwnMetrics, class_figures
from lit_cs.model import Calibrator, DecisionRule, TemperatureAndBias, TrainedModel
from lit_cs.model.calibrators import class_log_factors, milder_weights
from lit_cs.model.checkpoints import own_entry
from lit_cs.model.costs import cost_columns
from lit_cs.model.rules import Balanced, LeastCost
from lit_cs.model.threshold import Threshold
from lit_cs.stats import weighted_mean
from lit_cs.tasks.base import WeightedTask
from lit_cs.tasks.scoring import Evaluation


class ClassTask(WeightedTask):
    """The options that turn class scores into decisions. None of them changes a training step.

    Args:
        costs: Costs by true class, then predicted class, such as `{bad: {good: 5}}`; a name means that column. One
            that is left out is 1, or 0 on the diagonal. Predictions then minimise the expected cost.
        class_priors: The classes' real shares, such as `{bad: 0.01}`, if they are not the training rows'.
        required_recall: One class and the recall it must reach, such as `{bad: 0.9}`. Its threshold is tuned on
            the validation rows.
        required_precision: The same, for precision.
        confidence: The chance with which a required recall must hold on new rows. 0 asks only that it holds on the
            validation rows.
        logit_adjustment: Without costs, subtract this multiple of the log prior from the scores.
        calibrator: From scores to probabilities. By default TemperatureAndBias, fitted where the scores need it.
        rule: A decision rule of your own. Costs then only price its decisions.
        probability_metrics: More torchmetrics metrics, by name, which get the probabilities.
    """

    def __init__(
        self,
        *,
        costs: dict[Any, dict[Any, float | str]] | None = None,
        class_priors: dict[Any, float] | None = None,
        required_recall: dict[Any, float] | None = None,
        required_precision: dict[Any, float] | None = None,
        confidence: float = 0.9,
        logit_adjustment: float = 0.0,
        calibrator: Calibrator | None = None,
        rule: DecisionRule | None = None,
        probability_metrics: dict[str, Metric] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require(0 <= confidence < 1, f"confidence must be at least 0 and under 1, got {confidence}")
        thresholds = [
            Threshold(figure, name, level, logit_adjustment, confidence)
            for figure, levels in (("recall", required_recall), ("precision", required_precision))
            for name, level in (levels or {}).items()
        ]
        require(len(thresholds) <= 1, "one threshold can meet one required recall or precision, for one class")
        require(not (rule and thresholds), "give --model.rule or a required recall or precision, not both")
        self.costs, self.class_priors = costs, class_priors
        self.logit_adjustment, self.calibrator = logit_adjustment, calibrator
        self.threshold = thresholds[0] if thresholds else None
        self.rule = rule or (LeastCost() if costs else self.threshold or Balanced(logit_adjustment))
        self.probability_metrics = OwnMetrics(probability_metrics, "model.probability_metrics")

    @property
    def scores_are_log_odds(self) -> bool:
        """Whether undoing the class weights is all that the scores need."""
        return True

    @property
    def needs(self) -> Needs:
        # A metric without weights cannot be given a weighted sample, nor can a threshold's promise rest on one.
        unsampled = super().needs.every_held_out_row or self.rule.learns or self.probability_metrics.metrics
        return replace(super().needs, every_held_out_row=bool(unsampled), cost_columns=cost_columns(self.costs))

    def build_model(self, data: DataDescription) -> TrainedModel:
        return TrainedModel(
            description=data,
            network=self.build_network(data),
            calibrator=self.calibrator or TemperatureAndBias(),
            rule=self.rule,
            costs=self.costs,
            class_priors=self.class_priors,
        )

    def on_fit_start(self) -> None:
        super().on_fit_start()
        require(not (self.costs and self.threshold), "give --model.costs or a required recall or precision, not both")
        require(
            self.data.validates or not self.rule.learns,
            "a threshold is tuned on held-out rows: give --data.folds 5, or raise --data.val_fraction",
        )

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        if self.threshold and self.threshold is not self.rule:
            # New costs may take the place of a saved threshold, but saved costs must not hide a new requirement.
            self.threshold.setup(self.model.description)
            self.threshold.restore(own_entry(checkpoint)["model"]["rule"])
            require(self.threshold.is_tuned, "a required recall or precision is tuned by `fit`, without costs")

    def learn_from(self, rows: Scored, weighted: Scored) -> None:
        if self.trainer.state.fn == "fit" and (
            self.calibrator or self.model.calibrator.learned or not self.scores_are_log_odds
        ):
            self.model.calibrator.fit(rows)
        self.rule.fit(self.model.calibrator(rows.scores), rows)

    def validation_loss(self, rows: Scored) -> float:
        """The cross-entropy of the probabilities, under the training weights or, once those are fitted, milder ones."""
        calibrator, data = self.model.calibrator, self.model.description
        weight, log_factors = (
            milder_weights(rows, data) if calibrator.learned else (rows.weight, class_log_factors(data) / data.temper)
        )
        losses = cross_entropy(calibrator(rows.scores) + log_factors, rows.y, reduction="none")
        return weighted_mean(losses, weight)

    def as_in_use(self, rows: Scored) -> Scored:
        if not self.class_priors:
            return rows
        weight = rows.weight * (self.model.priors / rows.y.bincount(rows.weight, len(self.model.names)))[rows.y]
        return rows._replace(weight=weight.nan_to_num(0.0) / weight.nanmean())

    def evaluate(self, rows: Scored, model: TrainedModel) -> Evaluation:
        costs, priced = model.costs.incurred(rows.y, rows.amounts), model.costs.given
        standard = partial(class_figures, rows, names=model.names, costs=costs, positive=model.rarest, priced=priced)
        probabilities, answers = model.predictions(rows.scores, rows.amounts).values()
        figures = standard(model.log_probabilities(rows.scores), answers)
        single, baseline = (rows.weight @ costs).argmin() if priced else model.priors.argmax(), {}
        if self.trainer.state.fn != "fit":
            always = model.priors.clamp(min=1e-12).log().expand_as(probabilities), single.expand_as(answers)
            baseline = standard(*always)
        name = f"always {model.names[single]!r}" if priced else "always majority"
        return Evaluation(rows, figures, baseline, name).overridden(
            self.own_metrics(answers, rows.y, rows.weight, model.names, model.rarest)
            | self.probability_metrics(probabilities, rows.y, rows.weight, model.names, model.rarest)
        )

    def on_train_end(self) -> None:
        super().on_train_end()
        if not (self.scores_are_log_odds or self.calibrator or self.model.calibrator.learned):
            warn(
                "the probabilities are not calibrated, and decisions by cost or threshold may be far off. That takes "
                "held-out rows of two classes or more: give --data.folds 5, or raise --data.val_fraction"
            )
        self._warn_of_threshold()

    def on_test_end(self) -> None:
        if "test" in self.evaluations:
            rows = self.evaluations["test"].rows
            present = rows.y.bincount(rows.weight, len(self.model.names))
            if absent := [name for name, weight in zip(self.model.names, present, strict=True) if not weight]:
                warn(f"no test row has the class {listed(absent)}, so it is left out of the averages")
        self._warn_of_threshold()

    def _warn_of_threshold(self) -> None:
        if isinstance(self.rule, Threshold) and self.rule.is_tuned:
            for caveat in self.rule.caveats():
                warn(caveat)
