"""A threshold that meets a required recall or precision."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_cs._util.class_names import class_number
from lit_cs._util.stats import effective_sample_size
from lit_cs.batch import Scored
from lit_cs.decisions.rules import Balanced
from lit_cs.description import DataDescription
from lit_cs.errors import UserError, require

_BARRED = -1e30


def log_odds(log_probabilities: Tensor, number: int) -> Tensor:
    """Of one class against the rest. Summing the rest keeps the order where 1 - p would round to 0."""
    barred = log_probabilities.new_tensor([_BARRED * (other == number) for other in range(log_probabilities.shape[1])])
    return log_probabilities[:, number] - (log_probabilities + barred).logsumexp(1)


def allowed_misses(rows: int, recall: float, confidence: float) -> int:
    """The most held-out rows of the class that may fall under the threshold, or -1 if even none proves too little.

    At the k-th lowest of n scores, new rows keep the recall with probability P(Binomial(n, 1 - recall) >= k)
    (Tong, Feng and Li 2018).
    """
    from scipy.stats import binom  # here, since predicting needs no SciPy or scikit-learn

    return int((binom.sf(np.arange(rows), rows, 1 - recall) >= confidence).sum()) - 1


class Threshold(Balanced):
    """One class from a tuned probability on, so that it reaches a "recall" or "precision". Else the best other."""

    def __init__(
        self, figure: str, name: Any, level: float, logit_adjustment: float = 0.0, confidence: float = 0.0
    ) -> None:
        super().__init__(logit_adjustment)
        require(0 < level <= 1, "a required recall or precision is above 0 and at most 1")
        self.figure = figure
        self.name = name
        self.level = level
        self.confidence = confidence if figure == "recall" else 0.0

    def setup(self, data: DataDescription) -> None:
        super().setup(data)
        self.number = class_number(self.name, data.class_names, f"model.required_{self.figure}")
        self.requirement = [self.figure, self.number, self.level]
        self.shift[self.number] = _BARRED

    def trust(self, factors: Tensor) -> None:
        super().trust(factors)
        self.shift[self.number] = _BARRED

    def fit(self, log_probabilities: Tensor, rows: Scored) -> None:
        is_class = rows.y == self.number
        if not rows.weight[is_class].any():
            return
        confidence = self.confidence
        weight = rows.weight[is_class]
        group = rows.group if rows.group is None else rows.group[is_class]
        units = weight[weight > 0] if group is None else group.unique(return_inverse=True)[1].bincount(weight)
        size = int(effective_sample_size(units) + 1e-6)
        level = 1 - max(0, allowed_misses(size, self.level, confidence)) / size if confidence else self.level
        odds = log_odds(log_probabilities, self.number).numpy()
        threshold, reached = self.best_threshold(odds, is_class.numpy(), rows.weight.numpy(), level)
        self.learned = {"requirement": self.requirement, "threshold": threshold, "reached": reached}
        self.learned |= {"confidence": confidence, "rows": size, "exact": size == int(weight.count_nonzero())}

    def best_threshold(
        self, odds: np.ndarray, is_class: np.ndarray, weight: np.ndarray, level: float
    ) -> tuple[float, float]:
        """The log-odds from which to answer the class, and the metric that they reach on these rows.

        Among thresholds that meet the requirement, it is the one that is best in the other metric.
        """
        from sklearn.metrics import precision_recall_curve

        precision, recall, thresholds = precision_recall_curve(is_class, odds, sample_weight=weight)
        required, other = (recall[:-1], precision[:-1]) if self.figure == "recall" else (precision[:-1], recall[:-1])
        met = np.flatnonzero(required >= min(level, required.max()) - 1e-12)
        best = met[np.lexsort((required[met], other[met]))[-1]]
        # Halfway to the next lower row, so that rounding cannot move a row across it.
        lower = thresholds[best - 1] if best else thresholds[best] - 1
        return float(thresholds[best] + lower) / 2, float(required[best])

    @property
    def is_tuned(self) -> bool:
        same = self.learned.get("confidence") in (None, self.confidence)
        return same and self.learned.get("requirement") == self.requirement

    def __call__(self, log_probabilities: Tensor, expected_costs: Tensor) -> Tensor:
        reaches = log_odds(log_probabilities, self.number) >= self.tuned_value()
        return torch.where(reaches, self.number, super().__call__(log_probabilities, expected_costs))

    def tuned_value(self) -> float:
        """The log-odds from which the class is answered."""
        if not self.is_tuned:
            raise UserError(self._why_untuned())
        return self.learned["threshold"]

    def _why_untuned(self) -> str:
        saved = self.learned and self._named(self.learned["requirement"], self.learned.get("confidence"))
        return (
            f"this model has {f'a threshold for {saved}' if saved else 'no threshold'}. One for "
            f"{self._named(self.requirement, self.confidence)} is tuned by `fit`, on held-out rows of that class, and "
            "this model keeps none. Without a new fit, --model.costs can move the decisions"
        )

    def _named(self, requirement: list[Any], confidence: float | None) -> str:
        figure, number, level = requirement
        how_sure = f" at confidence {confidence}" if confidence else ""
        return f"a {figure} of {level} for {self.data.class_names[number]!r}{how_sure}"

    def caveats(self) -> Iterator[str]:
        """What the user must know, where the requirement may not hold."""
        confidence = self.learned.get("confidence")
        rows = self.learned.get("rows", 0)
        promise = self._named(self.requirement, confidence)
        if self.learned["reached"] < self.level - 1e-9:
            yield f"no threshold reaches {promise} on held-out rows; the best, {self.learned['reached']:.3f}, is used"
        if confidence and not self.learned["exact"]:
            yield f"{promise} is approximate: with weights or groups, it rests on {rows:,} effective rows"
        if confidence and allowed_misses(rows, self.level, confidence) < 0:
            needed = f"{math.ceil(math.log1p(-confidence) / math.log(self.level)):,}" if self.level < 1 else "endless"
            yield (
                f"{promise} takes {needed} held-out rows of that class, and there are {rows:,}. "
                "Their lowest score is the threshold, and new rows may fall short"
            )

    def describe(self) -> str:
        probability = torch.tensor(self.learned["threshold"], dtype=torch.float64).sigmoid().item()
        confidence = self.learned.get("confidence")
        return (
            f"The model answers {self.data.class_names[self.number]!r} from a probability of "
            f"{probability:.4g}. On the held-out rows that gives a {self.figure} of "
            f"{self.learned['reached']:.3f}; {self.level} was required"
            + (f" of new rows, with a confidence of {confidence}." if confidence else ".")
        )
