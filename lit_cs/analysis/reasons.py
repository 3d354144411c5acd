"""The columns that push a row towards its prediction, by integrated gradients (Sundararajan et al. 2017)."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lit_cs.analysis.findings import classes_of
from lit_cs.data import Chunk
from lit_cs.data.table.cells import spelled
from lit_cs.data.table.encoding import TableEncoding
from lit_cs.errors import require
from lit_cs.model import TrainedModel
from lit_cs.nn.prototypes import Prototypes
from lit_cs.targets import Classes

_STEPS = 12
_ROWS_AT_ONCE = 1024
# A wild cell would stretch the path until no step falls where the network responds.
_FARTHEST = 8.0


class Reasons:
    def __init__(self, model: TrainedModel, count: int) -> None:
        data = model.description
        require(data.encoding, "reasons name a table's columns, and this model was not trained on a table")
        require(
            isinstance(model.target, Classes) or model.target.numeric,
            "reasons are for one class or numbers a row, not for labels",
        )
        spans = TableEncoding.from_dict(data.encoding or {}).spans()
        self.model, self.names, self.count = model, [column.name for column, _ in spans], min(count, len(spans))
        of_input = torch.repeat_interleave(torch.tensor([column.width for column, _ in spans]))
        self.column_of = torch.cat([of_input, of_input[data.standardizer.get("ranked", of_input[:0])]])
        self.typical = data.profile.get("typical", data.standardizer["mean"].expand(len(of_input)))[None]

    def __call__(self, chunk: Chunk, table: pd.DataFrame) -> pd.DataFrame:
        assert chunk.cells is not None
        answers = torch.zeros(len(table), dtype=torch.long)
        if isinstance(self.model.target, Classes):
            answers = torch.tensor(pd.Index(self.model.names).get_indexer(table["prediction"]))
        parts = zip(chunk.x.split(_ROWS_AT_ONCE), answers.split(_ROWS_AT_ONCE), strict=True)
        cells, reasons = chunk.cells[self.names].to_numpy(object), {}
        if isinstance(network := self.model.network, Prototypes):
            numbers, leads = self.leads(network, chunk.x, answers)
            reasons["prototype"], by_input = numbers.tolist(), leads
        else:
            by_input = torch.cat([self.pushes(*part) for part in parts])
        by_column = by_input.new_zeros(len(table), len(self.names))
        pushes, columns = by_column.index_add_(1, self.column_of[: by_input.shape[1]], by_input).topk(self.count)
        for place in range(self.count):
            chosen = columns[:, place].numpy()
            found = zip(chosen, cells[np.arange(len(table)), chosen], pushes[:, place].tolist(), strict=True)
            reasons[f"reason_{place + 1}"] = [
                f"{self.names[column]} = {'(empty)' if pd.isna(cell) else spelled(cell)}{' (against)' * (push < 0)}"
                if push > -np.inf
                else ""
                for column, cell, push in found
            ]
        return table.assign(**reasons)

    @torch.no_grad()
    def leads(self, network: Prototypes, x: Tensor, answers: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's nearest prototype of its answer, by number, and each input's part in its lead over the best rival.

        An input that the model does not use is no reason at all, and gets minus infinity.
        """
        x = self.model.standardizer(x.to(self.model.standardizer.mean))
        scores, centres = network.each_score(x), network.centres.flatten(0, 1)
        answered = (answers.to(x.device)[:, None] == torch.arange(scores.shape[1], device=x.device))[:, :, None]
        own, rival = (scores.masked_fill(barred, -torch.inf).flatten(1).argmax(1) for barred in (~answered, answered))
        x = network.embed(x)
        parts = ((x - centres[rival]).square() - (x - centres[own]).square()) / 2
        return network.kept.flatten().cumsum(0)[own].cpu(), parts.where(network.scales > 0, -torch.inf).cpu()

    @torch.inference_mode(False)
    def pushes(self, x: Tensor, answers: Tensor) -> Tensor:
        """(rows, inputs) parts of the change in the answer's log-odds, on the way from a typical row to each row."""
        model = self.model.eval()
        start, end = (model.standardizer(rows.to(model.standardizer.mean)) for rows in (self.typical, x))
        path, answers = (end - start).clamp(-_FARTHEST, _FARTHEST), answers.to(end.device).clone()[:, None]
        with torch.no_grad():
            # For numbers, what is pushed is the prediction's distance from the typical row's.
            direction = None if isinstance(model.target, Classes) else self._scores(end) - self._scores(start)
        total = torch.zeros_like(path)
        for step in range(_STEPS):
            with torch.enable_grad():
                point = (start + (step + 0.5) / _STEPS * path).requires_grad_()
                scores = self._scores(point)
                if direction is None:
                    log_p = classes_of(model).log_probabilities(scores)
                    merit = log_p.gather(1, answers)[:, 0] - log_p.scatter(1, answers, -1e30).logsumexp(1)
                else:
                    merit = (scores * torch.nn.functional.normalize(direction)).sum(1)
                total += torch.autograd.grad(merit.sum(), point)[0]
        return (total * path / _STEPS).cpu()

    def _scores(self, standardized: Tensor) -> Tensor:
        return self.model.target.scores(self.model.scores_of(standardized))
