"""The tables of a review: thresholds, what reviewing the best rows first finds, and the mistakes that cost most."""

import numpy as np
import torch

from lit_cs._util.files import write_table
from lit_cs.analysis.findings import DetailedFindings
from lit_cs.analysis.views.base import Mistakes
from lit_cs.running.held_out import held_out_table, own_weights

_MISTAKES = 15


def analyse(findings: DetailedFindings) -> None:
    if not findings.split:
        return
    view = findings.view
    rows = findings.task.evaluations[findings.split].rows
    if (thresholds := view.threshold_table(rows, own_weights(findings.data, findings.split, rows))) is not None:
        write_table(thresholds, findings.folder / "thresholds.csv")
    if (curve := view.review_curve(rows)) is not None:
        findings.tables["review"] = curve
    if mistakes := view.mistakes(rows):
        _list_worst(findings, findings.split, mistakes)


def _list_worst(findings: DetailedFindings, split: str, mistakes: Mistakes) -> None:
    model = findings.task.model
    rows = findings.task.evaluations[split].rows
    order = torch.from_numpy(np.lexsort((-mistakes.tie_break.numpy(), -mistakes.size.numpy())))
    worst = order[(mistakes.is_wrong & (rows.weight > 0))[order]][:_MISTAKES]
    table = held_out_table(model, findings.data, split, rows.take(worst))
    table[f"{mistakes.size_name} of the mistake"] = mistakes.size[worst].numpy()
    many = [name for name in table if name.startswith("probability_")] if len(model.names) > 6 else []
    many += [name for name in table if name.startswith("top_")]
    findings.tables["mistakes"] = table.drop(columns=many)
    findings.mistakes = rows.index[worst].tolist()
