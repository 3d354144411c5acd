"""How much the model leans on each column, and whether one of them gives the answer away."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import balanced_accuracy_score, r2_score
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from torch import Tensor

from lit_cs._util.files import write_table
from lit_cs.batch import Scored
from lit_cs.data import Rows
from lit_cs.data.held_out import balanced_sample
from lit_cs.errors import warn
from lit_cs.running.findings import Findings
from lit_cs.running.held_out import source_rows
from lit_cs.tables.encoding import TableEncoding
from lit_cs.targets import Classes, Numbers

_ROWS_SCORED_IN_ALL = 30_000
_LEAK = 0.95
_ROWS_FOR_LEAKS = 2000
_COLUMNS_FOR_LEAKS = 200
_LEAST_ROWS = 8


def analyse(findings: Findings) -> None:
    task = findings.task
    encoding = findings.data.description.encoding
    if not (task.evaluations and encoding):
        return
    spans = {column.name: inputs for column, inputs in TableEncoding.from_dict(encoding).spans()}
    table = pd.DataFrame({"column": list(spans), "importance": _importances(findings, list(spans.values()))})
    findings.tables["importance"] = table = table.sort_values("importance", ascending=False, kind="stable")
    write_table(table, findings.folder / "importance.csv")
    if isinstance(task.model.target, Classes | Numbers):
        _seek_leaks(findings, table, spans)


def _seek_leaks(findings: Findings, table: pd.DataFrame, spans: dict[str, slice]) -> None:
    train = findings.data.splits.train
    sample = train.take(
        balanced_sample(findings.data.target_kind, train.y, train.column_weight(), _ROWS_FOR_LEAKS, 0)[0].numpy()
    )
    for name in table["column"][:_COLUMNS_FOR_LEAKS]:
        if (reached := _alone(sample, spans[name])) >= _LEAK:
            figure = "a balanced accuracy" if train.y.dim() == 1 else "an R\N{SUPERSCRIPT TWO}"
            findings.warnings.append(
                f"column {name!r} alone gives the target with {figure} of {reached:.3f}, so it may be a leak. "
                "If it is not known when the decision is made, list it in --data.exclude"
            )
            warn(findings.warnings[-1])


@torch.no_grad()
def _importances(findings: Findings, spans: list[slice]) -> list[float]:
    """The rise in the held-out loss when a column is shuffled: balanced log loss, absolute error, or the kind's."""
    task = findings.task.eval()
    split, evaluation = max(task.evaluations.items(), key=lambda item: len(item[1].rows.y))
    model = task.model
    rows = evaluation.rows
    generator = torch.Generator().manual_seed(0)
    target: Any = model.target
    limit = int(np.clip(_ROWS_SCORED_IN_ALL // len(spans), 128, 4096))
    chosen, factor = balanced_sample(type(model.target), rows.y, rows.weight, limit, 0)
    index = rows.index[chosen]
    y = rows.y[chosen]
    weight = rows.weight[chosen] * factor
    x = source_rows(findings.data, split).x[index]
    donors = weight.multinomial(len(y) * 4, True, generator=generator)
    if isinstance(target, Classes):
        weight = (weight / y.bincount(weight)[y]).nan_to_num(0.0)
        donors = weight.multinomial(len(donors), True, generator=generator)
    # A small set is shuffled several times over.
    repeated = torch.arange(len(y)).repeat(int(np.clip(limit // len(y), 1, 4)))
    index = index[repeated]
    y = y[repeated]
    weight = weight[repeated]
    donated = x[donors[: len(repeated)]]
    x = x[repeated]

    def loss(inputs: Tensor) -> float:
        scores = _scores(findings, inputs, index if split == "val" else None)
        if not isinstance(target, Classes | Numbers):
            return target.mean_loss(Scored(scores, y, weight, index), task.held_out_losses)
        found = target.calibrator(scores)
        if isinstance(target, Classes):
            balanced = found - torch.tensor(model.description.class_priors).clamp(min=1e-12).log()
            losses = torch.nn.functional.cross_entropy(balanced, y, reduction="none").clamp(max=20)
        else:
            losses = ((found - y).abs() / torch.tensor(model.description.target_std)).mean(1)
        return float(losses @ weight / weight.sum())

    intact = loss(x)
    return [loss(torch.cat([x[:, : span.start], donated[:, span], x[:, span.stop :]], 1)) - intact for span in spans]


def _scores(findings: Findings, x: Tensor, index: Tensor | None) -> Tensor:
    """Out of fold, where `index` numbers training rows."""
    task = findings.task
    cross_fit = findings.data.cross_fit

    def scores_of(rows: Tensor) -> Tensor:
        return task.model.target.scores(task(task.model.moved(x[rows]))).cpu().double()

    if index is None or cross_fit is None:
        return scores_of(torch.arange(len(x)))
    one_fold = "val" in findings.data.requirements.one_fold_batches
    parts = cross_fit.one_fold_batches(index, len(x)) if one_fold else [torch.arange(len(x))]
    found = []
    for rows in parts:
        with cross_fit.scoring(task.model.members, index[rows], one_fold=one_fold):
            found.append(scores_of(rows))
    return torch.cat(found)[torch.cat(parts).argsort()]


def _alone(rows: Rows, span: slice) -> float:
    """How well a small tree on one column predicts the half of the rows that it has not seen."""
    x = rows.x[torch.arange(len(rows))][:, span].numpy()
    y = rows.y.numpy()
    kept = np.bincount(y)[y] >= _LEAST_ROWS if y.ndim == 1 else np.full(len(y), len(y) > 4 * _LEAST_ROWS)
    x = x[kept]
    y = y[kept]
    if len(np.unique(y)) < 2:
        return 0.0
    order = np.argsort(y if y.ndim == 1 else y[:, 0], kind="stable")
    found = np.empty_like(y)
    for seen, unseen in ((order[::2], order[1::2]), (order[1::2], order[::2])):
        size = {"max_leaf_nodes": 64, "min_samples_leaf": 3, "random_state": 0}
        tree = DecisionTreeClassifier(class_weight="balanced", **size) if y.ndim == 1 else DecisionTreeRegressor(**size)
        found[unseen] = tree.fit(x[seen], y[seen]).predict(x[unseen]).reshape(y[unseen].shape)
    return float(balanced_accuracy_score(y, found) if y.ndim == 1 else r2_score(y, found))
