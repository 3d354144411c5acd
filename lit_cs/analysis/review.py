"""Which rows to review first, what a review finds, and the mistakes that cost most."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lit_cs.analysis.findings import Findings, classes_of
from lit_cs.analysis.held_out import held_out_table
from lit_cs.data import Chunk
from lit_cs.errors import require
from lit_cs.model import TrainedModel
from lit_cs.targets import Classes, Numbers

_POINTS = 200
_MISTAKES = 15


def savings(model: TrainedModel, probabilities: Tensor, amounts: Tensor | None) -> tuple[Tensor, Tensor]:
    """What acting on each row is expected to save, and the answer to act by.

    Not to act is to answer the commonest class. Without costs, the saving is the chance of finding the rarest.
    """
    if not model.target.costs.given:
        return probabilities[:, classes_of(model).rarest], torch.full((len(probabilities),), classes_of(model).rarest)
    expected = model.target.costs.expected(probabilities, amounts)
    usual = _commonest(model)
    least, answers = expected.index_fill(1, torch.tensor(usual), torch.inf).min(1)
    return expected[:, usual] - least, answers


def _commonest(model: TrainedModel) -> int:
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


def analyse(findings: Findings) -> None:
    if not (findings.split and isinstance(findings.task.model.target, Classes | Numbers)):
        return
    model = findings.task.model
    rows = findings.task.evaluations[findings.split].rows
    predictions = model.predictions(rows.scores, rows.amounts)
    if isinstance(model.target, Classes):
        incurred = model.target.costs.incurred(rows.y, rows.amounts)
        saving, answers = savings(model, predictions["probabilities"], rows.amounts)
        columns = {"rows reviewed": torch.ones_like(saving), "cases found": rows.y != _commonest(model)}
        if model.target.costs.given:
            columns["money saved"] = incurred[:, _commonest(model)] - incurred.gather(1, answers[:, None])[:, 0]
        else:
            columns["cases found"] = rows.y == classes_of(model).rarest
        order = saving.argsort(descending=True, stable=True)
        curve = pd.DataFrame(
            {name: np.append(0, (rows.weight * one)[order].cumsum(0)) for name, one in columns.items()}
        )
        # Dense at the start, where a budget usually lies.
        findings.tables["review"] = curve.iloc[np.unique((np.linspace(0, 1, _POINTS) ** 2 * len(order)).astype(int))]
        harm = incurred.gather(1, predictions["prediction"][:, None])[:, 0]
        wrong = predictions["prediction"] != rows.y
        sureness = -predictions["probabilities"].gather(1, rows.y[:, None])[:, 0]
    else:
        errors = (predictions["prediction"] - rows.y).abs()
        harm = errors[:, 0] if errors.shape[1] == 1 else (errors / torch.tensor(model.description.target_std)).mean(1)
        wrong = harm > 0
        sureness = harm
    order = torch.from_numpy(np.lexsort((-sureness.numpy(), -harm.numpy())))
    worst = order[(wrong & (rows.weight > 0))[order]][:_MISTAKES]
    table = held_out_table(model, findings.data, findings.split, rows.take(worst))
    table[f"{'cost' if model.target.rule else 'error'} of the mistake"] = harm[worst].numpy()
    many = [name for name in table if name.startswith("probability_")] if len(model.names) > 6 else []
    findings.tables["mistakes"] = table.drop(columns=many)
    findings.mistakes = rows.index[worst].tolist()
