"""Any number of labels for each row. Each is a two-class problem, with its own logit, calibration and threshold."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from lit_cs._util.class_names import by_class_number
from lit_cs._util.estimates import Estimate, mean_auroc, outranked_shares, stratified_mean
from lit_cs._util.per_device import PerDevice
from lit_cs.batch import Scored
from lit_cs.decisions.options import OF_CLASSES, Decisions
from lit_cs.decisions.pricing import OTHER_COSTS_ALONE
from lit_cs.decisions.trust import trust_in
from lit_cs.description import DataDescription
from lit_cs.errors import UserError, listed, require, warn
from lit_cs.losses.base import Loss
from lit_cs.losses.classes import ForClasses
from lit_cs.multilabel.decisions import LabelCalibrator, LabelCosts, LabelThresholds
from lit_cs.multilabel.weighting import FEW_ROWS, cell_weights, heaviest_cells
from lit_cs.subtask import Subtask
from lit_cs.targets.base import Evaluation, RowLosses, RowWeights, Target
from lit_cs.targets.kept import rare_rows_first
from lit_cs.targets.outcomes import Frequencies, Outcomes

if TYPE_CHECKING:
    from lit_cs.weighting import Weighting

_NEVER = 1e30

_CAUSE_OF_BIAS = "The label's rate has probably changed: give it as --model.class_priors, or train again on recent rows"


class Labels(Target):
    """Any number of labels for each row.

    y is (rows, labels) of 0 and 1. NaN is unknown, and counts in no loss and no metric.
    """

    numeric = False
    extensions: ClassVar = {
        "analysis": "lit_cs.multilabel.analysis:LabelsView",
        "blend": "lit_cs.multilabel.blend:OfLabels",
        "columns": "lit_cs.multilabel.columns:LabelColumns",
        "images": "lit_cs.multilabel.images:LabelledImages",
    }
    costs: LabelCosts
    calibrator: LabelCalibrator

    def __init__(self, data: DataDescription, decisions: Decisions) -> None:
        super().__init__(data, decisions)
        self.calibrator = LabelCalibrator()
        self.calibrator.setup(data)
        self.costs = LabelCosts(decisions, data)
        self.thresholds = LabelThresholds(decisions, data)
        self.trained_priors = torch.tensor(data.class_priors, dtype=torch.float64)
        self.priors = self.trained_priors.clone()
        for number, share in by_class_number(decisions.class_priors or {}, self.names, "model.class_priors").items():
            require(0 < share < 1, f"model.class_priors are each label's share of the rows, but one is {share}")
            self.priors[number] = share
        self._prior_shift = (self.priors.logit() - self.trained_priors.logit()).nan_to_num(0.0, 0.0, 0.0)
        balanced_from = self.trained_priors.logit(1e-9) * (1 + decisions.logit_adjustment)
        balanced_from[self.trained_priors == 0] = _NEVER
        balanced_from[self.trained_priors == 1] = -_NEVER
        self._balanced_from = balanced_from.tolist()
        self._priced = self.costs.priced.tolist()
        self._label_weights = PerDevice(data.class_weights)

    # The data.

    @classmethod
    def names_of(cls, labels: Sequence[np.ndarray]) -> list[str]:
        return [str(number) for number in range(labels[0][0].size)]

    @classmethod
    def read(cls, labels: np.ndarray, names: Sequence[str], split: str) -> Tensor:
        require(
            labels.dtype.kind in "fiub" and labels.shape[1:] == (len(names),),
            f"a {split} row's y must hold a 0 or 1 for each label. For one class a row, use the Classifier",
        )
        y = torch.tensor(labels, dtype=torch.float32)
        if (wrong := ((y != 0) & (y != 1) & ~y.isnan()).any(1).nonzero()).numel():
            raise UserError(
                f"{split}[{int(wrong[0])}] has the y {labels[int(wrong[0])]}: a label is 0, 1 or NaN for unknown"
            )
        return y

    @classmethod
    def check(cls, y: Tensor, names: Sequence[str]) -> None:
        require(
            y.shape[1:] == (len(names),) and y.is_floating_point() and ((y == 0) | (y == 1) | y.isnan()).all(),
            f"y must hold floats of 0, 1 or NaN for each of the {len(names)} labels. For one class a row, use "
            "the Classifier",
        )

    @classmethod
    def strata(cls, y: Tensor) -> np.ndarray:
        return cls.rarity_strata(y).numpy()

    @classmethod
    def rarity_strata(cls, y: Tensor) -> Tensor:
        """Each row's rarest label, counted from 1, or 0 if it has none."""
        present = y == 1
        rarest = torch.where(present, present.sum(0), len(y) + 1).argmin(1)
        return (rarest + 1) * present.any(1)

    @classmethod
    def default_weighting(cls) -> "Weighting":
        from lit_cs.weighting import InverseClassFrequency  # here, since predicting needs no scikit-learn

        return InverseClassFrequency(power=0.5)

    @classmethod
    def weighting_of_rows(cls, weighting: "Weighting", temper: float) -> tuple["Weighting", float]:
        from lit_cs.multilabel.weighting import OfLabels

        return OfLabels(weighting) if weighting.by_class else weighting, temper

    @classmethod
    def describe(cls, names: list[str], weights: RowWeights) -> dict[str, Any]:
        rows = weights.splits.train
        column = rows.column_weight().double()
        present = (rows.y == 1).double()
        absent = (rows.y == 0).double()
        counts = present[column > 0].sum(0)
        require(counts.any(), "no training row has any label")
        fewest = counts.minimum(absent[column > 0].sum(0))
        if few := [name for name, count in zip(names, fewest, strict=True) if count < FEW_ROWS]:
            warn(
                f"label {listed(few)} has under {FEW_ROWS} training rows with it, or without it, so expect "
                "luck to decide much of its results"
            )
        by_label = hasattr(weights.weighting, "label_weights")
        require(
            not (by_label and weights.from_epoch),
            "labels take no --data.weights_from_epoch: for two stages, use init_from",
        )
        label_weights = getattr(weights.weighting, "label_weights", torch.ones(len(names)))
        return {
            "class_names": names,
            "class_counts": counts.long().tolist(),
            "class_priors": ((column @ present) / (column @ (present + absent))).nan_to_num(0.0).tolist(),
            "class_weights": label_weights.tolist(),
            "summary": {"has_enough_rows": (fewest >= FEW_ROWS).tolist(), "has_unknown": bool(rows.y.isnan().any())},
        }

    @classmethod
    def check_decisions(cls, decisions: Decisions) -> None:
        require(
            not (decisions.calibrator or decisions.rule),
            "a calibrator or rule of your own is for one class a row, not for labels",
        )
        decisions.require_only((*OF_CLASSES, "class_priors"), cls.__name__)
        decisions.require_costs_by_class()

    # Training.

    @classmethod
    def default_loss(cls) -> RowLosses:
        return nn.BCEWithLogitsLoss()

    def row_losses(self, loss: Loss, scores: Tensor, y: Tensor) -> Tensor:
        scores = self.scores(scores)
        known = ~y.isnan()
        y = y.nan_to_num(0.0).to(scores.dtype)
        if isinstance(loss, ForClasses):
            require(not loss.uses_class_counts, f"{type(loss).__name__} is a loss for one class a row, not for labels")
            pairs = torch.stack([torch.zeros_like(scores), scores], 2).flatten(0, 1)
            without = torch.zeros(len(pairs), dtype=torch.long, device=y.device)
            losses = torch.lerp(loss(pairs, without).view_as(y).to(y), loss(pairs, without + 1).view_as(y).to(y), y)
        else:
            require(not loss.is_softmax, "cross-entropy is for one class a row. Labels take BCEWithLogitsLoss")
            losses = loss(scores, y)
        if losses.shape == y.shape:
            return (losses * known * self._shares_of_row(y)).mean(1)
        require(
            not self.data.summary["has_unknown"],
            "some labels are unknown, so the loss must return a value for each row and label",
        )
        return losses

    def _shares_of_row(self, y: Tensor) -> Tensor:
        """Each cell's weight over its row's. The row's on all its cells would bend what the other labels learn."""
        cells = cell_weights(y, self._label_weights.on(y.device)) ** self.data.temper
        return cells / cells.amax(1, keepdim=True).clamp(min=1e-30)

    def problems(self, y: Tensor) -> list[Subtask]:
        return [Subtask("labels", y, ~y.isnan().all(1), len(self.names))]

    def from_learner(self, outputs: Tensor) -> Tensor:
        return outputs + self.data.temper * self._label_weights.on(outputs.device).clamp(min=1e-12).log().to(outputs)

    # Held-out rows.

    def fit_calibrator(self, rows: Scored, weighted: Scored, losses: RowLosses) -> None:
        self.calibrator.fit(rows)

    def fit_rule(self, rows: Scored) -> None:
        self._tune(rows)
        few = [number for number, count in enumerate(self.data.class_counts) if count < FEW_ROWS]
        trust = torch.ones(len(self.names), dtype=torch.float64)
        if few:
            weight = self.counted_cells(rows)[:, few]
            cases, numbers, outranked = outranked_shares(rows.scores[:, few], rows.y[:, few] == 1, weight)
            group = None if rows.group is None else rows.group[cases]
            trust[few] = trust_in(len(few), numbers, outranked, weight[cases, numbers].double(), group)
        self.learned["trust"] = trust.tolist()

    def _tune(self, rows: Scored) -> None:
        self.thresholds.fit(self.calibrator(rows.scores), rows, self.counted_cells(rows))
        self.learned = self.learned | {"tuned_for_priors": self.priors.tolist()}

    def sample_to_keep(self, rows: Scored) -> Scored:
        return rare_rows_first(rows, self.rarity_strata(rows.y))

    def validation_loss(self, weighted: Scored, losses: RowLosses) -> float:
        """Each label's log loss over that of knowing its rate alone, so that all labels count alike."""
        heaviest = heaviest_cells(weighted.y, self.data.class_weights)
        weight = (weighted.weight / heaviest)[:, None] * ~weighted.y.isnan()
        y = weighted.y.double().nan_to_num(0.0)
        logits = self.calibrator(weighted.scores)
        own = (binary_cross_entropy_with_logits(logits, y, reduction="none") * weight).sum(0) / weight.sum(0)
        rate = (y * weight).sum(0) / weight.sum(0)
        ratios = own / (torch.special.entr(rate) + torch.special.entr(1 - rate))
        usable = ratios.isfinite()
        enough = usable & torch.tensor(self.data.summary["has_enough_rows"])
        return float(ratios[enough if enough.any() else usable].mean().nan_to_num(float(own.nanmean())))

    def mean_loss(self, rows: Scored, losses: RowLosses) -> float:
        """The log loss of the calibrated probabilities, over the known cells."""
        weight = self.counted_cells(rows)
        y = rows.y.double().nan_to_num(0.0)
        return float(
            binary_cross_entropy_with_logits(self.logits(rows.scores), y, weight, reduction="sum") / weight.sum()
        )

    def counted_cells(self, rows: Scored) -> Tensor:
        """(rows, labels): 0 where a label is unknown, and under `class_priors` such that it has its real share."""
        weight = rows.weight[:, None] * ~rows.y.isnan()
        rate = (weight * (rows.y == 1)).sum(0) / weight.sum(0)
        factor = torch.where(rows.y == 1, self.priors / rate, (1 - self.priors) / (1 - rate)).nan_to_num(1.0, 1.0)
        return torch.where(self.priors != self.trained_priors, weight * factor, weight)

    def figures(self, rows: Scored) -> dict[str, float]:
        return self._metrics_of(
            rows, self.logits(rows.scores), self.predictions(rows.scores, rows.amounts)["prediction"]
        )

    def evaluate(self, rows: Scored, losses: RowLosses, *, with_baseline: bool = True) -> Evaluation:
        baseline = {}
        if with_baseline:
            answers = self.priors > 0.5
            if self.costs.given:
                if_no, if_yes = (self.costs.incurred(rows.y, rows.amounts) * self.counted_cells(rows)).sum(1)
                answers = torch.where(self.costs.priced, if_yes < if_no, answers)
            logits = self.priors.logit(1e-12).expand_as(rows.scores)
            baseline = self._metrics_of(rows, logits, answers.long().expand_as(logits))
        return Evaluation(rows, self.figures(rows), baseline, "the same for all rows")

    def _metrics_of(self, rows: Scored, logits: Tensor, answers: Tensor) -> dict[str, float]:
        from lit_cs.multilabel.metrics import label_metrics

        costs = self.costs.incurred(rows.y, rows.amounts) if self.costs.given else None
        return label_metrics(rows.y, self.counted_cells(rows), logits, answers, self.names, costs)

    def check_fit(self, *, validates: bool) -> None:
        both = [self.names[number] for number in self.thresholds.of_label if self.costs.priced[number]]
        require(self.costs.given or self.decisions.other_costs is None, OTHER_COSTS_ALONE)
        require(not both, f"give label {listed(both)} costs or a required recall or precision, not both")
        absent = [self.names[number] for number in self.thresholds.of_label if not self.data.class_counts[number]]
        require(not absent, f"no training row has the label {listed(absent)}, so no threshold can be tuned for it")
        require(
            validates or not self.thresholds.of_label,
            "a threshold is tuned on held-out rows: give --data.folds 5, or raise --data.val_fraction",
        )

    def caveats(
        self, *, needs_calibrator: bool = False, validated: Tensor | None = None, tested: Scored | None = None
    ) -> Iterator[str]:
        if needs_calibrator and not self.calibrator.learned:
            yield (
                "the probabilities are not calibrated, and decisions by cost or threshold may be far off: raise "
                "--data.val_fraction or, for a task, give --data.folds 5"
            )
        if tested is not None:
            has_both = (tested.weight @ (tested.y == 1).double() > 0) & (tested.weight @ (tested.y == 0).double() > 0)
            if absent := [name for name, scored in zip(self.names, has_both, strict=True) if not scored]:
                yield f"no test row has the label {listed(absent)}, or all do, so it is left out of the averages"
        yield from self.thresholds.caveats()

    # Checks.

    def outcomes(self, rows: Scored) -> Outcomes:
        rarest = int(self.priors.masked_fill(self.priors == 0, 2).argmin())
        truth = (rows.y == 1).double()
        return Frequencies(
            self.logits(rows.scores).sigmoid(), truth, self.counted_cells(rows), rows.units(), rarest, _CAUSE_OF_BIAS
        )

    def skill(self, rows: Scored) -> tuple[str, Estimate] | None:
        auroc = mean_auroc(rows.scores, rows.y == 1, self.counted_cells(rows), rows.units())
        return auroc and ("AUROC", auroc)

    def regret(self, rows: Scored) -> tuple[str, Estimate] | None:
        answers = self.predictions(rows.scores, rows.amounts)["prediction"].bool()
        weight = self.counted_cells(rows)
        if any(self._priced):
            costs = self.costs.incurred(rows.y, rows.amounts) * weight * torch.tensor(self._priced)
            single = torch.where(costs[1].sum(0) < costs[0].sum(0), costs[1], costs[0])
            excess = (torch.where(answers, costs[1], costs[0]) - single).sum(1) / single.abs().sum(1).mean()
            return "cost", stratified_mean(excess, torch.ones(len(excess)), torch.zeros_like(rows.index), rows.units())
        has = rows.y == 1
        weight = weight * ((weight * has).any(0) & (weight * ~has).any(0))
        weight[:, list(self.thresholds.of_label)] = 0
        if not weight.any():
            return None
        strata = 2 * torch.arange(len(self.names)) + has
        units = rows.units()[:, None].expand_as(has)
        return "balanced accuracy", stratified_mean(0.5 - (answers == has).double(), weight, strata, units, 0.25)

    # New rows.

    def logits(self, scores: Tensor) -> Tensor:
        """The calibrated logits, for the labels' real frequencies."""
        return self.calibrator(scores) + self._prior_shift.to(scores)

    def predictions(self, scores: Tensor, amounts: Tensor | None = None) -> dict[str, Tensor]:
        """A label is answered by its costs, or from its tuned threshold, or else where it is likelier than usual."""
        probabilities = self.logits(scores).sigmoid()
        trust = self.learned.get("trust", [1.0] * len(self.names))
        balanced_from = [logit - math.log(factor) for logit, factor in zip(self._balanced_from, trust, strict=True)]
        answers = self.calibrator(scores) >= self.thresholds.over(balanced_from, self._priced).to(scores)
        if self.costs.given:
            answers = torch.where(
                torch.tensor(self._priced, device=scores.device),
                self.costs.pays(probabilities, amounts).long(),
                answers.long(),
            )
        return {"probabilities": probabilities, "prediction": answers.long()}

    def table(self, scores: Tensor, amounts: Tensor | None = None) -> pd.DataFrame:
        found = self.predictions(scores, amounts)
        return pd.concat(
            [self.columns("prediction", found["prediction"]), self.columns("probability", found["probabilities"])],
            axis=1,
        )

    def truth(self, y: Tensor) -> pd.DataFrame:
        return self.columns("truth", y.float()).astype("Int8")

    def columns(self, name: str, values: Tensor) -> pd.DataFrame:
        return pd.DataFrame(values.numpy(), columns=[f"{name}_{label}" for label in self.names])

    def state(self) -> dict[str, Any]:
        return super().state() | {"thresholds": self.thresholds.state()}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.thresholds.restore(state["thresholds"])
        new = self.thresholds.untuned()
        for number in new:  # a new requirement takes the place of saved costs
            self._priced[number] = False
        has_new_priors = not np.allclose(self.learned.get("tuned_for_priors", self.priors), self.priors)
        if self.kept is not None and (new or has_new_priors):
            self._tune(self.kept)
            for caveat in self.thresholds.caveats():
                warn(caveat)
