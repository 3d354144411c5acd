"""LightningModules."""

from lit_cs.tasks.base import WeightedTask
from lit_cs.tasks.classifier import Classifier
from lit_cs.tasks.network import NetworkTask
from lit_cs.tasks.prototype import PrototypeClassifier
from lit_cs.tasks.regressor import Regressor

__all__ = ["Classifier", "NetworkTask", "PrototypeClassifier", "Regressor", "WeightedTask"]
