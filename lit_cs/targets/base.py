"""The base class of the kinds of y.

A saved model predicts with this package, so what only training needs is imported where it is used.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lit_cs._util.estimates import Estimate
from lit_cs._util.nested import plain, row_count
from lit_cs._util.stats import in_enough_digits, weighted_mean
from lit_cs._util.strata import quantile_strata
from lit_cs.batch import Batch, Scored
from lit_cs.decisions.calibrators import Calibrator
from lit_cs.decisions.options import Decisions
from lit_cs.decisions.pricing import Pricing
from lit_cs.decisions.rules import DecisionRule
from lit_cs.description import DataDescription
from lit_cs.errors import UserError, require
from lit_cs.losses.base import Loss
from lit_cs.subtask import Subtask
from lit_cs.targets.kept import unpacked
from lit_cs.targets.outcomes import Outcomes

if TYPE_CHECKING:
    from lit_cs.weighting import Weighting

RowLosses = Callable[[Tensor, Tensor], Tensor]
"""From (rows, outputs) scores and y to each row's loss."""


class Evaluation(NamedTuple):
    """A scored split's metrics, and those of the model that ignores its input."""

    rows: Scored
    figures: dict[str, float]
    baseline: dict[str, float]
    baseline_name: str
    details: Mapping[str, float] = {}
    """Metrics that are too many to log or to print, and go to results.json alone."""

    def overridden(self, metrics: dict[str, float]) -> "Evaluation":
        """With more metrics, or others under the same names, which the baseline's then no longer match."""
        baseline = {name: value for name, value in self.baseline.items() if name not in metrics}
        return self._replace(figures=self.figures | metrics, baseline=baseline)


class RowWeights(Protocol):
    """The training rows and their fitted weighting, as `lit_cs.data.weights` has them."""

    splits: Any
    weighting: "Weighting"
    train: Tensor
    counts: Tensor
    from_epoch: int

    def class_factors(self) -> tuple[Tensor, bool]: ...


class ScoreStore(Protocol):
    """Takes over a split's rows, on the CPU, once their scores are too many to hold."""

    most_rows: int
    """How many may have their scores in memory."""

    def take(self, rows: Scored, by_fold: Tensor | None) -> None:
        """More of this process's rows and, under cross-fitting, every member's scores of them."""

    def all_rows(self) -> Scored:
        """Of all processes, in input order, without their scores."""

    def sample(self, rows: Scored) -> tuple[Scored, Tensor | None]:
        """Some of `all_rows` with their scores, weighted to stand for all; and their scores by fold."""

    def completed(self, rows: Scored) -> Scored:
        """`all_rows` under their final weights, ready for `evaluate`."""


class Target(ABC):
    """A kind of y. The class reads and describes the data; an instance is the end of a model, from scores to answers.

    A subclass writes `default_loss`, `predictions` and `figures`. The rest is as for (rows, targets) numbers.
    """

    numeric = True
    """Whether y is read as numbers, with `target_names`, or as the names of classes, with `class_names`."""
    one_score_a_row = True
    """If so, scores with three axes are an ensemble's, and held-out rows can go to the user's metrics."""
    scales_y = False
    """Whether `row_losses` standardizes y, so that it may need float64 until then."""
    kept_by_init_from: tuple[str, ...] = ()
    """The fields of the description that the scores' meaning depends on, so that fine-tuning keeps them."""
    extensions: ClassVar[dict[str, str]] = {}
    """Where a part finds what it needs for this kind, such as its "columns" in a table: see `parts.for_kind`."""

    def __init__(self, data: DataDescription, decisions: Decisions) -> None:
        self.check_decisions(decisions)
        self.data = data
        self.names = data.names
        self.decisions = decisions
        self.costs = Pricing(decisions, data)
        self.calibrator: Calibrator | None = None
        self.rule: DecisionRule | None = None
        self.learned: dict[str, Any] = {}
        """What `fit_calibrator` or `fit_rule` found, as plain values or tensors. Checkpoints keep it."""
        self.kept: Scored | None = None
        """What `sample_to_keep` gave of the last validation. Checkpoints keep it."""

    # The data, before there is a model.

    @classmethod
    def names_of(cls, labels: Sequence[np.ndarray]) -> list[str]:
        """For a Dataset that gives no names. `labels` holds each split's, the training rows' first."""
        return [f"y{number}" for number in range(labels[0][0].size)]

    @classmethod
    def read(cls, labels: np.ndarray, names: Sequence[str], split: str) -> Tensor:
        """The y of a Dataset's rows. A message calls the rows `split`."""
        require(labels.dtype.kind in "fiub", f"the {split} labels are not numbers: use the Classifier")
        y = in_enough_digits(torch.tensor(labels.reshape(len(labels), -1), dtype=torch.float64))
        require(y.shape[1] == len(names), f"expected {len(names)} target for each {split} row, got {y.shape[1]}")
        if (wrong := (~y.isfinite().all(1)).nonzero()).numel():
            raise UserError(f"{split}[{int(wrong[0])}] has a target that is not finite")
        return y

    @classmethod
    def check(cls, y: Tensor, names: Sequence[str]) -> None:
        """Refuse a y that this kind cannot train on, whichever DataModule gave it."""
        require(y.shape[1:] == (len(names),), f"y must have shape (N, {len(names)})")

    @classmethod
    def strata(cls, y: Tensor) -> np.ndarray:
        """A small number for each row. Splits and folds get their share of each."""
        return quantile_strata(y[:, 0].numpy())

    @classmethod
    def rarity_strata(cls, y: Tensor) -> Tensor:
        """The same for a sample of the rows, which keeps the small strata whole."""
        first = y[:, 0].contiguous()
        return torch.bucketize(first, torch.linspace(first.min(), first.max(), 11)[1:-1])

    @classmethod
    def default_weighting(cls) -> "Weighting":
        from lit_cs.weighting import Uniform

        return Uniform()

    @classmethod
    def weighting_of_rows(cls, weighting: "Weighting", temper: float) -> tuple["Weighting", float]:
        """What gives each row one weight, from the user's choice, and the power that is still to be applied."""
        return weighting, temper

    @classmethod
    def summarize(cls, y: Tensor, weight: Tensor) -> dict[str, Any]:
        """Plain facts about the training rows and their weight column, which a model finds in `self.data.summary`."""
        return {}

    @classmethod
    def describe(cls, names: list[str], weights: RowWeights) -> dict[str, Any]:
        """The fields of the `DataDescription` that are about y."""
        rows = weights.splits.train
        summary = cls.summarize(rows.y, rows.column_weight())
        return {"target_names" if cls.numeric else "class_names": names, "summary": summary}

    @classmethod
    def num_outputs(cls, data: DataDescription) -> int:
        """How many scores the network gives for each row."""
        return len(data.names)

    @classmethod
    def as_vectors(cls, y: Tensor, names: Sequence[str]) -> Tensor:
        """y in a form that can be averaged: what mixup mixes, and what a network's `start_from` gets."""
        return y

    @classmethod
    def check_decisions(cls, decisions: Decisions) -> None:
        decisions.require_only((), cls.__name__)

    @classmethod
    def outcome_masks(cls, y: Tensor) -> Iterator[Tensor]:
        """The rows of each outcome. A cost column that is 0 in all of one's rows gives that outcome away."""
        return iter((y == 0).flatten(1).T)

    # Training.

    @classmethod
    @abstractmethod
    def default_loss(cls) -> RowLosses:
        """A `Loss`, or a function that gives each row's unweighted loss."""

    def scores(self, outputs: Tensor) -> Tensor:
        """The network's outputs as (rows, outputs), or (rows, members, outputs), once their shape is checked."""
        expected = self.num_outputs(self.data)
        scores = outputs[:, None] if outputs.dim() == 1 else outputs
        if scores.dim() > 3 or scores.shape[-1] != expected:
            raise UserError(f"the network must return (rows, {expected}), but returned {tuple(outputs.shape)}")
        return scores

    def row_losses(self, loss: Loss, scores: Tensor, y: Tensor) -> Tensor:
        """Call `loss` on one network's outputs, with those and y in the form that it takes."""
        return loss(self.scores(scores), y)

    def position_weights(self, y: Tensor) -> Tensor | None:
        """(rows, *positions) factors on the rows' weights, for weighted batch norm, unless `one_score_a_row`."""
        return None

    def from_own_module(self, outputs: Tensor) -> Tensor:
        """The scores of a LightningModule of the user's, whose own step compares its outputs with `batch.y`."""
        return outputs

    # Learners beside the network.

    def problems(self, y: Tensor) -> list[Subtask]:
        """With none, the network trains alone."""
        return []

    def from_learner(self, outputs: Tensor) -> Tensor:
        """Scores like the network's, from the problems' outputs side by side, or from their mean over the folds."""
        return outputs

    def side_problems(
        self, y: Tensor, amounts: Mapping[str, Tensor], out_of_fold: Callable[[Subtask], Tensor]
    ) -> list[Subtask]:
        """One for each of `data.side_outputs`. `out_of_fold` gives a learner's scores of any other, or NaN."""
        return []

    # Held-out rows. Once a split is complete, they are in float64 on the CPU.

    def score(self, network: Callable[[Any], Tensor], x: Any) -> Tensor:
        """The scores of rows that are not being trained on."""
        outputs = network(x)
        if outputs.dim() < 2 and row_count(x) == 1:  # as after a `squeeze()`
            outputs = outputs.reshape(1, -1)
        return self.scores(outputs)

    def held_out(self, scores: Tensor, batch: Batch) -> Scored:
        """What is kept of a scored batch until its split is complete."""
        return Scored(scores.to(torch.promote_types(scores.dtype, torch.float32)), batch.y, batch.weight, batch.index)

    def score_store(self, *, bounded: bool, copies: int, is_fitted: bool) -> ScoreStore | None:
        """For a kind with very many scores a row, which then stay in float32. Each row has `copies` sets of them."""
        return None

    def reweighted(self, rows: Scored, *, always: bool = False) -> Scored:
        """Held-out rows, weighted to the class frequencies that the model assumes, if those were given or `always`."""
        return rows

    def sample_to_keep(self, rows: Scored) -> Scored | None:
        """A bounded sample of the validation rows, on which to tune new thresholds and to compare a later test."""
        return None

    def fit_calibrator(self, rows: Scored, weighted: Scored, losses: RowLosses) -> None:  # noqa: B027
        """Learn from validation rows, after each epoch. `weighted` is the same rows under the weighting."""

    def fit_rule(self, rows: Scored) -> None:  # noqa: B027
        """Learn how to decide, from the same rows."""

    def validation_loss(self, weighted: Scored, losses: RowLosses) -> float:
        """`val/loss`, which chooses the best epoch. It is the one metric that the weighting counts in."""
        return self.mean_loss(weighted, losses)

    def mean_loss(self, rows: Scored, losses: RowLosses) -> float:
        return weighted_mean(losses(rows.scores, rows.y), rows.weight)

    @abstractmethod
    def figures(self, rows: Scored) -> dict[str, float]:
        """What is logged as `val/<name>` and `test/<name>`. Rows count by `rows.weight`."""

    def evaluate(self, rows: Scored, losses: RowLosses, *, with_baseline: bool = True) -> Evaluation:
        return Evaluation(
            rows, {"loss": self.mean_loss(rows, losses)} | self.figures(rows), baseline={}, baseline_name=""
        )

    def metrics_of_network(self, rows: Scored) -> dict[str, float]:
        """Those of the network's own scores, with no blend, calibration or rule."""
        return {}

    def check_fit(self, *, validates: bool) -> None:  # noqa: B027
        """Before training, refuse options that cannot be met."""

    def caveats(
        self, *, needs_calibrator: bool = False, validated: Tensor | None = None, tested: Scored | None = None
    ) -> Iterator[str]:
        """Warnings: after a fit, which has `validated` on rows with this y, or after a test."""
        return iter(())

    # What the model checks itself by. None skips a check.

    def outcomes(self, rows: Scored) -> Outcomes | None:
        return None

    def skill(self, rows: Scored) -> tuple[str, Estimate] | None:
        """A named metric that is 1 for a perfect model, and does not depend on the classes' frequencies."""
        return None

    def regret(self, rows: Scored) -> tuple[str, Estimate] | None:
        """How much worse the decisions are, in a named metric, than the best answer that ignores the input."""
        return None

    # New rows.

    @abstractmethod
    def predictions(self, scores: Tensor, amounts: Tensor | None = None) -> dict[str, Tensor]:
        """What an export returns, by name. `prediction` is the answer. `decisions.amounts` describes `amounts`."""

    def table(self, scores: Tensor, amounts: Tensor | None = None) -> pd.DataFrame:
        """The columns of a predictions file."""
        tables = [self.columns(name, values) for name, values in self.predictions(scores, amounts).items()]
        return pd.concat(tables, axis=1)

    def truth(self, y: Tensor) -> pd.DataFrame:
        """The columns that stand beside them in held_out.csv."""
        return self.columns("truth", y)

    def held_out_table(self, rows: Scored) -> pd.DataFrame:
        return pd.concat([self.truth(rows.y), self.table(rows.scores, rows.amounts)], axis=1)

    def columns(self, name: str, values: Tensor) -> pd.DataFrame:
        """One column of that name, or one for each target."""
        by_column = values.reshape(len(values), values.shape[1:].numel()).numpy()
        count = by_column.shape[1]
        labels = self.names if count == len(self.names) else range(count)
        return pd.DataFrame(by_column, columns=[name] if count == 1 else [f"{name}_{label}" for label in labels])

    # Checkpoints.

    def state(self) -> dict[str, Any]:
        calibrator = self.calibrator and self.calibrator.state()
        return {"calibrator": calibrator, "rule": self.rule and self.rule.state(), "learned": plain(self.learned)}

    def restore(self, state: dict[str, Any]) -> None:
        self.learned = state.get("learned", {})
        self.kept = unpacked(state["kept"]) if state.get("kept") else None
        if self.calibrator:
            self.calibrator.restore(state.get("calibrator", {}))
        if self.rule:
            self.rule.restore(state["rule"])
