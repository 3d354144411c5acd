"""Metrics of (rows, classes) probabilities. For two classes, class 1's probability alone will do."""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_cs.metrics.base import OfAllRows, WeightedMean
from lit_cs.metrics.ranks import ranks_of


def _for_each_class(preds: Tensor) -> Tensor:
    return preds if preds.dim() == 2 and preds.shape[1] > 1 else torch.column_stack([1 - preds, preds])


class LogLoss(WeightedMean):
    """The mean of -log p, where p is the true class's probability.

    Args:
        from_logs: `preds` holds every class's log probability, which cannot underflow.
    """

    def __init__(self, *, from_logs: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.from_logs = from_logs

    def values(self, preds: Tensor, target: Tensor) -> Tensor:
        own = _for_each_class(preds).gather(1, target.long()[:, None])[:, 0]
        return -(own if self.from_logs else own.clamp(min=torch.finfo(own.dtype).tiny).log())


class Brier(WeightedMean):
    """The mean squared distance of the probabilities from the truth. It is halved for two classes, as is usual."""

    def values(self, preds: Tensor, target: Tensor) -> Tensor:
        preds = _for_each_class(preds)
        distance = (preds - torch.nn.functional.one_hot(target.long(), preds.shape[1])).square().sum(1)
        return distance / 2 if preds.shape[1] == 2 else distance


class _Ranking(OfAllRows):
    higher_is_better = True

    def __init__(self, *, positive: int = 1, **kwargs: Any) -> None:
        """
        Args:
            positive: Of two classes, the one to find. With more, each present one is ranked against the rest.
        """
        super().__init__(**kwargs)
        self.positive = positive

    @abstractmethod
    def _of_curve(self, hits: Tensor, false_alarms: Tensor) -> Tensor:
        """From the weight of each at or above every distinct score, in falling order, after a leading 0."""

    def of_class(self, truth: Tensor, ranking: Tensor, weight: Tensor) -> float:
        return self.of_ranks(truth, ranks_of(ranking), weight)

    def of_ranks(self, truth: Tensor, ranks: Tensor, weight: Tensor) -> float:
        curves = (ranks.bincount(weight * side).cumsum(0) for side in (truth, ~truth))
        return float(self._of_curve(*curves))

    def of_rows(self, preds: Tensor, target: Tensor, weight: Tensor) -> float:
        preds = _for_each_class(preds)
        present = target.long().unique().tolist()
        if len(present) < 2:
            return torch.nan
        if preds.shape[1] == 2:
            # Given as logs, probabilities keep their order here even where they round to 1.
            ranking = preds[:, self.positive] - preds[:, 1 - self.positive]
            return self.of_class(target == self.positive, ranking, weight)
        return float(np.mean([self.of_class(target == number, preds[:, number], weight) for number in present]))


class AUROC(_Ranking):
    """The area under the ROC curve."""

    def _of_curve(self, hits: Tensor, false_alarms: Tensor) -> Tensor:
        return torch.trapezoid(hits / hits[-1], false_alarms / false_alarms[-1])


class AveragePrecision(_Ranking):
    """The mean precision over all recalls."""

    def _of_curve(self, hits: Tensor, false_alarms: Tensor) -> Tensor:
        precision = (hits / (hits + false_alarms)).nan_to_num()  # the highest rows may have no weight
        return hits.diff() @ precision[1:] / hits[-1]
