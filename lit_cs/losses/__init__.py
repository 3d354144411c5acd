"""Losses for each row. A task multiplies them by the rows' weights."""

from lit_cs.losses.base import Loss
from lit_cs.losses.classes import LDAM, BalancedSoftmax, CrossEntropy, Focal
from lit_cs.losses.pixels import DiceCrossEntropy
from lit_cs.losses.targets import Absolute, BalancedMSE, Huber, Squared
from lit_cs.losses.totals import FrequencyAndSeverity

__all__ = [
    "LDAM",
    "Absolute",
    "BalancedMSE",
    "BalancedSoftmax",
    "CrossEntropy",
    "DiceCrossEntropy",
    "Focal",
    "FrequencyAndSeverity",
    "Huber",
    "Loss",
    "Squared",
]
