"""torchmetrics metrics that take a weight for each row: `update(preds, target, weight=None)`."""

from lit_cs.metrics.costs import ExpectedCost, Savings
from lit_cs.metrics.decisions import (
    BalancedAccuracy,
    ConfusionMatrix,
    ErrorRate,
    GeometricMean,
    MacroF1,
    Precision,
    Recall,
)
from lit_cs.metrics.probabilities import AUROC, AveragePrecision, Brier, LogLoss
from lit_cs.metrics.regression import MAE, RMSE, BalancedMAE, RangeMAE

__all__ = [
    "AUROC",
    "MAE",
    "RMSE",
    "AveragePrecision",
    "BalancedAccuracy",
    "BalancedMAE",
    "Brier",
    "ConfusionMatrix",
    "ErrorRate",
    "ExpectedCost",
    "GeometricMean",
    "LogLoss",
    "MacroF1",
    "Precision",
    "RangeMAE",
    "Recall",
    "Savings",
]
