"""LightningModules."""

from lit_cs import parts
from lit_cs.tasks.base import WeightedTask
from lit_cs.tasks.classifier import Classifier
from lit_cs.tasks.network import NetworkTask
from lit_cs.tasks.prototype import PrototypeClassifier
from lit_cs.tasks.regressor import Regressor

__all__ = [
    "Classifier",
    "NetworkTask",
    "PrototypeClassifier",
    "Regressor",
    "WeightedTask",
]
__all__ += parts.names_in(__name__)

__getattr__ = parts.lookup_for(__name__)
