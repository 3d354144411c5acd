"""LightningModules."""

from lit_cs.tasks.base import WeightedTask
from lit_cs.tasks.classifier import Classifier
from lit_cs.tasks.multi_label import MultiLabelClassifier
from lit_cs.tasks.network import NetworkTask
from lit_cs.tasks.prototype import PrototypeClassifier
from lit_cs.tasks.regressor import Regressor
from lit_cs.tasks.segmenter import Segmenter
from lit_cs.tasks.totals import TotalsRegressor

__all__ = [
    "Classifier",
    "MultiLabelClassifier",
    "NetworkTask",
    "PrototypeClassifier",
    "Regressor",
    "Segmenter",
    "TotalsRegressor",
    "WeightedTask",
]
