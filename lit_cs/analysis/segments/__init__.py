"""--by: the figures for each segment of some columns, and which segments are worse than the rest."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.stats import norm

from lit_cs.analysis.segments.cutting import Cut, cut
from lit_cs.analysis.segments.standing_out import excess, harm_of, standard_scores
from lit_cs.analysis.source import table_of
from lit_cs.analysis.wording import amount, gain, name_of, segment_name, spoken
from lit_cs.batch import Scored
from lit_cs.data import Rows, WeightedDataModule
from lit_cs.description import DataDescription
from lit_cs.errors import require
from lit_cs.running.findings import Findings
from lit_cs.running.held_out import source_rows
from lit_cs.tables.encoding import TableEncoding
from lit_cs.tables.headers import clean_name
from lit_cs.tables.module import TableDataModule
from lit_cs.targets import Classes, Target
from lit_cs.targets.base import Outcomes

_FALSE_ALARMS = 0.05
"""The chance that any segment is named where none differs."""
_TESTS_OF_EACH = 4
"""Whether it is worse by either of two measures, predicted too high, or predicted too low."""
_BIAS_MATTERS = 0.2
_TRIFLING_LOSS = 0.05
_MOST_NAMED = 8
_NEED_TWO_CLASSES = ("balanced_accuracy", "g_mean", "macro_f1")


class Segments:
    """The columns are read at once, so that a mistake shows before training, and the file may then change."""

    def __init__(
        self, columns: Sequence[Any], data: WeightedDataModule, trained: DataDescription, split: str, rows: Rows
    ) -> None:
        require(isinstance(data, TableDataModule) and trained.encoding, "--by names columns, so it needs a table")
        assert isinstance(data, TableDataModule) and trained.encoding
        names = list(dict.fromkeys(map(clean_name, columns)))
        encoding = TableEncoding.from_dict(trained.encoding)
        table = table_of(data, split, rows, encoding, data.dialect, also_text=names)
        table.require_columns(names, "--by")
        features = {column.name: column for column in encoding.columns}
        codes = {*data.categorical, data.group_column, data.id_column}
        self.cuts = {name: cut(table, name, features.get(name), categorical=name in codes) for name in names}
        self.split = split

    def analyse(self, findings: Findings) -> None:
        target = findings.task.model.target
        rows = findings.task.evaluations[self.split].rows
        stands_for = source_rows(findings.data, self.split).multiplicity()[rows.index]
        segments = sum(len(one.names) for one in self.cuts.values())
        beyond_chance = float(norm.isf(_FALSE_ALARMS / _TESTS_OF_EACH / segments))  # Bonferroni's correction
        breakdown = _Breakdown(target, rows, stands_for, beyond_chance)
        parts = [breakdown.of(name, one) for name, one in self.cuts.items()]
        findings.tables["segments"] = pd.concat(parts, ignore_index=True)
        findings.figure_of_segments = breakdown.harm.figure if breakdown.harm else None
        named = [sentence for _, sentence in sorted(breakdown.standing_out, reverse=True)]
        findings.weak_segments = named[:_MOST_NAMED]
        if len(named) > _MOST_NAMED:
            findings.weak_segments.append(f"Segments stand out in {len(named) - _MOST_NAMED} more ways.")


class _Breakdown:
    def __init__(self, target: Target, rows: Scored, stands_for: torch.Tensor, beyond_chance: float) -> None:
        self.target = target
        self.rows = rows
        self.stands_for = stands_for
        self.beyond_chance = beyond_chance
        self.harm = harm_of(target, rows)
        self.outcomes = target.outcomes(rows)
        self.standing_out: list[tuple[float, str]] = []
        """Sentences, each after its standard score."""

    def of(self, column: str, found: Cut) -> pd.DataFrame:
        segment = found.numbers[self.rows.index.numpy()]
        table = pd.DataFrame({"column": column, "value": found.names})
        table["rows"] = np.bincount(segment, self.stands_for.numpy()).round().astype(int)
        table = table.join(pd.DataFrame([self._figures(segment == number) for number in table.index]))
        places = [f"{segment_name(column, name)} ({count:,} rows)" for name, count in table[["value", "rows"]].values]
        if self.outcomes:
            table = table.join(self._means(self.outcomes, segment))
            table["is_biased"] = self._noted(self._biased(self.outcomes, table, segment), places)
        if self.harm:
            table["is_worse"] = self._noted(self._worse(table, segment), places)
        return table

    def _figures(self, chosen: np.ndarray) -> dict[str, float]:
        rows = self.rows.take(torch.from_numpy(chosen))
        if not rows.weight.any():
            return {}
        figures = self.target.figures(rows)
        if isinstance(self.target, Classes) and len(rows.y[rows.weight > 0].unique()) < 2:
            return {name: value for name, value in figures.items() if name not in _NEED_TWO_CLASSES}
        return figures

    def _means(self, outcomes: Outcomes, segment: np.ndarray) -> pd.DataFrame:
        weight = outcomes.weight[:, outcomes.main].numpy()
        total = pd.Series(np.bincount(segment, weight))
        predicted = np.bincount(segment, weight * outcomes.expected[:, outcomes.main].numpy()) / total
        real = np.bincount(segment, weight * outcomes.truth[:, outcomes.main].numpy()) / total
        return pd.DataFrame({"mean_prediction": predicted, "mean_truth": real, "bias": predicted - real})

    def _worse(self, table: pd.DataFrame, segment: np.ndarray) -> Iterator[tuple[int, float, str]]:
        assert self.harm is not None
        figure = self.harm.figure
        scores = self.harm.scores(self.rows, segment)
        for number in np.flatnonzero(scores > self.beyond_chance).tolist():
            others = self._figures(segment != number)
            if _had_little_to_save(table.loc[number], others):
                continue
            own = table.loc[number].get(figure, np.nan)
            rest = others.get(figure, np.nan)
            if np.isnan(own - rest):
                yield number, scores[number], "the model's mistakes weigh more than in the other rows"
            elif gain(figure, own - rest) < 0:
                sizes = f"{spoken(figure, own)}, against {spoken(figure, rest)} in the other rows"
                yield number, scores[number], f"the {name_of(figure)} is {sizes}"

    def _biased(self, outcomes: Outcomes, table: pd.DataFrame, segment: np.ndarray) -> Iterator[tuple[int, float, str]]:
        """Only where the segment is both off and unlike the rest. The check of the whole split speaks of the rest."""
        weight = outcomes.weight[:, outcomes.main]
        predicted = weight * outcomes.expected[:, outcomes.main]
        real = weight * outcomes.truth[:, outcomes.main]
        are_positive = bool(predicted.min() >= 0 and real.min() >= 0)
        parts = excess(predicted - real, predicted if are_positive else weight)
        scores = standard_scores(parts, self.rows, segment) * np.sign(table["bias"])
        size = np.bincount(segment, real.abs().numpy()) / pd.Series(np.bincount(segment, weight.numpy()))
        name = self.target.names[outcomes.main]
        matters = table["bias"].abs() > _BIAS_MATTERS * size
        for number in np.flatnonzero((scores > self.beyond_chance) & matters).tolist():
            means = table["mean_prediction"][number], table["mean_truth"][number]
            if self.target.numeric:
                words = f"the mean of {name!r} is predicted as {amount(means[0])}, and is {amount(means[1])}"
            else:
                words = f"the rate of {name!r} is predicted as {means[0]:.2%}, and is {means[1]:.2%}"
            yield number, scores[number], words

    def _noted(self, standing_out: Iterator[tuple[int, float, str]], places: list[str]) -> np.ndarray:
        marked = np.zeros(len(places), bool)
        for number, score, words in standing_out:
            marked[number] = True
            self.standing_out.append((score, f"{places[number]}, {words}."))
        return marked


def _had_little_to_save(own: pd.Series, others: dict[str, float]) -> bool:
    """Where cases are very rare, the best decisions save nothing. Such a segment is cheap, and loses no money."""
    return own.get("savings", -np.inf) > -_TRIFLING_LOSS and own["expected_cost"] < others.get("expected_cost", 0.0)
