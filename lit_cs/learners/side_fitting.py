"""Fitting the side model, before the first epoch, on the network's folds."""

from typing import Any

import torch
from torch import Tensor

from lit_cs._util.stats import effective_sample_size, heavy_row_sample
from lit_cs.cross_fit import NO_FOLD
from lit_cs.data import WeightedDataModule
from lit_cs.learners import Boosting, Linear
from lit_cs.learners.side import SideModel
from lit_cs.model.learner import Examples
from lit_cs.subtask import Subtask
from lit_cs.tables.blend.fold_data import category_inputs, most_rows
from lit_cs.tables.blend.model import with_cycles
from lit_cs.targets import Target

_FOLDS = 5
"""Where the run has none."""
_LEAST_ROWS = 20
_SHARE_STD = 0.5
_LEARNERS = (Boosting(trees=300, leaves=8), Linear())


def fitted_side_model(target: Target, data: WeightedDataModule) -> SideModel | None:
    """None for inputs that are no rows of numbers."""
    train = data.splits.train
    about = target.data
    if about.inputs != "numbers" or len(about.input_shape) != 1 or about.collated or not data.can_read_rows_again:
        return None
    fitting = _Fitting(data)
    with torch.inference_mode(False), torch.no_grad(), torch.random.fork_rng(devices=[]):
        problems = target.side_problems(train.y, train.amounts, lambda problem: fitting.of(problem)[1])
        return SideModel(target.data, [fitting.of(problem)[0] for problem in problems])


class _Fitting:
    def __init__(self, data: WeightedDataModule) -> None:
        self.description = data.description
        self.x = data.splits.train.x
        self.weight = data.splits.train.column_weight().double()
        self.folds = data.description.folds or _FOLDS
        self.fold = data.cross_fit.fold if data.cross_fit else data.folded(_FOLDS)

    def of(self, problem: Subtask) -> tuple[dict[str, Any], Tensor]:
        """A blend's state, and each training row's out-of-fold score, or NaN. Too few rows give the usual score, 0."""
        scores = torch.where(problem.known, 0.0, torch.nan)
        known = (problem.known & (self.weight > 0)).nonzero()[:, 0]
        if len(known) < _LEAST_ROWS:
            return {"bias": 0.0}, scores
        limit = most_rows(self.description.input_shape[0])
        chosen, weight = heavy_row_sample(self.weight[known], limit, self.description.seed)
        index = known[chosen]
        fold = self.fold[index]
        is_scored = fold != NO_FOLD
        if min(is_scored.sum(), *((fold != number).sum() for number in range(self.folds))) < _LEAST_ROWS:
            return {"bias": 0.0}, scores

        rows = self._examples(problem, index, weight)
        fitted: dict[str, Any] = {learner.name: [] for learner in _LEARNERS}
        by_learner = torch.zeros(len(index), len(_LEARNERS))
        for number in range(self.folds):
            held_out = _taken(rows, fold == number)
            for place, learner in enumerate(_LEARNERS):
                member = learner.fit(_taken(rows, fold != number), held_out)
                fitted[learner.name].append([member])
                if len(held_out.y):
                    by_learner[fold == number, place] = learner.scores(member, held_out.x)[:, 0]

        shares, bias = _stacked(by_learner[is_scored].double(), _taken(rows, is_scored))
        scores = torch.full_like(scores, torch.nan)
        scores[index[is_scored]] = by_learner[is_scored] @ torch.tensor(shares) + bias
        by_name = {name: [share] for name, share in zip(fitted, shares, strict=True) if share}
        return {"fitted": {name: fitted[name] for name in by_name}, "shares": by_name, "bias": bias}, scores

    def _examples(self, problem: Subtask, index: Tensor, weight: Tensor) -> Examples:
        x = with_cycles(self.x[index].float(), self.description)
        weight = weight * effective_sample_size(weight) / weight.sum()
        free = torch.zeros(x.shape[1], dtype=torch.long)
        return Examples(x, problem.y[index], weight, problem.kind, 1, free, category_inputs(self.description))


def _taken(rows: Examples, chosen: Tensor) -> Examples:
    return rows._replace(x=rows.x[chosen], y=rows.y[chosen], weight=rows.weight[chosen])


def _stacked(scores: Tensor, rows: Examples) -> tuple[list[float], float]:
    """The learners' factors, which may sum to under 1, and a bias: those under which the held-out loss is least."""
    from scipy.optimize import minimize  # here, since predicting needs no SciPy

    weight = rows.weight.double()
    if rows.kind == "number":  # the less noise there is, the more each row says
        weight = weight / max(1e-6, 2 * float(rows.losses(scores.mean(1, keepdim=True)) @ weight / weight.sum()))

    def objective(values: Any) -> tuple[float, Any]:
        with torch.enable_grad():
            given = torch.tensor(values, requires_grad=True)
            losses = rows.losses(scores @ given[:-1, None] + given[-1])
            loss = (losses @ weight + (given[:-1] / _SHARE_STD).square().sum() / 2) / weight.sum()
            return loss.item(), torch.autograd.grad(loss, given)[0].numpy()

    bounds = [(0.0, None)] * len(_LEARNERS) + [(None, None)]
    start = [1 / len(_LEARNERS)] * len(_LEARNERS) + [0.0]
    *shares, bias = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds).x.tolist()
    return shares, bias
