"""Would a simple model have done as well? Two of scikit-learn's, with the same rows, weights, costs and rule."""

import copy
import warnings
from collections.abc import Callable
from typing import Any

import torch
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from lit_cs.analysis.findings import Findings
from lit_cs.analysis.peers import learners
from lit_cs.analysis.peers.verdict import compared
from lit_cs.batch import Scored
from lit_cs.data import Rows, TableDataModule
from lit_cs.data.held_out import balanced_sample
from lit_cs.model import TrainedModel
from lit_cs.targets import Classes, Numbers

_FOLDS = 3
_MOST_ROWS, _MOST_VALUES = 20_000, 2**23


def analyse(findings: Findings) -> None:
    task, data = findings.task, findings.data
    if not (isinstance(data, TableDataModule) and type(task.model.target) in (Classes, Numbers)):
        return
    if "test" not in task.evaluations:
        findings.verdicts.append("No peers were compared: that takes test rows.")
        return
    description, evaluations = task.model.description, {}
    for name, learner in (("logistic", learners.Linear(description)), ("boosting", learners.Boosting(description))):
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model, scores = _fitted(learner, findings)
        if (rule := model.target.rule) and rule.learns and not rule.learned:
            return  # no held-out row of the class that a threshold is for
        evaluation = task.cost_sensitive.evaluate(task.evaluations["test"].rows._replace(scores=scores), model)
        findings.figures |= {f"peer/{name}/{key}": value for key, value in evaluation.figures.items()}
        evaluations[learner.name] = model, evaluation.rows
    findings.tables["peers"], verdicts = compared((task.model, task.evaluations["test"].rows), evaluations)
    findings.verdicts += verdicts


def _fitted(learner: Any, findings: Findings) -> tuple[TrainedModel, Tensor]:
    """The peer's calibrator and rule in a model of their own, and its scores of the test rows."""
    task, data = findings.task, findings.data
    splits, limit = data.splits, max(1000, min(_MOST_ROWS, _MOST_VALUES // task.model.description.input_shape[0]))
    chosen, factor = balanced_sample(data.target_kind, splits.train.y, splits.train.column_weight(), limit, data.seed)
    train, weight = splits.train.take(chosen.numpy()), data.train_weight[chosen].double() * factor
    held, held_weight, column = train, weight, splits.train.column_weight()[chosen].double() * factor
    if splits.val:  # which may be later in time than the training rows
        chosen, factor = balanced_sample(data.target_kind, splits.val.y, splits.val.column_weight(), limit, data.seed)
        held, column = splits.val.take(chosen.numpy()), splits.val.column_weight()[chosen].double() * factor
        held_weight = data.prepared_rows.held_out.weight[chosen].double() * factor
        held_weight = column * (held_weight / column).nan_to_num(0.0) ** data.temper
        parts = [(torch.ones(len(train), dtype=torch.bool), torch.ones(len(held), dtype=torch.bool))]
    else:
        fold = train.cross_fit(data.target_kind, _FOLDS, data.seed).fold
        parts = [(fold != number, fold == number) for number in range(_FOLDS)]
    inputs, held_inputs = learner.inputs(train.x), learner.inputs(held.x)
    members, scores = [], torch.full((len(held), task.model.description.num_outputs), torch.nan, dtype=torch.float64)
    for learning, checking in parts:
        member = learner.fitted(
            (inputs[learning], train.y[learning], weight[learning]),
            (held_inputs[checking], held.y[checking], held_weight[checking]),
        )
        members.append(member)
        if checking.any():
            scores[checking] = member(held_inputs[checking])
    scored = Scored(scores, held.y, column, torch.arange(len(held)), held.group)
    index = scores[:, 0].isfinite().nonzero()[:, 0]
    model = _calibrated(findings, scored.take(index), held_weight[index])
    assert splits.test is not None
    return model, _mean_scores(members, learner, splits.test, task.evaluations["test"].rows.index)


def _calibrated(findings: Findings, rows: Scored, weight: Tensor) -> TrainedModel:
    task = findings.task
    decisions = copy.deepcopy(vars(task.cost_sensitive.decisions) | {"calibrator": None})
    kind = type(task.model.target)
    model = TrainedModel(description=task.model.description, network=torch.nn.Identity(), target=kind, **decisions)
    if len(weight):
        model.target.fit_calibrator(rows, rows._replace(weight=weight), task.held_out_losses)
        model.target.fit_rule(model.target.as_in_use(rows))
    return model


def _mean_scores(members: list[Callable[[Tensor], Tensor]], learner: Any, rows: Rows, index: Tensor) -> Tensor:
    chunks = (learner.inputs(rows.x[part]) for part in index.split(2**14))
    return torch.cat([torch.stack([member(inputs) for member in members]).mean(0) for inputs in chunks])
