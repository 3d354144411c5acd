"""Scoring a split of many classes in bounded memory.

Every row keeps a summary of a few numbers. Whole scores are kept for a sample, to learn from; and each class's highest
ones, which decide its average precision.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_cs._util import distributed
from lit_cs._util.stratified import equal_shares, standing_for_strata
from lit_cs.batch import Scored
from lit_cs.metrics.classes import ClassSummary
from lit_cs.metrics.ranks import ranks_among

MANY_CLASSES = 100
"""With more, a run shows the likeliest and the worst few, and not all."""
MOST_SCORES = 2**25
_HIGHEST_KEPT = 256

Summarize = Callable[[Scored], tuple[ClassSummary, Tensor]]
"""From scored rows to their summary, and their log probabilities."""


def class_sample(rows: Scored, size: int) -> Scored:
    """At most `size` rows, shared equally among the classes, and weighted to stand for those."""
    if len(rows.y) <= size:
        return rows
    chosen = equal_shares(rows.y, rows.index, size)
    return rows.take(chosen)._replace(weight=standing_for_strata(chosen, rows.y, rows.weight))


class _Sample(NamedTuple):
    y: Tensor
    index: Tensor  # type: ignore[assignment]
    scores: Tensor
    """(rows, copies, classes): the model's, and then any folds' members'."""


class _Highest(NamedTuple):
    """(classes, a few): each class's highest log probabilities, and the `index` of their rows."""

    values: Tensor
    index: Tensor  # type: ignore[assignment]


class BoundedScores:
    """A `ScoreStore` for classes. It summarizes the rows if it is told how, which takes a fitted calibrator."""

    def __init__(self, most_rows: int, summarize: Summarize | None) -> None:
        self.most_rows = most_rows
        self._summarize = summarize
        self._rows: list[Scored] = []
        self._sample: _Sample | None = None
        self._highest: _Highest | None = None

    def take(self, rows: Scored, by_fold: Tensor | None) -> None:
        summary = None
        if self._summarize:
            summary = self._summarized(rows, self._summarize)
        argmax = torch.from_numpy(rows.scores.numpy().argmax(1))
        self._rows.append(rows._replace(scores=torch.empty(len(argmax), 0), summary=summary, argmax=argmax))
        scores = rows.scores[:, None] if by_fold is None else torch.cat([rows.scores[:, None], by_fold], 1)
        self._sample = self._sampled([self._sample, _Sample(rows.y, rows.index, scores)])

    def _summarized(self, rows: Scored, summarize: Summarize) -> ClassSummary:
        summaries = []
        columns = rows.scores.new_empty(rows.scores.shape[::-1])
        start = 0
        for part in rows.in_parts():
            summary, log_probabilities = summarize(part)
            summaries.append(summary)
            columns[:, start : start + len(part.y)] = log_probabilities.T
            start += len(part.y)
        of_these = _highest_of([_Highest(columns, rows.index.expand_as(columns))])
        self._highest = _highest_of([self._highest, of_these])
        return ClassSummary.joined(summaries)

    def _sampled(self, samples: list[_Sample | None]) -> _Sample:
        """Only the rows that stay are copied."""
        parts = [part for part in samples if part]
        y = torch.cat([part.y for part in parts])
        index = torch.cat([part.index for part in parts])
        is_kept = torch.zeros(len(y), dtype=torch.bool)
        is_kept[equal_shares(y, index, self.most_rows)] = True
        copies = min(part.scores.shape[1] for part in parts)
        masks = is_kept.split([len(part.y) for part in parts])
        scores = torch.cat([part.scores[mask, :copies] for part, mask in zip(parts, masks, strict=True)])
        return _Sample(y[is_kept], index[is_kept], scores)

    def all_rows(self) -> Scored:
        parts = [part for own in distributed.gathered(self._rows) for part in own]
        if distributed.world_size() > 1:
            self._merge_processes()
        rows = Scored(*(torch.cat(values) for values in zip(*(part[:4] for part in parts), strict=True)))
        summary = ClassSummary.joined([part.summary for part in parts]) if self._summarize else None
        argmax = torch.cat([part.argmax for part in parts if part.argmax is not None])
        return rows._replace(summary=summary, argmax=argmax).take(rows.index.argsort(stable=True))

    def _merge_processes(self) -> None:
        """The processes first agree on the sample, so that only its scores travel."""
        own = self._sample
        keys = [
            part for part in distributed.gathered(own and own._replace(scores=torch.empty(len(own.y), 0, 0))) if part
        ]
        chosen = self._sampled(list(keys)).index
        if own:
            own = _Sample(*(values[torch.isin(own.index, chosen)] for values in own))
        self._sample = self._sampled(distributed.gathered(own))
        if self._summarize:
            self._highest = _highest_of(distributed.gathered(self._highest))

    def sample(self, rows: Scored) -> tuple[Scored, Tensor | None]:
        assert self._sample
        chosen = torch.searchsorted(rows.index, self._sample.index)
        scores = self._sample.scores
        sample = rows.take(chosen).with_scores(scores[:, 0])
        sample = sample._replace(weight=standing_for_strata(chosen, rows.y, rows.weight))
        return sample, scores[:, 1:].double() if scores.shape[1] > 1 else None

    def completed(self, rows: Scored) -> Scored:
        """A row is ranked exactly among its class's highest scores. Below those, the sample stands for the others."""
        assert self._highest and self._summarize
        sample = self.sample(rows)[0]
        columns = torch.cat([self._summarize(part)[1] for part in sample.in_parts()]).T.contiguous().numpy()
        sample_y = sample.y.numpy()
        sample_weight = sample.weight.numpy()
        highest = self._highest.values.numpy()
        position = torch.searchsorted(rows.index, self._highest.index.contiguous())
        is_other = rows.y[position] != torch.arange(len(position))[:, None]
        high_weight = (rows.weight[position] * is_other).numpy()
        low_mass = (rows.weight.sum() - rows.y.bincount(rows.weight, len(position))).numpy() - high_weight.sum(1)

        def others_of(number: int) -> tuple[np.ndarray, np.ndarray]:
            is_low = (columns[number] <= highest[number].min()) & (sample_y != number)
            low_weight = sample_weight * is_low
            low_weight *= max(low_mass[number], 0) / (low_weight.sum() or 1)
            return np.concatenate([highest[number], columns[number]]), np.concatenate([high_weight[number], low_weight])

        ranks = ranks_among(rows.summary.log_probability, rows.y, others_of)
        return rows._replace(summary=rows.summary.ranked(ranks))


def _highest_of(parts: list[_Highest | None]) -> _Highest:
    found = [part for part in parts if part]
    values, index = found[0] if len(found) == 1 else (torch.cat(one, 1) for one in zip(*found, strict=True))
    values, places = values.topk(min(_HIGHEST_KEPT, values.shape[1]), sorted=False)
    return _Highest(values, index.gather(1, places))
