"""The trained model and its checkpoint. Nothing here needs Lightning."""

from lit_cs.batch import Scored
from lit_cs.decisions.calibrators import Calibrator, TemperatureAndBias
from lit_cs.decisions.rules import DecisionRule
from lit_cs.description import DataDescription
from lit_cs.model.trained_model import TrainedModel

__all__ = ["Calibrator", "DataDescription", "DecisionRule", "Scored", "TemperatureAndBias", "TrainedModel"]
