"""The columns that push a row most towards its prediction."""

import logging

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lit_cs.analysis.contributions import Contributions
from lit_cs.data import Chunk
from lit_cs.model import TrainedModel
from lit_cs.nn.prototypes import Prototypes
from lit_cs.tables.cells import spelled
from lit_cs.tables.encoding import TableEncoding
from lit_cs.tables.table import Table
from lit_cs.tables.text.column import TextColumn, texts_of
from lit_cs.targets import Classes

log = logging.getLogger(__name__)

_LONGEST_WORD = 40  # in a script without spaces, it may be a whole sentence


def reasons_of(model: TrainedModel, scorer: torch.nn.Module, count: int, *, with_contributions: bool) -> "Reasons":
    parts = Contributions(model, scorer, "reasons" if count else "contributions")
    return Reasons(parts, count, with_contributions=with_contributions)


class Reasons:
    """Adds so many reasons to a table of predictions and, `with_contributions`, every column's part."""

    def __init__(self, contributions: Contributions, count: int, *, with_contributions: bool) -> None:
        self.contributions = contributions
        self.model = contributions.model
        self.names = contributions.names
        self.count = min(count, len(self.names))
        self.with_contributions = with_contributions
        if with_contributions and isinstance(target := self.model.target, Classes) and len(target.names) == 2:
            log.info("The contributions sum to the log-odds of %r", target.names[target.rarest])
        self.encoding = TableEncoding.from_dict(self.model.description.encoding or {})

    def __call__(self, chunk: Chunk, table: pd.DataFrame) -> pd.DataFrame:
        answers = self.contributions.answers_in(table)
        network = self.model.network
        if self.with_contributions or not isinstance(network, Prototypes):
            base, parts = self.contributions.of(chunk.x, answers)
        if self.count and isinstance(network, Prototypes):
            numbers, leads = self._leads(network, chunk.x, answers)
            table = table.assign(prototype=numbers.tolist(), **self._largest(chunk, leads, answers))
        elif self.count:
            table = table.assign(**self._largest(chunk, self._pushes(parts), answers))
        if self.with_contributions:
            table = pd.concat([table, self.contributions.table(base, parts, answers).set_axis(table.index)], axis=1)
        return table

    def _pushes(self, parts: Tensor) -> Tensor:
        """For numbers, what is pushed is the prediction's distance from the typical row's."""
        if isinstance(self.model.target, Classes):
            return parts[:, :, 0]
        parts = parts / torch.tensor(self.model.description.target_std)
        return (parts * torch.nn.functional.normalize(parts.sum(1, keepdim=True), dim=2)).sum(2)

    def _largest(self, chunk: Chunk, by_column: Tensor, answers: Tensor) -> dict[str, list[str]]:
        assert chunk.cells is not None
        cells = chunk.cells[self.names].to_numpy(object, copy=True)
        for number, (column, span) in enumerate(self.encoding.spans()):
            if isinstance(column, TextColumn):
                directions = self._directions(chunk.x, answers, by_column[:, number])[:, span][:, column.effect_inputs]
                cells[:, number] = self._words(chunk.cells, column, directions)
        pushes, columns = by_column.topk(self.count)
        reasons = {}
        for place in range(self.count):
            chosen = columns[:, place].numpy()
            found = zip(chosen, cells[np.arange(len(cells)), chosen], pushes[:, place].tolist(), strict=True)
            reasons[f"reason_{place + 1}"] = [self._worded(*one) for one in found]
        return reasons

    def _directions(self, x: Tensor, answers: Tensor, pushes: Tensor) -> Tensor:
        """(rows, inputs): which way a text's scores must move to push each row as its column does."""
        if not isinstance(self.model.target, Classes):
            return x - self.contributions.typical
        of_classes = self.model.description.profile["text_inputs"]
        for_class = torch.full((len(of_classes), x.shape[1]), -1 / (len(of_classes) - 1))
        for number, inputs in enumerate(of_classes):
            for_class[number, inputs] = 1.0
        return for_class[answers].where(pushes[:, None] >= 0, -for_class[answers])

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
        reason = f"{self.names[column]} = {'(empty)' if pd.isna(cell) else spelled(cell)}"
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
