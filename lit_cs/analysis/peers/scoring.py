"""Scoring each learner alone: those of the blend, or else the stock ones, which are fitted for it."""

import copy
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lit_cs.analysis.findings import DetailedFindings
from lit_cs.analysis.peers.verdict import Entry, compared
from lit_cs.analysis.views import view_of
from lit_cs.batch import Scored
from lit_cs.cross_fit import NO_FOLD
from lit_cs.model import TrainedModel
from lit_cs.parts import LEARNERS, missing
from lit_cs.tables.blend.fold_data import FoldData
from lit_cs.tables.blend.model import NETWORK, Blend
from lit_cs.tables.module import TableDataModule

_FOLDS = 3
"""Where the run holds no rows out."""
_KEYS = {"linear": "logistic"}
"""The learners that have another name under `peer/` in results.json."""
_ROWS_AT_ONCE = 2**13


class _Peer(NamedTuple):
    name: str
    title: str
    held_out: Scored
    tested: Tensor | None


def analyse(findings: DetailedFindings, *, fit_more: bool = True) -> None:
    """With `fit_more`, a model that has no blend is compared with the stock learners all the same."""
    task = findings.task
    blend = task.model.blend
    shares = {name: sum(values) / len(values) for name, values in blend.shares.items()} if blend else {}
    if not (shares or fit_more):
        return
    peers = list(_of_blend(findings) if shares else _fitted_now(findings))
    if not peers:
        return
    findings.figures |= {f"blend/{peer.name}": shares.get(peer.name, 0.0) for peer in peers}
    split = "test" if "test" in task.evaluations else "val"
    evaluation = task.evaluations[split]
    if not shares:
        findings.figures[f"blend/{NETWORK}"] = 1.0
        calibrated = {key: value for key, value in evaluation.figures.items() if not key.startswith("argmax_")}
        findings.figures |= {f"peer/{NETWORK}/{key}": value for key, value in calibrated.items()}
    entries = []
    for peer in peers:
        model = _calibrated(findings, peer.held_out)
        if (rule := model.target.rule) and rule.learns and not rule.learned:
            return  # no held-out row of the class that a threshold is for
        rows = evaluation.rows.with_scores(peer.held_out.scores if peer.tested is None else peer.tested)
        rows, metrics, *_ = task.cost_sensitive.evaluate(rows, model)
        if split == "test":
            key = _KEYS.get(peer.name, peer.name)
            findings.figures |= {f"peer/{key}/{name}": value for name, value in metrics.items()}
        entries.append(Entry(peer.title, shares.get(peer.name, 0.0), view_of(model.target), rows, metrics))
    metric = findings.view.metric_for_peers(evaluation.rows)
    if metric is None or metric not in evaluation.figures:
        return
    own = Entry("the blend" if shares else "this model", 1.0, findings.view, evaluation.rows, evaluation.figures)
    rows_name = "test" if split == "test" else "held-out"
    findings.tables["peers"], verdicts = compared(own, entries, metric, rows_name, findings.intervals.get(metric))
    findings.verdicts += verdicts


def _of_blend(findings: DetailedFindings) -> Iterator[_Peer]:
    task = findings.task
    model: Any = task.model
    if "val" not in task.evaluations:
        return
    scores = task.cost_sensitive.blending.scores
    for name in (NETWORK, *(name for name in scores if name != NETWORK)):
        title = "the network" if name == NETWORK else model.blend.learners[name].title
        rows = task.evaluations["val"].rows.with_scores(scores[name])
        yield _Peer(name, title, rows, _test_scores(findings, model.blend, name))


def _fitted_now(findings: DetailedFindings) -> Iterator[_Peer]:
    data = findings.data
    target = findings.task.model.target
    if missing("learners") or not (isinstance(data, TableDataModule) and target.problems(data.splits.train.y[:1])):
        return
    if "test" not in findings.task.evaluations:
        findings.verdicts.append("No peers were compared: that takes test rows.")
        return
    rows = data.splits.val or data.splits.train
    fold = torch.zeros(len(rows), dtype=torch.long)
    if not data.splits.val:
        fold = data.cross_fit.fold if data.cross_fit else data.folded(_FOLDS)
    index = (fold != NO_FOLD).nonzero()[:, 0]
    fold_data = FoldData(data, target, {}, fold)
    blend = Blend(list(LEARNERS))
    for name, learner in blend.learners.items():
        if not (len(index) and fold_data.is_enough) or fold_data.refusal(learner):
            continue
        blend.add(learner, fold_data.fitted(learner, shared_out=False))
        scores = blend.out_of_fold(name, rows.x[index], fold[index], target).double()
        held_out = rows.annotated(Scored(scores, rows.y[index], rows.column_weight()[index].double(), index), ())
        yield _Peer(name, learner.title, target.reweighted(held_out), _test_scores(findings, blend, name))


@torch.no_grad()
def _test_scores(findings: DetailedFindings, blend: Blend, name: str) -> Tensor | None:
    task = findings.task.eval()
    model = task.model
    if "test" not in task.evaluations:
        return None
    parts = (findings.data.tested.x[rows] for rows in task.evaluations["test"].rows.index.split(_ROWS_AT_ONCE))
    if name != NETWORK:
        return torch.cat([blend.by_fold(name, x, model.target).mean(1) for x in parts]).double()
    with model.network_only():
        return torch.cat([model.target.score(task, model.moved(x)).cpu() for x in parts]).double()


def _calibrated(findings: DetailedFindings, rows: Scored) -> TrainedModel:
    """A model of no network, whose calibrator and rule are fitted to these scores."""
    task = findings.task
    decisions = copy.deepcopy(vars(task.decisions) | {"calibrator": None})
    kind = type(task.model.target)
    model = TrainedModel(description=task.model.description, network=torch.nn.Identity(), target=kind, **decisions)
    weighted = rows._replace(weight=findings.data.prepared_rows.held_out.weight[rows.index].double())
    model.target.fit_calibrator(rows, weighted, task.held_out_losses)
    model.target.fit_rule(rows)
    return model
