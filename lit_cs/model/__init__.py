"""The way from inputs to decisions. Nothing here needs Lightning."""

from lit_cs.batch import DataDescription, Scored
from lit_cs.model.calibrators import Calibrator, TemperatureAndBias
from lit_cs.model.rules import DecisionRule
from lit_cs.model.trained import TrainedModel

__all__ = ["Calibrator", "DataDescription", "DecisionRule", "Scored", "TemperatureAndBias", "TrainedModel"]
