"""Learning what a column of free text says of the target."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from lit_cs._util.privacy import SMALL_CROWD
from lit_cs.data.rows import Rows
from lit_cs.errors import listed, require, warn
from lit_cs.multilabel.target import Labels
from lit_cs.tables.columns import Fitted
from lit_cs.tables.table import Table
from lit_cs.tables.text.column import TextColumn, texts_of
from lit_cs.tables.text.regression import Question, cross_fitted
from lit_cs.tables.text.terms import Terms, spaced
from lit_cs.tables.totals.target import Totals
from lit_cs.targets import Classes, Target

MOST_SCORES = 200
MOST_CHARACTERS = 50_000_000
_MOST_TERMS = 40_000
_MOST_SLOPES = 2**21


class TextLearning(NamedTuple):
    """The training rows' places in the table, their folds and groups, and what is asked about them."""

    train: np.ndarray
    fold: np.ndarray
    groups: np.ndarray | None
    questions: list[Question]

    def fitted(self, table: Table, name: str, earlier: TextColumn | None = None) -> Fitted | str:
        """The column's encoding, or the reason to leave it out. An `earlier` model's column keeps its width."""
        scored = [score for question in self.questions for score in question.names]
        text = texts_of(table, name)
        codes = text.codes[self.train]
        _check_size(name, len(scored), int(text.spread(text.values.str.len(), 0)[self.train].sum()))
        texts = np.array([*spaced(text.values), ""], object)[codes].tolist()
        terms, x = Terms.learned(texts, min(_MOST_TERMS, _MOST_SLOPES // len(scored)), self.groups)
        if obstacle := self._obstacle(terms):
            require(not earlier, f"init_from: that model reads column {name!r} as text, but here {obstacle}")
            warn(f"column {name!r} is left out: {obstacle}")
            return obstacle
        lines, out_of_fold = zip(*(cross_fitted(x, question, self.fold) for question in self.questions), strict=True)
        places = _places(name, scored, earlier.scored) if earlier else list(range(len(scored)))

        def arranged(parts: list[np.ndarray]) -> np.ndarray:
            """The place -1 has zeros."""
            return np.concatenate([*parts, np.zeros_like(parts[0])], -1)[..., places]

        column = TextColumn(
            name=name,
            kind="text",
            flags_empty=earlier.flags_empty if earlier else bool((codes < 0).any()),
            scored=[[*scored, ""][place] for place in places],
            hashes=torch.from_numpy(terms.hashes),
            word_length=terms.word_length,
            idf=torch.from_numpy(terms.idf),
            slopes=torch.from_numpy(arranged([line.slopes for line in lines])).half(),
            bias=torch.from_numpy(arranged([line.bias for line in lines])),
        )
        values = column.read(table)
        in_use = values[self.train, :-1]
        own = np.where((codes < 0)[:, None], in_use, arranged(list(out_of_fold)))
        # A stock phrase has another score in each fold, but one in new rows, which must not pass for drift.
        recurs = pd.Series(self.fold).groupby(codes).transform("nunique").to_numpy() > 1
        return Fitted(column, values, own, np.where(recurs[:, None], in_use, own))

    def _obstacle(self, terms: Terms) -> str | None:
        if self.fold.max() < 0:
            return "the training rows are too few, or of too few groups or times, to score its text out of fold"
        return None if len(terms.hashes) else f"no word or run of letters occurs in {SMALL_CROWD} of its training rows"


def questions_about(rows: Rows, target: type[Target], names: list[str]) -> list[Question]:
    y = rows.y.numpy()
    weight = rows.column_weight().double().numpy()
    if issubclass(target, Classes):
        return [Question(names[1:] if len(names) == 2 else names, y, weight, len(names))]
    require(y.ndim == 2, f"--data.text is for classes, labels and numbers, and the target is {target.__name__}")
    questions = []
    for name, values in zip(names, y.astype(float).T, strict=True):
        known = np.where(np.isnan(values), 0, weight)
        occurs = np.where(values > 0, 1, 0)
        if issubclass(target, Labels):
            questions.append(Question([name], occurs, known, 2))
        elif issubclass(target, Totals):
            questions.append(Question([f"{name} above 0"], occurs, known, 2))
            questions.append(Question([name], np.log(np.where(occurs, values, 1)), np.where(occurs, known, 0)))
        else:
            questions.append(Question([name], np.nan_to_num(values), known))
    return questions


def _check_size(name: str, scores: int, characters: int) -> None:
    require(
        scores <= MOST_SCORES,
        f"--data.text takes at most {MOST_SCORES} classes, labels or targets, and this table needs {scores:,}",
    )
    require(
        characters <= MOST_CHARACTERS,
        f"column {name!r} has {characters:,} characters in its training rows, and --data.text takes at most "
        f"{MOST_CHARACTERS:,}: lower --data.max_rows, or shorten the texts",
    )


def _places(name: str, scored: list[str], earlier: list[str]) -> list[int]:
    """For each of an earlier model's inputs, the score that it now holds, or -1. New scores take the free inputs."""
    new = [place for place, score in enumerate(scored) if score not in earlier]
    places = []
    for score in earlier:
        if score in scored:
            places.append(scored.index(score))
        else:
            places.append(new.pop(0) if new else -1)
    if new:
        warn(
            f"init_from: that model has no input for what column {name!r} says of "
            f"{listed([scored[place] for place in new])}. A run without init_from would have one"
        )
    return places
