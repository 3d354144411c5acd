"""The standard metrics of classes. Each is a weighted sum over a few numbers a row, however many classes there are."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from lit_cs._util.stats import weighted_mean
from lit_cs.metrics.ranks import Ranks, ranking_metrics

SHOTS = {"many": (101, math.inf), "medium": (20, 100), "few": (0, 19)}
"""The least and the most training rows of a class in each group, as in Liu et al. 2019."""
_LIKELIEST = 5
_CALIBRATION_BINS = 15


@dataclass(frozen=True)
class ClassSummary:
    """What is left of each row's probabilities."""

    answer: Tensor
    log_probability: Tensor
    """Of the true class."""
    squared_error: Tensor
    likeliest: Tensor
    """(rows, a few) class numbers, the likeliest first."""
    probabilities: Tensor
    """Of those classes."""
    above: Tensor | None = None
    tied: Tensor | None = None
    """As in `Ranks`."""

    @classmethod
    def of(cls, log_probabilities: Tensor, y: Tensor, answers: Tensor) -> Self:
        """One row of probabilities may serve for all rows."""
        probabilities = log_probabilities.exp()
        own = log_probabilities.expand(len(y), -1).gather(1, y[:, None])[:, 0]
        squares = torch.linalg.vector_norm(probabilities, dim=1).double().square()
        squared_error = (squares - 2 * own.double().exp() + 1).clamp(min=0)
        classes = probabilities.shape[1]
        highest, likeliest = probabilities.topk(_LIKELIEST if classes > _LIKELIEST else 1)
        return cls(answers, own, squared_error, likeliest.expand(len(y), -1), highest.expand(len(y), -1))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(**{name: torch.cat([getattr(part, name) for part in parts]) for name in parts[0]._known()})

    def __getitem__(self, rows: Tensor) -> Self:
        return replace(self, **{name: values[rows] for name, values in self._known().items()})

    def _known(self) -> dict[str, Tensor]:
        return {name: values for name, values in vars(self).items() if values is not None}

    def ranked(self, ranks: Ranks) -> Self:
        return replace(self, above=ranks.above, tied=ranks.tied)


def probability_metrics(summary: ClassSummary, y: Tensor, weight: Tensor, classes: int) -> dict[str, float]:
    found = {
        "loss": -weighted_mean(summary.log_probability, weight),
        "brier": weighted_mean(summary.squared_error, weight) / (2 if classes == 2 else 1),
        "ece": calibration_error(summary, y, weight),
    }
    if summary.above is not None and summary.tied is not None:
        found |= ranking_metrics(Ranks(summary.above, summary.tied), summary.log_probability, y, weight)
    return defined(found)


def answer_metrics(answers: Tensor, y: Tensor, weight: Tensor, counts: Sequence[int]) -> dict[str, float]:
    """Those of all classes together. `counts` holds each class's number of training rows."""
    recall, precision = recalls_and_precisions(answers, y, weight, len(counts))
    f1 = (2 * recall * precision / (recall + precision)).masked_fill(recall == 0, 0.0)
    means = {"g_mean": float(recall.log().nanmean().exp()), "macro_f1": float(f1.nanmean())}
    return accuracies(answers, y, weight, counts) | defined(means)


def accuracies(answers: Tensor, y: Tensor, weight: Tensor, counts: Sequence[int]) -> dict[str, float]:
    """The error, and the mean recall: of all classes, and of those with many, medium and few training rows."""
    recall = recalls_and_precisions(answers, y, weight, len(counts))[0]
    found = {"error": weighted_mean(answers != y, weight), "balanced_accuracy": float(recall.nanmean())}
    rows = torch.tensor(counts)
    for name, (least, most) in SHOTS.items():
        found[f"recall_{name}"] = float(recall[(least <= rows) & (rows <= most)].nanmean())
    return defined(found)


def recalls_and_precisions(answers: Tensor, y: Tensor, weight: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """Both are NaN for an absent class. The precision of one that is never answered is 0."""
    weight = weight.double()
    right = y.bincount(weight * (answers == y), classes)
    recall = right / y.bincount(weight, classes)
    precision = (right / answers.bincount(weight, classes)).nan_to_num(0.0)
    return recall, precision.masked_fill(recall.isnan(), torch.nan)


def metrics_by_class(
    answers: Tensor, y: Tensor, weight: Tensor, names: Sequence[str], numbers: Iterable[int]
) -> dict[str, float]:
    """`recall/<class>` and `precision/<class>` of the classes with these numbers."""
    recall, precision = recalls_and_precisions(answers, y, weight, len(names))
    columns = {"recall": recall.tolist(), "precision": precision.tolist()}
    numbers = list(numbers)
    return defined({f"{name}/{names[one]}": values[one] for name, values in columns.items() for one in numbers})


def calibration_bins(summary: ClassSummary, y: Tensor, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """By the likeliest class's probability: each bin's weight, and its weighted sums of that and of being right."""
    confidence = summary.probabilities[:, 0].double()
    bins = ((confidence * _CALIBRATION_BINS).ceil().long() - 1).clamp(0, _CALIBRATION_BINS - 1)
    weight = weight.double()
    is_right = summary.likeliest[:, 0] == y
    return bins.bincount(weight), bins.bincount(weight * confidence), bins.bincount(weight * is_right)


def calibration_error(summary: ClassSummary, y: Tensor, weight: Tensor) -> float:
    mass, claimed, real = calibration_bins(summary, y, weight)
    return float((claimed - real).abs().sum() / mass.sum())


def defined(metrics: dict[str, float]) -> dict[str, float]:
    return {name: value for name, value in metrics.items() if math.isfinite(value)}
