"""Losses for each row. A task multiplies them by the rows' weights."""

from lit_cs import parts
from lit_cs.losses.base import Loss
from lit_cs.losses.classes import LDAM, BalancedSoftmax, CrossEntropy, Focal
from lit_cs.losses.targets import Absolute, BalancedMSE, Huber, Squared

__all__ = [
    "LDAM",
    "Absolute",
    "BalancedMSE",
    "BalancedSoftmax",
    "CrossEntropy",
    "Focal",
    "Huber",
    "Loss",
    "Squared",
]
__all__ += parts.names_in(__name__)

__getattr__ = parts.lookup_for(__name__)
