"""Kinds of target. Each holds all that depends on what y is."""

from lit_cs import parts
from lit_cs.targets.base import Evaluation, Target
from lit_cs.targets.classes import Classes
from lit_cs.targets.numbers import Numbers

__all__ = [
    "Classes",
    "Evaluation",
    "Numbers",
    "Target",
]
__all__ += parts.names_in(__name__)

__getattr__ = parts.lookup_for(__name__)
