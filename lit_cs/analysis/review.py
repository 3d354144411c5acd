"""Which rows to review first, what a review finds, and the mistakes that cost most."""

import numpy as np
import pandas as pd
import torch

from lit_cs.analysis.classes import classes_of
from lit_cs.analysis.top import commonest, savings
from lit_cs.running.findings import Findings
from lit_cs.running.held_out import held_out_table
from lit_cs.targets import Classes, Numbers

_POINTS = 200
_MISTAKES = 15


def analyse(findings: Findings) -> None:
    if not (findings.split and isinstance(findings.task.model.target, Classes | Numbers)):
        return
    model = findings.task.model
    rows = findings.task.evaluations[findings.split].rows
    predictions = model.predictions(rows.scores, rows.amounts)
    if isinstance(model.target, Classes):
        incurred = model.target.costs.incurred(rows.y, rows.amounts)
        saving, answers = savings(model, predictions["probabilities"], rows.amounts)
        columns = {"rows reviewed": torch.ones_like(saving), "cases found": rows.y != commonest(model)}
        if model.target.costs.given:
            columns["money saved"] = incurred[:, commonest(model)] - incurred.gather(1, answers[:, None])[:, 0]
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
