"""Each column's permutation importance, and whether one of them leaks the target."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lit_cs._util.files import write_table
from lit_cs.analysis.findings import DetailedFindings
from lit_cs.analysis.leaks import LeakTest
from lit_cs.batch import Scored
from lit_cs.data.held_out import balanced_sample
from lit_cs.errors import warn
from lit_cs.running.held_out import source_rows
from lit_cs.tables.encoding import TableEncoding

_ROWS_SCORED_IN_ALL = 30_000
_LEAK = 0.95
_ROWS_FOR_LEAKS = 2000
_COLUMNS_FOR_LEAKS = 200


def analyse(findings: DetailedFindings) -> None:
    task = findings.task
    encoding = findings.data.description.encoding
    if not (task.evaluations and encoding):
        return
    spans = {column.name: inputs for column, inputs in TableEncoding.from_dict(encoding).spans()}
    table = pd.DataFrame({"column": list(spans), "importance": _importances(findings, list(spans.values()))})
    findings.tables["importance"] = table = table.sort_values("importance", ascending=False, kind="stable")
    write_table(table, findings.folder / "importance.csv")
    if leak_test := findings.view.leak_test:
        _seek_leaks(findings, leak_test, table, spans)


def _seek_leaks(findings: DetailedFindings, test: LeakTest, table: pd.DataFrame, spans: dict[str, slice]) -> None:
    train = findings.data.splits.train
    sample = train.take(
        balanced_sample(findings.data.target_kind, train.y, train.column_weight(), _ROWS_FOR_LEAKS, 0)[0].numpy()
    )
    for name in table["column"][:_COLUMNS_FOR_LEAKS]:
        x = sample.x[torch.arange(len(sample))][:, spans[name]]
        if (reached := test.score(x.numpy(), sample.y.numpy())) >= _LEAK:
            option = "known_later" if name in findings.task.model.target.costs.columns else "exclude"
            findings.warnings.append(
                f"column {name!r} alone gives the target with {test.metric} of {reached:.3f}, so it may be a leak. "
                f"If it is not known when the decision is made, list it in --data.{option}"
            )
            warn(findings.warnings[-1])


@torch.no_grad()
def _importances(findings: DetailedFindings, spans: list[slice]) -> list[float]:
    """The rise in the view's held-out loss when each column is shuffled."""
    task = findings.task.eval()
    split, evaluation = max(task.evaluations.items(), key=lambda item: len(item[1].rows.y))
    model = task.model
    rows = evaluation.rows
    generator = torch.Generator().manual_seed(0)
    view = findings.view
    limit = int(np.clip(_ROWS_SCORED_IN_ALL // len(spans), 128, 4096))
    chosen, factor = balanced_sample(type(model.target), rows.y, rows.weight, limit, 0)
    index = rows.index[chosen]
    y = rows.y[chosen]
    weight = rows.weight[chosen] * factor
    x = source_rows(findings.data, split).x[index]
    donors = weight.multinomial(len(y) * 4, True, generator=generator)
    if (balanced := view.balanced_weights(y, weight)) is not None:
        weight = balanced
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
        return view.importance_loss(Scored(scores, y, weight, index), task.held_out_losses)

    intact = loss(x)
    return [loss(torch.cat([x[:, : span.start], donated[:, span], x[:, span.stop :]], 1)) - intact for span in spans]


def _scores(findings: DetailedFindings, x: Tensor, index: Tensor | None) -> Tensor:
    """Out of fold, where `index` numbers training rows."""
    task = findings.task
    cross_fit = findings.data.cross_fit

    def scores_of(rows: Tensor) -> Tensor:
        return task.model.target.scores(task(task.model.moved(x[rows]))).cpu().double()

    if index is None or cross_fit is None:
        return scores_of(torch.arange(len(x)))
    one_fold = "val" in findings.data.serving.one_fold_batches
    parts = cross_fit.one_fold_batches(index, len(x)) if one_fold else [torch.arange(len(x))]
    found = []
    for rows in parts:
        with cross_fit.scoring(task.model.members, index[rows], one_fold=one_fold):
            found.append(scores_of(rows))
    return torch.cat(found)[torch.cat(parts).argsort()]
