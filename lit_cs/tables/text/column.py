"""How a column of free text becomes inputs."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from torch import Tensor

from lit_cs.tables import cells
from lit_cs.tables.columns import Column
from lit_cs.tables.table import Table

if TYPE_CHECKING:
    from lit_cs.tables.text.terms import Terms


def texts_of(table: Table, name: str) -> cells.Text:
    """A column's texts. A file's NA is empty, as it is in the DataFrame that pandas makes of that file."""
    return cells.text(table, name).measured()


@dataclass(frozen=True, kw_only=True)
class TextColumn(Column):
    """A column of free text, encoded as a linear model's scores. With `flags_empty`, one more marks an empty cell."""

    scored: list[str]
    """What each score is of: a class, a label or a target."""
    hashes: Tensor
    idf: Tensor
    slopes: Tensor
    """(terms, scores), in half precision, since a checkpoint is written every epoch."""
    bias: Tensor
    word_length: float = 1.0
    """See `Terms`. The default is format 3's."""

    @property
    def terms(self) -> "Terms":
        from lit_cs.tables.text.terms import Terms

        return Terms(self.hashes.cpu().numpy(), self.idf.cpu().numpy(), self.word_length)

    @property
    def effect_inputs(self) -> slice:
        return slice(0, len(self.scored))

    @property
    def width(self) -> int:
        return len(self.scored) + 1 if self.flags_empty else len(self.scored)

    def read(self, table: Table) -> np.ndarray:
        """Each row's scores, and then 1 if its cell is empty."""
        from lit_cs.tables.text.terms import blocks, spaced

        text = texts_of(table, self.name)
        texts = [*spaced(text.values), ""]  # an empty cell's code is -1
        terms = self.terms
        slopes = self.slopes.cpu().float().numpy()
        shifts = np.concatenate([terms.vectors(terms.counts(texts[block])) @ slopes for block in blocks(texts)])
        return np.column_stack([shifts[text.codes] + self.bias.cpu().numpy(), text.codes < 0])

    def is_empty(self, values: np.ndarray) -> np.ndarray:
        return values[:, -1] > 0

    def write(self, values: np.ndarray, inputs: np.ndarray) -> None:
        inputs[:] = values.T[: self.width]

    def cells_of(self, inputs: np.ndarray) -> Any:
        """For each row, what its scores point to, since the text cannot be recovered from them."""
        scores = inputs[:, self.effect_inputs]
        said = [f"({'for' if row.max() > 0 else 'against'} {self.scored[row.argmax()]})" for row in scores]
        return pd.Series(said).mask(inputs[:, -1] > 0.5) if self.flags_empty else pd.Series(said)

    def summary(self, values: np.ndarray) -> str:
        empty = int(self.is_empty(values).sum())
        said = f"text ({len(self.hashes):,} words, word pairs and runs of letters)"
        return f"{said}, {empty:,} empty" if empty else said
