"""The columns that push a row most towards its prediction."""

import logging
import re

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lit_cs.analysis.contributions import Contributions
from lit_cs.analysis.explained import Explained
from lit_cs.data import Chunk
from lit_cs.model import TrainedModel
from lit_cs.nn.prototypes import Prototypes
from lit_cs.tables.cells import spelled
from lit_cs.tables.encoding import TableEncoding
from lit_cs.tables.table import Table
from lit_cs.tables.text.column import TextColumn, texts_of

log = logging.getLogger(__name__)

_LONGEST_WORD = 40  # in a script without spaces, it may be a whole sentence


class Reasons:
    """Adds `count` reasons to a table of predictions and, `with_contributions`, every column's part."""

    def __init__(
        self,
        model: TrainedModel,
        scorer: torch.nn.Module,
        explained: Explained,
        count: int,
        *,
        with_contributions: bool,
    ) -> None:
        self.model = model
        self.explained = explained
        self.encoding = TableEncoding.from_dict(model.description.encoding or {})
        widths = {column.name: column.width for column in self.encoding.columns}
        self.contributions = Contributions(model, scorer, explained, widths)
        self.names = list(widths)
        self.count = min(count, len(self.names))
        self.with_contributions = with_contributions
        if with_contributions and (meaning := explained.meaning_of_sum()):
            log.info("The contributions sum to %s", meaning)

    def __call__(self, chunk: Chunk, table: pd.DataFrame) -> pd.DataFrame:
        answers = self.explained.answers_in(table)
        network = self.model.network
        if self.with_contributions or not isinstance(network, Prototypes):
            base, parts = self.contributions.of(chunk.x, answers)
        if self.count and isinstance(network, Prototypes):
            numbers, leads = self._leads(network, chunk.x, answers)
            table = table.assign(prototype=numbers.tolist(), **self._largest(chunk, leads, answers))
        elif self.count:
            table = table.assign(**self._largest(chunk, self.explained.pushes(parts), answers))
        if self.with_contributions:
            table = pd.concat([table, self.contributions.table(base, parts, answers).set_axis(table.index)], axis=1)
        return table

    def _largest(self, chunk: Chunk, by_column: Tensor, answers: Tensor) -> dict[str, list[str]]:
        assert chunk.cells is not None
        cells = chunk.cells[self.names].to_numpy(object, copy=True)
        for number, (column, span) in enumerate(self.encoding.spans()):
            if isinstance(column, TextColumn):
                from_typical = chunk.x - self.contributions.typical
                directions = self.explained.directions(from_typical, answers, by_column[:, number])
                cells[:, number] = self._words(chunk.cells, column, directions[:, span][:, column.effect_inputs])
        pushes, columns = by_column.topk(self.count)
        reasons = {}
        for place in range(self.count):
            chosen = columns[:, place].numpy()
            found = zip(chosen, cells[np.arange(len(cells)), chosen], pushes[:, place].tolist(), strict=True)
            reasons[f"reason_{place + 1}"] = [self._worded(*one) for one in found]
        return reasons

    def _words(self, cells: pd.DataFrame, column: TextColumn, directions: Tensor) -> list[str | None]:
        """What a reason shows in place of each cell."""
        from lit_cs.tables.text.words import telling_words

        text = texts_of(Table(cells, "the table", self.encoding.dialect, typed=True), column.name)
        found = telling_words(column, pd.Series(text.spread(text.values, ""), dtype=str), directions.numpy())
        said = [", ".join(f"'{word[:_LONGEST_WORD]}'" for word in words) or "(no telling word)" for words in found]
        return [words if code >= 0 else None for words, code in zip(said, text.codes, strict=True)]

    def _worded(self, column: int, cell: object, push: float) -> str:
        if push == -np.inf:
            return ""
        reason = f"{self.names[column]} = {'(empty)' if pd.isna(cell) else _shortened(spelled(cell))}"
        return f"{reason} (against)" if push < 0 else reason

    @torch.no_grad()
    def _leads(self, network: Prototypes, x: Tensor, answers: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's nearest prototype of its answer, by number, and each column's part in its lead over any rival.

        A column that the model does not use is no reason at all, and gets minus infinity.
        """
        x = self.model.standardizer(x.to(self.model.standardizer.mean))
        scores = network.each_score(x)
        centres = network.centres.flatten(0, 1)
        answered = (answers.to(x.device)[:, None] == torch.arange(scores.shape[1], device=x.device))[:, :, None]
        own, rival = (scores.masked_fill(barred, -torch.inf).flatten(1).argmax(1) for barred in (~answered, answered))
        x = network.embed(x)
        parts = ((x - centres[rival]).square() - (x - centres[own]).square()) / 2
        parts = parts.where(network.scales > 0, -torch.inf).cpu()
        of_input = self.contributions.column_of
        ranked = self.model.description.standardizer.get("ranked", of_input[:0])
        column_of = torch.cat([of_input, of_input[ranked]])[: parts.shape[1]]
        by_column = parts.new_zeros(len(x), len(self.names)).index_add_(1, column_of, parts)
        return network.kept.flatten().cumsum(0)[own].cpu(), by_column


def _shortened(cell: str) -> str:
    """A computed number may have 16 digits."""
    if not re.fullmatch(r"-?\d+\.\d{7,}(e[-+]?\d+)?", cell):
        return cell
    return f"{float(cell):.2f}" if abs(float(cell)) >= 100 else f"{float(cell):.4g}"
