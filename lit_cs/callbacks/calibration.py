"""Learning from held-out rows: their scores go in, and a fitted calibrator and decision rule come out."""

from copy import deepcopy
from typing import NamedTuple

from torch import Tensor

from lit_cs.batch import Scored
from lit_cs.data import WeightedDataModule
from lit_cs.targets import Target
from lit_cs.targets.base import RowLosses


class HeldOutScores(NamedTuple):
    """The same validation or out-of-fold rows, in three forms."""

    weighted: Scored
    """Under the weighting, as training counts them."""
    by_column: Scored
    """Under the weight column alone, as the metrics count them."""
    by_fold: Tensor | None = None
    """Under cross-fitting, every member's (rows, folds, outputs) scores."""


def fitted_to(target: Target, scores: HeldOutScores, losses: RowLosses, *, calibrate: bool = True) -> Target:
    """A copy of the target, with its calibrator and then its rule fitted. `target` stays as it is."""
    unchanging = (target.data, target.names, target.decisions, target.costs, target.kept)
    fitted = deepcopy(target, {id(part): part for part in unchanging})
    rows = fitted.reweighted(scores.by_column)
    if calibrate:
        fitted.fit_calibrator(rows, scores.weighted, losses)
        if fitted.calibrator and scores.by_fold is not None:
            fitted.calibrator.allow_for_averaging(scores.by_fold, rows)
    fitted.fit_rule(as_averaged(fitted, rows))
    fitted.kept = fitted.sample_to_keep(as_averaged(fitted, scores.by_column))
    return fitted


def loss_once_calibrated(target: Target, scores: HeldOutScores, losses: RowLosses) -> float:
    """`val/loss` for scores that get a calibration of their own, as a blend's network does. `target` stays as it is."""
    scratch = type(target)(target.data, target.decisions)
    scratch.fit_calibrator(scratch.reweighted(scores.by_column), scores.weighted, losses)
    return scratch.validation_loss(scores.weighted, losses)


def as_averaged(target: Target, rows: Scored) -> Scored:
    """Out-of-fold rows, with scores that the calibrator reads as it does the members' mean for a new row."""
    return rows._replace(scores=target.calibrator.as_averaged(rows.scores)) if target.calibrator else rows


def levelled(scores: HeldOutScores, data: WeightedDataModule) -> HeldOutScores:
    """The same rows and, if the folds are blocks of time, with each member shifted to the mean of all members.

    Under a trend, the member that lacks the highest block scores lowest, and it alone scores that block. So out-of-fold
    scores run against the truth, and a calibration on them would flatten every real effect.
    """
    if scores.by_fold is None or data.cross_fit is None or data.splits.train.time is None:
        return scores
    means = scores.by_fold.mean(0)
    offsets = means - means.mean(0)
    own = scores.weighted.scores - offsets[data.cross_fit.fold[scores.weighted.index]]
    return HeldOutScores(
        scores.weighted._replace(scores=own), scores.by_column._replace(scores=own), scores.by_fold - offsets
    )
