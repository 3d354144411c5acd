"""Strategies that give each row a weight."""

from lit_cs.weighting.base import Uniform, Weighting
from lit_cs.weighting.classes import ClassWeights, EffectiveNumber, InverseClassFrequency
from lit_cs.weighting.density import InverseKDE
from lit_cs.weighting.ratio import DensityRatio

__all__ = [
    "ClassWeights",
    "DensityRatio",
    "EffectiveNumber",
    "InverseClassFrequency",
    "InverseKDE",
    "Uniform",
    "Weighting",
]
