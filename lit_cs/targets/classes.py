"""One class for each row: scores > calibrator > probabilities > rule > decision."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from lit_cs._util.class_names import class_number, joining_mark
from lit_cs._util.estimates import Estimate, mean_auroc, stratified_mean
from lit_cs._util.stats import weighted_mean
from lit_cs.batch import Scored
from lit_cs.decisions.calibrators import Calibrator, TemperatureAndBias, class_log_factors, milder_weights
from lit_cs.decisions.costs import Costs
from lit_cs.decisions.later import described
from lit_cs.decisions.options import OF_CLASSES, Decisions
from lit_cs.decisions.pricing import OTHER_COSTS_ALONE
from lit_cs.decisions.priors import real_priors
from lit_cs.decisions.rules import Balanced, DecisionRule
from lit_cs.decisions.threshold import Threshold
from lit_cs.decisions.trust import trust_in
from lit_cs.description import DataDescription
from lit_cs.errors import UserError, listed, require, warn
from lit_cs.losses import CrossEntropy
from lit_cs.losses.base import Loss
from lit_cs.metrics.classes import (
    ClassSummary,
    accuracies,
    answer_metrics,
    defined,
    metrics_by_class,
    probability_metrics,
    recalls_and_precisions,
)
from lit_cs.metrics.ranks import Ranks, ranks_in
from lit_cs.targets.base import Evaluation, RowLosses, RowWeights, Subtask, Target
from lit_cs.targets.kept import rare_rows_first
from lit_cs.targets.many_classes import MANY_CLASSES, MOST_SCORES, BoundedScores, class_sample
from lit_cs.targets.outcomes import Frequencies, Outcomes

if TYPE_CHECKING:
    from lit_cs.weighting import Weighting

_MAX_CLASSES = 100_000
_FEW_ROWS = 10
_CLEARLY_RARER = 35 / 65
_DISTRUSTED = 0.2
_FINEST_RANK = 2048
_WORST_SHOWN = 5
_ROWS_TO_CALIBRATE = 1536
_SCORES_TO_CALIBRATE = 2**22
_UNLEARNED = -20.0
_TEXT = pd.StringDtype(na_value=np.nan)


class Classes(Target):
    """y holds class numbers. Scores are logits: one for each class or, for two classes, class 1's alone."""

    numeric = False
    costs: Costs
    calibrator: Calibrator
    rule: DecisionRule

    def __init__(self, data: DataDescription, decisions: Decisions) -> None:
        super().__init__(data, decisions)
        self.costs = Costs(decisions, data)
        require(not (decisions.actions and self.has_many), f"model.actions are for up to {MANY_CLASSES} classes")
        self.priors = real_priors(decisions.class_priors, data)
        self._prior_shift = (self.priors / real_priors(None, data)).nan_to_num(1.0).log()
        # Copies, since they learn, and the user may give the same objects to another model.
        self.calibrator = deepcopy(decisions.calibrator) or TemperatureAndBias()
        self.rule = deepcopy(decisions.rule_for_classes())
        self.threshold = self.rule if isinstance(self.rule, Threshold) else decisions.threshold()
        self.calibrator.setup(data)
        self.rule.setup(data)
        self.positive = self._rarest()
        """The number of the class that is looked for."""
        self.knows_positive = bool(self.priors[self.positive] < _CLEARLY_RARER * self.priors.max())
        if decisions.positive is not None:
            self.positive = class_number(decisions.positive, self.names, "model.positive")
        elif self.threshold and not self.knows_positive:
            self.positive = class_number(self.threshold.name, self.names, f"model.required_{self.threshold.figure}")
        self.knows_positive |= decisions.positive is not None or self.threshold is not None

    def _rarest(self) -> int:
        """Of the classes in use, or the last among equals."""
        return len(self.priors) - 1 - int(self.priors.masked_fill(self.priors == 0, 2).flip(0).argmin())

    def require_positive(self, what: str) -> None:
        require(
            self.knows_positive,
            f"{what} depends on the class that is looked for, and none of {listed(self.names)} is clearly rare. "
            "Name it with --model.positive",
        )

    @property
    def negative(self) -> int:
        """The number of the commonest other class."""
        return int(self.priors.index_fill(0, torch.tensor(self.positive), -1).argmax())

    @property
    def has_many(self) -> bool:
        return len(self.names) > MANY_CLASSES

    # The data.

    @classmethod
    def names_of(cls, labels: Sequence[np.ndarray]) -> list[str]:
        if labels[0].dtype.kind in "UO":
            return np.unique(labels[0].astype(str)).tolist()
        highest = max(float(np.nanmax(y)) for y in labels)
        require(highest < _MAX_CLASSES, f"classes are numbered from 0, and a label is {highest:g}")
        return [str(number) for number in range(max(int(highest), 1) + 1)]

    @classmethod
    def read(cls, labels: np.ndarray, names: Sequence[str], split: str) -> Tensor:
        if labels.size != len(labels):
            raise UserError(f"a {split} label has the shape {labels.shape[1:]}: {_advice_for(labels)}")
        labels = labels.ravel()
        if labels.dtype.kind in "UO":
            positions = {name: number for number, name in enumerate(names)}
            numbers = np.array([positions.get(str(label), -1) for label in labels])
        else:
            numbers = np.where(np.isin(labels, np.arange(len(names))), labels, -1)
        if (unknown := np.flatnonzero(numbers < 0)).size:
            row = unknown[0]
            raise UserError(f"{split}[{row}] has the label {labels[row]}. The classes are {listed(names)}")
        return torch.from_numpy(numbers).long()

    @classmethod
    def check(cls, y: Tensor, names: Sequence[str]) -> None:
        if y.dim() > 1 and y[0].numel() > 1:
            raise UserError(f"a row's y has the shape {tuple(y.shape[1:])}: {_advice_for(y.numpy())}")
        numbered = y.dim() == 1 and y.dtype == torch.long and y.min() >= 0 and y.max() < len(names)
        require(numbered, "y must hold int64 positions in class_names")

    @classmethod
    def strata(cls, y: Tensor) -> np.ndarray:
        return y.numpy()

    @classmethod
    def rarity_strata(cls, y: Tensor) -> Tensor:
        return y

    @classmethod
    def default_weighting(cls) -> "Weighting":
        from lit_cs.weighting import InverseClassFrequency

        return InverseClassFrequency()

    @classmethod
    def describe(cls, names: list[str], weights: RowWeights) -> dict[str, Any]:
        y = weights.splits.train.y
        column = weights.splits.train.column_weight().double()
        priors = y.bincount(column, minlength=len(names)) / column.sum()
        commonest = names[int(priors.argmax())]
        require(priors.count_nonzero() >= 2, f"training needs rows of two classes, but has only {commonest!r}")
        if absent := [name for name, prior in zip(names, priors, strict=True) if not prior]:
            warn(f"no training row counts for class {listed(absent)}, so the model cannot learn it")
        stands_for = weights.splits.train.multiplicity()
        counts = y.bincount(stands_for * (column > 0), minlength=len(names))
        if few := [name for name, count in zip(names, counts, strict=True) if 0 < count < _FEW_ROWS]:
            warn(
                f"class {listed(few)} has under {_FEW_ROWS} training rows, so expect luck to decide much of its results"
            )
        if mark := joining_mark(names):
            warn(
                f"some classes look like several labels, joined by {mark!r}, and each combination is taken "
                "for a class. "
                f"For several labels a row, give --model MultiLabelClassifier --data.label_separator '{mark}'"
            )
        factors, exact = weights.class_factors()
        later = {name: weights.splits.train.amounts[name] for name in weights.splits.known_later}
        return {
            "later_amounts": described(later, y, column),
            "class_names": names,
            "class_counts": y.bincount(stands_for, minlength=len(names)).round().long().tolist(),
            "class_priors": priors.tolist(),
            "class_weights": factors.tolist(),
            "wants_calibration": not exact,
        }

    @classmethod
    def as_vectors(cls, y: Tensor, names: Sequence[str]) -> Tensor:
        return one_hot(y, len(names))

    @classmethod
    def outcome_masks(cls, y: Tensor) -> Iterator[Tensor]:
        for number in y.unique():
            yield y == number

    @classmethod
    def check_decisions(cls, decisions: Decisions) -> None:
        own = ("actions", "policy", "positive", "class_priors", "calibrator", "rule")
        decisions.require_only((*OF_CLASSES, *own), cls.__name__)
        decisions.require_costs_by_class()
        require(
            not (decisions.actions and decisions.requirements()),
            "a required recall or precision answers with classes: give it or --model.actions, not both",
        )
        require(
            len(decisions.requirements()) <= 1, "one threshold can meet one required recall or precision, for one class"
        )
        threshold = decisions.threshold()
        require(not (decisions.rule and threshold), "give --model.rule or a required recall or precision, not both")

    # Training.

    @classmethod
    def default_loss(cls) -> RowLosses:
        return CrossEntropy()

    def scores(self, outputs: Tensor) -> Tensor:
        if outputs.shape[1:] == (len(self.names),):
            return outputs
        if len(self.names) == 2 and (outputs.dim() == 1 or outputs.shape[-1] == 1):
            logit = outputs[:, None] if outputs.dim() == 1 else outputs
            outputs = torch.cat([torch.zeros_like(logit), logit], -1)
        return super().scores(outputs)

    def row_losses(self, loss: Loss, scores: Tensor, y: Tensor) -> Tensor:
        all_logits = self.scores(scores)
        if loss.is_binary_cross_entropy:
            require(len(self.names) == 2, "binary cross-entropy is for two classes")
            share = y if y.dim() == 1 else y[:, 1]
            return loss(all_logits[:, 1] - all_logits[:, 0], share.to(all_logits))
        scores = all_logits if loss.is_row_by_row else scores
        if y.dim() == 1 or loss.takes_shares:
            return loss(scores, y)
        # After mixup, a row has each class's loss by its share.
        each_class = torch.arange(len(self.names), device=y.device)[:, None].repeat(1, len(y))
        return (torch.stack([loss(scores, labels) for labels in each_class], 1) * y).sum(1)

    # Learners.

    @property
    def _learned_classes(self) -> list[int]:
        pairs = zip(self.data.class_priors, self.data.class_weights, strict=True)
        return [number for number, (prior, weight) in enumerate(pairs) if prior and weight]

    def problems(self, y: Tensor) -> list[Subtask]:
        learned = torch.tensor(self._learned_classes)
        outputs = len(learned) if len(learned) > 2 else 1
        return [Subtask("classes", torch.searchsorted(learned, y), torch.isin(y, learned), outputs)]

    def from_learner(self, outputs: Tensor) -> Tensor:
        learned = self._learned_classes
        logits = torch.cat([torch.zeros_like(outputs), outputs], 1) if len(learned) == 2 else outputs
        if len(learned) < len(self.names):
            never = torch.full_like(logits[:, 0], _UNLEARNED)
            columns = dict(zip(learned, logits.unbind(1), strict=True))
            logits = torch.stack([columns.get(number, never) for number in range(len(self.names))], 1)
        return logits + class_log_factors(self.data).to(logits)

    def side_problems(
        self, y: Tensor, amounts: Mapping[str, Tensor], out_of_fold: Callable[[Subtask], Tensor]
    ) -> list[Subtask]:
        return list(self.costs.later.subtasks(y, amounts))

    # Held-out rows.

    def reweighted(self, rows: Scored, *, always: bool = False) -> Scored:
        if not (always or self.decisions.class_priors):
            return rows
        weight = rows.weight * (self.priors / rows.y.bincount(rows.weight, len(self.names)))[rows.y]
        return rows._replace(weight=weight.nan_to_num(0.0) / weight.nanmean())

    def score_store(self, *, bounded: bool, copies: int, is_fitted: bool) -> BoundedScores | None:
        if not self.has_many:
            return None
        most_rows = max(1, MOST_SCORES // (len(self.names) * copies)) if bounded else sys.maxsize
        return BoundedScores(most_rows, self._summarized if is_fitted else None)

    def sample_to_keep(self, rows: Scored) -> Scored | None:
        if self.has_many:  # a sample that a checkpoint could hold would have under one row for each class
            return None
        # A precision rests on those few of the commonest class's rows that look like another class.
        is_common = rows.y == self.data.commonest_class
        alarm = (1 - self.calibrator(rows.scores)[:, self.data.commonest_class].exp()) * is_common
        return rare_rows_first(rows, rows.y, 1 + (alarm / alarm[is_common].mean()).nan_to_num(0.0))

    def fit_calibrator(self, rows: Scored, weighted: Scored, losses: RowLosses) -> None:
        if self.has_many:
            rows = class_sample(rows, max(_ROWS_TO_CALIBRATE, _SCORES_TO_CALIBRATE // len(self.names)))
        self.calibrator.fit(rows._replace(scores=rows.scores.double()))

    def fit_rule(self, rows: Scored) -> None:
        log_probabilities = torch.cat([self.calibrator(part.scores) for part in rows.in_parts()])
        if self.rule.learns:
            self.rule.fit(log_probabilities.double(), rows)
        if self.threshold is self.rule:
            self.learned["tuned_for_priors"] = self.priors.tolist()
        self._weigh_trust(log_probabilities, rows)

    def _weigh_trust(self, log_probabilities: Tensor, rows: Scored) -> None:
        """Of two classes, a weak one is worth answering, unless its rows are very few."""
        is_uncertain = (torch.tensor(self.data.class_counts) < _FEW_ROWS) | (len(self.names) > 2)
        is_uncertain[self.data.commonest_class] = False
        trust = torch.ones(len(self.names), dtype=torch.float64)
        if is_uncertain.any():
            outranked = ranks_in(log_probabilities, rows.y, rows.weight).outranked
            tells = is_uncertain[rows.y] & (rows.weight > 0) & outranked.isfinite()
            other_rows = len(rows.y) - rows.y.bincount()[rows.y]
            outranked = outranked.maximum(0.5 / other_rows.clamp(1, _FINEST_RANK))
            numbers = (is_uncertain.cumsum(0) - 1)[rows.y[tells]]
            group = None if rows.group is None else rows.group[tells]
            weight = rows.weight[tells].double()
            trust[is_uncertain] = trust_in(int(is_uncertain.sum()), numbers, outranked[tells], weight, group)
        self.learned["trust"] = trust.tolist()
        self._apply_trust()

    def _apply_trust(self) -> None:
        if isinstance(self.rule, Balanced) and "trust" in self.learned:
            self.rule.trust(torch.tensor(self.learned["trust"], dtype=torch.float64))

    def validation_loss(self, weighted: Scored, losses: RowLosses) -> float:
        """The cross-entropy of the probabilities, under the training weights or, once those are fitted, milder ones."""
        if self.calibrator.learned:
            weight, log_factors = milder_weights(weighted, self.data)
        else:
            weight = weighted.weight
            log_factors = class_log_factors(self.data) / self.data.temper
        each = [
            cross_entropy(self.calibrator(part.scores) + log_factors.to(part.scores), part.y, reduction="none")
            for part in weighted.in_parts()
        ]
        return weighted_mean(torch.cat(each), weight)

    def summary(self, rows: Scored) -> ClassSummary:
        """Each row's answer, and what the metrics need of its probabilities."""
        if rows.summary:
            return rows.summary
        summaries, log_probabilities = zip(*map(self._summarized, rows.in_parts()), strict=True)
        summary = ClassSummary.joined(summaries)
        if len(self.names) == 2:
            return summary
        return summary.ranked(ranks_in(torch.cat(log_probabilities), rows.y, rows.weight))

    def _summarized(self, rows: Scored) -> tuple[ClassSummary, Tensor]:
        log_probabilities = self.log_probabilities(rows.scores)
        answers = self.predictions(rows.scores, rows.amounts)["prediction"]
        return ClassSummary.of(log_probabilities, rows.y, answers), log_probabilities

    def answers(self, rows: Scored) -> Tensor:
        return rows.summary.answer if rows.summary else self.predictions(rows.scores, rows.amounts)["prediction"]

    def figures(self, rows: Scored) -> dict[str, float]:
        found = self._metrics_of(rows, self.summary(rows))
        if len(self.names) == 2:
            found |= self._ranking_of_positive(rows, self.log_probabilities(rows.scores))
        return found

    def evaluate(self, rows: Scored, losses: RowLosses, *, with_baseline: bool = True) -> Evaluation:
        if self.has_many:
            rows = rows._replace(summary=self.summary(rows))
        if self.costs.given:
            answers, name = self.costs.baseline(rows.y, rows.weight, rows.amounts)
        else:
            answers = self.priors.argmax().expand_as(rows.y)
            name = "always majority"
        evaluation = Evaluation(rows, self.figures(rows), {}, name)
        if with_baseline:
            evaluation = evaluation._replace(baseline=self._baseline(rows, answers))
        return self._with_each_class(evaluation) if with_baseline and self.has_many else evaluation

    def _baseline(self, rows: Scored, answers: Tensor) -> dict[str, float]:
        log_priors = self.priors.clamp(min=1e-12).log()[None]
        if self.decisions.policy is not None:  # it has no probabilities
            return self.costs.metrics(rows, answers)
        summary = ClassSummary.of(log_priors, rows.y, answers)
        if len(self.names) > 2:
            all_tied = Ranks(torch.zeros_like(rows.weight), torch.ones_like(rows.weight))
            return self._metrics_of(rows, summary.ranked(all_tied))
        return self._metrics_of(rows, summary) | self._ranking_of_positive(rows, log_priors.expand(len(rows.y), -1))

    def _with_each_class(self, evaluation: Evaluation) -> Evaluation:
        """Of many classes, the worst few are shown."""
        rows = evaluation.rows
        scored = rows.summary.answer, rows.y, rows.weight
        worst = self.worst_first(rows)[:_WORST_SHOWN]
        return evaluation._replace(
            figures=evaluation.figures | metrics_by_class(*scored, self.names, worst),
            details=metrics_by_class(*scored, self.names, range(len(self.names))),
        )

    def worst_first(self, rows: Scored) -> list[int]:
        """The classes that are present, by their recall. Among equals, the one that has most rows comes first."""
        recall = recalls_and_precisions(self.answers(rows), rows.y, rows.weight, len(self.names))[0]
        mass = rows.y.bincount(rows.weight, len(self.names))
        return np.lexsort((-mass.numpy(), recall.numpy()))[: int(mass.count_nonzero())].tolist()

    def _metrics_of(self, rows: Scored, summary: ClassSummary) -> dict[str, float]:
        """docs/reference.md defines each."""
        found = probability_metrics(summary, rows.y, rows.weight, len(self.names))
        if self.costs.has_actions:
            shares = summary.answer.bincount(rows.weight, len(self.costs.answers)) / rows.weight.sum()
            by_action = {
                f"share/{name}": share for name, share in zip(self.costs.answers, shares.tolist(), strict=True)
            }
            return defined(self.costs.metrics(rows, summary.answer) | by_action | found)
        found |= answer_metrics(summary.answer, rows.y, rows.weight, self.data.class_counts)
        found |= self.costs.metrics(rows, summary.answer)
        shown: Sequence[int] = range(len(self.names))
        if self.has_many:
            shown = [self.positive, self.rule.number] if isinstance(self.rule, Threshold) else [self.positive]
        return defined(found) | metrics_by_class(summary.answer, rows.y, rows.weight, self.names, shown)

    def _ranking_of_positive(self, rows: Scored, log_probabilities: Tensor) -> dict[str, float]:
        from lit_cs.metrics import AUROC, AveragePrecision
        from lit_cs.metrics.measuring import measure

        metrics = {
            "auroc": AUROC(positive=self.positive),
            "average_precision": AveragePrecision(positive=self.positive),
        }
        return measure(metrics, log_probabilities, rows.y, rows.weight)

    def metrics_of_network(self, rows: Scored) -> dict[str, float]:
        highest = rows.scores.argmax(1) if rows.argmax is None else rows.argmax
        found = accuracies(highest, rows.y, rows.weight, self.data.class_counts)
        return {f"argmax_{name}": value for name, value in found.items()}

    def check_fit(self, *, validates: bool) -> None:
        require(
            not (self.costs.given and self.threshold), "give --model.costs or a required recall or precision, not both"
        )
        require(self.costs.given or self.decisions.other_costs is None, OTHER_COSTS_ALONE)
        require(
            validates or not self.rule.learns,
            "a threshold is tuned on held-out rows: give --data.folds 5, or raise --data.val_fraction",
        )

    def caveats(
        self, *, needs_calibrator: bool = False, validated: Tensor | None = None, tested: Scored | None = None
    ) -> Iterator[str]:
        if needs_calibrator and not (self.decisions.calibrator or self.calibrator.learned):
            yield (
                "the probabilities are not calibrated, and decisions by cost or threshold may be far off. That takes "
                "held-out rows of two classes or more: raise --data.val_fraction or, for a task, give --data.folds 5"
            )
        if tested is not None:
            present = tested.y.bincount(tested.weight, len(self.names))
            if absent := [name for name, weight in zip(self.names, present, strict=True) if not weight]:
                yield f"no test row has the class {listed(absent)}, so it is left out of the averages"
        elif (held_out := validated if self.kept is None else self.kept.y) is not None:
            scored = set(held_out.unique().tolist())
            if unscored := [
                name for number, name in enumerate(self.names) if self.priors[number] and number not in scored
            ]:
                yield (
                    f"no held-out row has the class {listed(unscored)}, as when its rows lie in one group or span of "
                    "time, so the validation scores leave it out, and its probability may be far off"
                )
        if isinstance(self.rule, Threshold) and self.rule.is_tuned:
            yield from self.rule.caveats()
        if isinstance(self.rule, Balanced):
            trust = zip(self.names, self.learned.get("trust", ()), self.data.class_priors, strict=False)
            usual = max(self.data.class_priors)
            if unfound := [name for name, factor, prior in trust if factor < _DISTRUSTED and 0 < prior < usual / 2]:
                yield f"held-out rows show no sign that class {listed(unfound)} can be found, so it is seldom answered"

    # Checks.

    def outcomes(self, rows: Scored) -> Outcomes | None:
        if self.has_many:  # `ece` speaks for them
            return None
        truth = one_hot(rows.y, len(self.names)).double()
        weight = rows.weight[:, None].expand_as(truth)
        expected = self.log_probabilities(rows.scores).exp()
        return Frequencies(expected, truth, weight, rows.units(), self.positive, self._cause_of_bias())

    def _cause_of_bias(self) -> str:
        if not (self.calibrator.learned or self.decisions.calibrator):
            return "They are not calibrated on held-out rows: give --data.folds 5"
        return (
            "The class's rate has probably changed, or one of the two sets of rows was sampled by class: give its real "
            "rate as --model.class_priors, give a --data.weight_column, or train again on recent rows"
        )

    def skill(self, rows: Scored) -> tuple[str, Estimate] | None:
        numbers = [self.positive] if len(self.names) == 2 else list(range(len(self.names)))
        has = rows.y[:, None] == torch.tensor(numbers)
        scores = self.calibrator(rows.scores)[:, numbers]
        auroc = mean_auroc(scores, has, rows.weight[:, None].expand_as(has), rows.units())
        return auroc and ("AUROC", auroc)

    def regret(self, rows: Scored) -> tuple[str, Estimate] | None:
        if isinstance(self.rule, Threshold):
            return None
        answers = self.answers(rows)
        if self.costs.given:
            return "cost", self.costs.regret(rows, answers)
        present = int(rows.y.bincount(rows.weight).count_nonzero())
        shortfall = 1 / present - (answers == rows.y).double()
        estimate = stratified_mean(shortfall, rows.weight, rows.y, rows.units(), least_variance=0.25)
        return ("balanced accuracy", estimate) if present > 1 else None

    # New rows.

    def log_probabilities(self, scores: Tensor) -> Tensor:
        """For the real class frequencies."""
        return self._for_real_priors(self.calibrator(scores))

    def _for_real_priors(self, calibrated: Tensor) -> Tensor:
        return (calibrated + self._prior_shift.to(calibrated)).log_softmax(1)

    def predictions(self, scores: Tensor, amounts: Tensor | None = None) -> dict[str, Tensor]:
        calibrated = self.calibrator(scores)
        probabilities = self._for_real_priors(calibrated).exp()
        # The default rule answers the likeliest class once the weighting has balanced the classes. It gets the
        # probabilities for the training rows' frequencies, so that `class_priors` does not move it.
        answers = self.rule(calibrated, self.costs.expected(probabilities, amounts))
        return {"probabilities": probabilities, "prediction": answers}

    def table(self, scores: Tensor, amounts: Tensor | None = None) -> pd.DataFrame:
        found = self.predictions(scores, amounts)
        columns = zip(self.names, found["probabilities"].numpy().T, strict=True)
        probabilities = {f"probability_{name}": column for name, column in columns}
        return pd.DataFrame(
            {"prediction": _named(found["prediction"], self.costs.answers), **probabilities}, copy=False
        )

    def truth(self, y: Tensor) -> pd.DataFrame:
        return pd.DataFrame({"truth": _named(y, self.names)})

    def held_out_table(self, rows: Scored) -> pd.DataFrame:
        if not self.has_many:
            return super().held_out_table(rows)
        summary = self.summary(rows)
        table = self.truth(rows.y)
        table["prediction"] = _named(summary.answer, self.names)
        table["truth_probability"] = summary.log_probability.exp().numpy()
        for place, (numbers, probabilities) in enumerate(
            zip(summary.likeliest.T, summary.probabilities.T, strict=True)
        ):
            table[f"top_{place + 1}"] = _named(numbers, self.names)
            table[f"top_{place + 1}_probability"] = probabilities.numpy()
        return table

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        if self.threshold and self.threshold is not self.rule:
            # New costs take the place of a saved threshold, and a new requirement takes that of saved costs.
            self.threshold.setup(self.data)
            self.threshold.restore(state["rule"])
            if not self.threshold.is_tuned:
                require(self.kept is not None, "a required recall or precision is tuned by `fit`, without costs")
                self.rule = self.threshold
        self._apply_trust()
        if isinstance(self.rule, Threshold):
            self._retune(self.rule)

    def _retune(self, threshold: Threshold) -> None:
        """For a new requirement, or for a precision under new priors."""
        tuned_for = self.learned.get("tuned_for_priors", self.priors)
        is_outdated = threshold.figure == "precision" and not np.allclose(tuned_for, self.priors)
        if threshold.is_tuned and not is_outdated:
            return
        if self.kept is None:
            if is_outdated:
                warn(
                    "this threshold was tuned for other class_priors, and its precision will not hold. The "
                    "checkpoint keeps no held-out rows to tune it on again: fit with the new priors"
                )
            return
        rows = self.reweighted(self.kept)
        threshold.fit(self.calibrator(rows.scores), rows)
        self.learned = self.learned | {"tuned_for_priors": self.priors.tolist()}
        for caveat in threshold.caveats() if threshold.is_tuned else ():
            warn(caveat)


def _named(numbers: Tensor, names: Sequence[str]) -> Any:
    return pd.array(np.array(names, object)[numbers.numpy()], dtype=_TEXT)


def _advice_for(labels: np.ndarray) -> str:
    """What to do with labels that hold several values for each row."""
    if labels.dtype.kind not in "fiub":
        return "give one class for each row"
    known = labels[~np.isnan(labels.astype(float))]
    if labels.ndim > 2 and (known % 1 == 0).all():
        return "a mask is for the Segmenter"
    if not np.isin(known, (0, 1)).all():
        return "give one class or, for numbers, use the Regressor"
    if (labels.sum(1) == 1).all():
        return "give one-hot labels as class numbers, y.argmax()"
    return "several labels for each row are for the MultiLabelClassifier"
