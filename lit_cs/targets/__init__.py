"""Kinds of target. Each holds all that depends on what y is."""

from lit_cs.targets.base import Evaluation, Target
from lit_cs.targets.classes import Classes
from lit_cs.targets.labels import Labels
from lit_cs.targets.numbers import Numbers
from lit_cs.targets.pixels import Pixels
from lit_cs.targets.totals import Totals

__all__ = ["Classes", "Evaluation", "Labels", "Numbers", "Pixels", "Target", "Totals"]
