"""The rows where acting saves most."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lit_cs.analysis.classes import classes_of
from lit_cs.data import Chunk
from lit_cs.errors import require
from lit_cs.model import TrainedModel
from lit_cs.targets import Classes


def savings(model: TrainedModel, probabilities: Tensor, amounts: Tensor | None) -> tuple[Tensor, Tensor]:
    """What acting on each row is expected to save, and the answer to act by.

    Not to act is to answer the commonest class. Without costs, the saving is the chance of finding the rarest.
    """
    if not model.target.costs.given:
        return probabilities[:, classes_of(model).rarest], torch.full((len(probabilities),), classes_of(model).rarest)
    expected = model.target.costs.expected(probabilities, amounts)
    usual = commonest(model)
    least, answers = expected.index_fill(1, torch.tensor(usual), torch.inf).min(1)
    return expected[:, usual] - least, answers


def commonest(model: TrainedModel) -> int:
    return int(classes_of(model).priors.argmax())


class Top:
    """Keeps the best rows so far, so that memory does not grow with the file."""

    def __init__(self, model: TrainedModel, count: int) -> None:
        require(
            isinstance(model.target, Classes),
            "--top needs one class a row to rank by, and this model has no classes of that kind",
        )
        require(count > 0, f"--top must be positive, got {count}")
        self.model = model
        self.count = count
        self.kept: list[tuple[Chunk, pd.DataFrame]] = []

    def add(self, chunk: Chunk, table: pd.DataFrame) -> None:
        probabilities = torch.tensor(table[[f"probability_{name}" for name in self.model.names]].to_numpy())
        table = table.assign(expected_saving=savings(self.model, probabilities, chunk.amounts)[0].numpy())
        self.kept.append((chunk, table))
        if sum(len(table) for _, table in self.kept) > 2 * self.count:
            self.kept = [self.best()]

    def best(self) -> tuple[Chunk, pd.DataFrame]:
        chunks, tables = zip(*self.kept, strict=True)
        table = pd.concat(tables)
        order = np.argsort(-table["expected_saving"].to_numpy(), kind="stable")[: self.count]
        return Chunk.joined(chunks, order), table.iloc[order]
