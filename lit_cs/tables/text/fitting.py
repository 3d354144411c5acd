"""Learning what a column of free text says of the target."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from lit_cs._util.privacy import SMALL_CROWD
from lit_cs.errors import listed, require, warn
from lit_cs.tables.columns import Fitted
from lit_cs.tables.table import Table
from lit_cs.tables.text.column import TextColumn, texts_of
from lit_cs.tables.text.regression import cross_fitted
from lit_cs.tables.text.subtask import TextSubtask
from lit_cs.tables.text.terms import Terms, spaced

MOST_SCORES = 200
MOST_CHARACTERS = 50_000_000
_MOST_TERMS = 40_000
_MOST_SLOPES = 2**21


class TextLearning(NamedTuple):
    """The training rows' places in the table, their folds and groups, and the subtasks to learn."""

    train: np.ndarray
    fold: np.ndarray
    groups: np.ndarray | None
    subtasks: list[TextSubtask]

    def fitted(self, table: Table, name: str, earlier: TextColumn | None = None) -> Fitted | str:
        """The column's encoding, or the reason to leave it out. An `earlier` model's column keeps its width."""
        scored = [score for subtask in self.subtasks for score in subtask.names]
        text = texts_of(table, name)
        codes = text.codes[self.train]
        _check_size(name, len(scored), int(text.spread(text.values.str.len(), 0)[self.train].sum()))
        texts = np.array([*spaced(text.values), ""], object)[codes].tolist()
        terms, x = Terms.learned(texts, min(_MOST_TERMS, _MOST_SLOPES // len(scored)), self.groups)
        if obstacle := self._obstacle(terms):
            require(not earlier, f"init_from: that model reads column {name!r} as text, but here {obstacle}")
            warn(f"column {name!r} is left out: {obstacle}")
            return obstacle
        lines, out_of_fold = zip(*(cross_fitted(x, subtask, self.fold) for subtask in self.subtasks), strict=True)
        places = _places(name, scored, earlier.scored) if earlier else list(range(len(scored)))

        def arranged(parts: list[np.ndarray]) -> np.ndarray:
            """The scores in the order of `places`, with zeros for the place -1."""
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
