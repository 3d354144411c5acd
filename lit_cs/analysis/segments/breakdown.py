"""The table of the segments' metrics, and the segments that stand out."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.stats import norm

from lit_cs.analysis.findings import DetailedFindings, WeakSegment
from lit_cs.analysis.segments.standing_out import Harm, excess, standard_scores
from lit_cs.analysis.views.base import View
from lit_cs.analysis.wording import gain, name_of, spoken
from lit_cs.batch import Scored
from lit_cs.metrics.directions import better_direction
from lit_cs.running.held_out import source_rows
from lit_cs.targets.outcomes import Outcomes

_FALSE_ALARMS = 0.05
"""The chance that any segment is named where none differs."""
_TESTS_OF_EACH = 4
"""Whether it is worse by either of two measures, predicted too high, or predicted too low."""
_BIAS_MATTERS = 0.2
_TRIFLING_LOSS = 0.05


class Cut(NamedTuple):
    """One column's segments."""

    names: list[str]
    numbers: np.ndarray
    """Each row's position in `names`."""


class Segments:
    """The segments of each column of --by, in the rows of one split."""

    def __init__(self, cuts: dict[str, Cut], split: str) -> None:
        self.cuts = cuts
        self.split = split

    def analyse(self, findings: DetailedFindings) -> None:
        view = findings.view
        rows = findings.task.evaluations[self.split].rows
        sampling_weight = source_rows(findings.data, self.split).multiplicity()[rows.index]
        segments = sum(len(one.names) for one in self.cuts.values())
        beyond_chance = float(norm.isf(_FALSE_ALARMS / _TESTS_OF_EACH / segments))  # Bonferroni's correction
        breakdown = _Breakdown(
            view, rows, view.harm(rows, findings.task.held_out_losses), sampling_weight, beyond_chance
        )
        parts = [breakdown.of(name, one) for name, one in self.cuts.items()]
        findings.tables["segments"] = pd.concat(parts, ignore_index=True)
        findings.metric_of_segments = breakdown.harm.metric if breakdown.harm else None
        findings.weak_segments = [segment for _, segment in sorted(breakdown.standing_out, reverse=True)]


class _Breakdown:
    def __init__(
        self, view: View, rows: Scored, harm: Harm | None, sampling_weight: torch.Tensor, beyond_chance: float
    ) -> None:
        self.view = view
        self.rows = rows
        self.sampling_weight = sampling_weight
        self.beyond_chance = beyond_chance
        self.harm = harm
        self.outcomes = view.target.outcomes(rows)
        self.standing_out: list[tuple[float, WeakSegment]] = []
        """Each after its standard score."""

    def of(self, column: str, found: Cut) -> pd.DataFrame:
        segment = found.numbers[self.rows.index.numpy()]
        table = pd.DataFrame({"column": column, "value": found.names})
        table["rows"] = np.bincount(segment, self.sampling_weight.numpy()).round().astype(int)
        table = table.join(pd.DataFrame([self._metrics(segment == number) for number in table.index]))
        if self.outcomes:
            table = table.join(self._means(self.outcomes, segment))
            table["is_biased"] = self._noted(self._biased(self.outcomes, table, segment), table)
        if self.harm:
            table["is_worse"] = self._noted(self._worse(table, segment), table)
        return table

    def _metrics(self, chosen: np.ndarray) -> dict[str, float]:
        rows = self.rows.take(torch.from_numpy(chosen))
        return self.view.metrics_of_segment(rows) if rows.weight.any() else {}

    def _means(self, outcomes: Outcomes, segment: np.ndarray) -> pd.DataFrame:
        weight = outcomes.weight[:, outcomes.main].numpy()
        total = pd.Series(np.bincount(segment, weight))
        predicted = np.bincount(segment, weight * outcomes.expected[:, outcomes.main].numpy()) / total
        real = np.bincount(segment, weight * outcomes.truth[:, outcomes.main].numpy()) / total
        return pd.DataFrame({"mean_prediction": predicted, "mean_truth": real, "bias": predicted - real})

    def _worse(self, table: pd.DataFrame, segment: np.ndarray) -> Iterator[tuple[int, float, str]]:
        assert self.harm is not None
        metric = self.harm.metric
        scores = self.harm.scores(self.rows, segment)
        for number in np.flatnonzero(scores > self.beyond_chance).tolist():
            others = self._metrics(segment != number)
            if _had_little_to_save(table.loc[number], others):
                continue
            own = table.loc[number].get(metric, np.nan)
            rest = others.get(metric, np.nan)
            if np.isnan(own - rest):
                yield number, scores[number], "the model's mistakes weigh more than in the other rows"
            elif better_direction(metric) is None or gain(metric, own - rest) < 0:
                sizes = f"{spoken(metric, own)}, against {spoken(metric, rest)} in the other rows"
                yield number, scores[number], f"the {name_of(metric)} is {sizes}"

    def _biased(self, outcomes: Outcomes, table: pd.DataFrame, segment: np.ndarray) -> Iterator[tuple[int, float, str]]:
        """Only where the segment is both off and unlike the rest. The check of the whole split speaks of the rest."""
        weight = outcomes.weight[:, outcomes.main]
        predicted = weight * outcomes.expected[:, outcomes.main]
        real = weight * outcomes.truth[:, outcomes.main]
        are_positive = bool(predicted.min() >= 0 and real.min() >= 0)
        parts = excess(predicted - real, predicted if are_positive else weight)
        scores = standard_scores(parts, self.rows, segment) * np.sign(table["bias"])
        size = np.bincount(segment, real.abs().numpy()) / pd.Series(np.bincount(segment, weight.numpy()))
        name = self.view.target.names[outcomes.main]
        matters = table["bias"].abs() > _BIAS_MATTERS * size
        for number in np.flatnonzero((scores > self.beyond_chance) & matters).tolist():
            expected, found = map(self.view.outcome_in_words, table.loc[number, ["mean_prediction", "mean_truth"]])
            words = f"the {self.view.outcome_name} of {name!r} is predicted as {expected}, and is {found}"
            yield number, scores[number], words

    def _noted(self, standing_out: Iterator[tuple[int, float, str]], table: pd.DataFrame) -> np.ndarray:
        """Record the segments that stand out, and return a flag for each of the table's."""
        marked = np.zeros(len(table), bool)
        for number, score, words in standing_out:
            marked[number] = True
            column, value, rows = table.loc[number, ["column", "value", "rows"]]
            self.standing_out.append((score, WeakSegment(column, value, int(rows), words)))
        return marked


def _had_little_to_save(own: pd.Series, others: dict[str, float]) -> bool:
    """Where cases are very rare, the best decisions save nothing. Such a segment is cheap, and loses no money."""
    return own.get("savings", -np.inf) > -_TRIFLING_LOSS and own["expected_cost"] < others.get("expected_cost", 0.0)
