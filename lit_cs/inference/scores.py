"""Probabilities and decisions for the scores of any model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lit_cs._util.stats import check_weights
from lit_cs.batch import Scored
from lit_cs.decisions.options import Decisions
from lit_cs.description import DataDescription
from lit_cs.errors import listed, require, warn
from lit_cs.targets import Classes

_LOGITS_ADVICE = "give logits, such as np.log(p) of (rows, classes) probabilities, or scipy.special.logit(p) of one"
_LOWEST_LOG = -30.0  # in place of the log of a probability of 0
_USUAL_SPREAD = 1.0
_USUAL_OFFSET = 2.0
_FLAT = 99  # the temperature of a calibrator that can make no use of the scores


class ScorePredictor:
    """What `lit_cs.from_scores` returns."""

    def __init__(
        self,
        scores: Any,
        y: Any,
        weight: Any,
        groups: Any,
        class_names: Sequence[Any] | None,
        options: Mapping[str, Any],
    ) -> None:
        scores = _as_scores(scores)
        _check_are_logits(scores)
        self._columns = scores.shape[1]
        names, y = _classes(np.asarray(y.cpu() if isinstance(y, Tensor) else y), class_names, max(2, self._columns))
        require(len(y) == len(scores), f"got {len(scores):,} rows of scores but {len(y):,} labels")
        weight = torch.ones(len(y)).double() if weight is None else _as_doubles(weight)
        check_weights(weight, len(y))
        require(groups is None or len(groups) == len(y), f"groups needs one id for each of the {len(y):,} rows")
        group = None if groups is None else torch.from_numpy(pd.factorize(np.asarray(groups), use_na_sentinel=False)[0])

        decisions = Decisions(**options)
        # No weighting has balanced the classes, so the rule does, as a Classifier's decisions are balanced by default.
        decisions = replace(decisions, logit_adjustment=1 + decisions.logit_adjustment)
        self.target = Classes(_description(names, y, weight), decisions)
        self.target.check_fit(validates=True)
        scores = self.target.scores(scores)
        self._origin: Tensor | float
        self._origin, self._unit = (0.0, 1.0) if decisions.calibrator else _origin_and_unit(scores)
        rows = Scored(self._rescaled(scores), y, weight, torch.arange(len(y)), group)
        rows = self.target.reweighted(rows)
        self.target.calibrator.fit(rows)
        self.target.fit_rule(rows)
        if self.target.calibrator.learned.get("temperature", 0) >= _FLAT:
            warn(
                f"the scores rank these rows no better than chance. Are they in the order {listed(names)}, with one "
                "logit being the second's? If not, give class_names"
            )
        for caveat in self.target.caveats():
            warn(caveat)

    def predict(self, scores: Any, *, amounts: Any = None) -> pd.DataFrame:
        """`prediction`, and `probability_<class>` for each class. The index of a Series or DataFrame is kept.

        Args:
            scores: New rows' logits, in the form of the held-out ones.
            amounts: Where costs name columns, a DataFrame or dict with those columns for these rows.
        """
        new = _as_scores(scores)
        require(
            new.shape[1] == self._columns, f"the held-out scores had {self._columns} columns, and these {new.shape[1]}"
        )
        _check_are_logits(new, quietly=True)
        columns = self.target.costs.columns
        absent = [name for name in columns if amounts is None or name not in amounts]
        require(not absent, f"the costs name the column {listed(absent)}: give it in amounts=")
        values = [_as_doubles(amounts[name]) for name in columns]
        require(
            all(one.shape == (len(new),) and one.isfinite().all() for one in values),
            "amounts needs a number in each cost column for every row",
        )
        table = self.target.table(self._rescaled(self.target.scores(new)), torch.stack(values, 1) if values else None)
        return table.set_axis(scores.index) if isinstance(scores, pd.Series | pd.DataFrame) else table

    def _rescaled(self, scores: Tensor) -> Tensor:
        return (scores - self._origin) / self._unit


def _origin_and_unit(scores: Tensor) -> tuple[Any, float]:
    """The calibrator expects the size of logits. Other scores, such as an SVM's margins, may have any."""
    centred = scores - scores.mean(1, keepdim=True)
    middle = centred.median(0).values
    distances = (centred - middle).abs()
    spread = float(distances.median() or distances.mean() or 1.0)
    return middle - middle.clamp(-_USUAL_OFFSET * spread, _USUAL_OFFSET * spread), spread / _USUAL_SPREAD


def _as_doubles(values: Any) -> Tensor:
    if isinstance(values, Tensor):
        return values.detach().cpu().double()
    return torch.tensor(np.asarray(values, dtype=float))


def _as_scores(values: Any) -> Tensor:
    scores = _as_doubles(values)
    require(scores.dim() in (1, 2), f"scores must be (rows, classes) or (rows,), not {tuple(scores.shape)}")
    require(not scores.isnan().any(), "scores must not be NaN")
    scores = scores.nan_to_num(neginf=_LOWEST_LOG, posinf=-_LOWEST_LOG)
    return scores[:, None] if scores.dim() == 1 else scores


def _check_are_logits(scores: Tensor, *, quietly: bool = False) -> None:
    """A few new rows' logits may look like probabilities by chance, so those are judged `quietly`."""
    if not len(scores) or scores.min() < 0 or scores.max() > 1 or (quietly and len(scores) < 30):
        return
    if scores.shape[1] == 1:
        warn(f"all scores lie between 0 and 1. If they are probabilities, {_LOGITS_ADVICE}")
    else:
        require(((scores.sum(1) - 1).abs() > 1e-4).any(), f"these scores are probabilities: {_LOGITS_ADVICE}")


def _classes(y: np.ndarray, given: Sequence[Any] | None, count: int) -> tuple[list[str], Tensor]:
    require(y.size == len(y), f"y must hold one class for each row, but has the shape {y.shape}")
    y = y.ravel()
    require(not pd.isna(y).any(), "y has an empty label")
    are_positions = y.dtype.kind in "iuf" and bool(np.isin(y, np.arange(count)).all())
    if given is None:
        given = list(range(count)) if are_positions else np.unique(y).tolist()
    names = [str(name) for name in given]
    require(len(names) == count, f"the scores are for {count} classes, and y or class_names has {listed(names)}")
    positions = pd.Index(given).get_indexer(y)
    if are_positions and (positions < 0).any():
        positions = y
    require(
        (positions >= 0).all(),
        f"y has the label {listed(np.unique(y[positions < 0]))}. The classes are {listed(names)}",
    )
    return names, torch.tensor(positions).long()


def _description(names: list[str], y: Tensor, weight: Tensor) -> DataDescription:
    mass = y.bincount(weight, len(names))
    require(mass.count_nonzero() >= 2, "calibration needs held-out rows of two classes or more")
    if absent := [name for name, total in zip(names, mass, strict=True) if not total]:
        warn(f"no held-out row counts for class {listed(absent)}, so it will never be predicted")
    return DataDescription(
        input_shape=[],
        standardizer={},
        seed=0,
        fingerprint="",
        class_names=names,
        class_counts=y.bincount(minlength=len(names)).tolist(),
        class_priors=(mass / mass.sum()).tolist(),
        class_weights=[1.0] * len(names),
    )
