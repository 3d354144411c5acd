"""torchmetrics metrics that take a weight for each row: `update(preds, target, weight=None)`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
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


def __getattr__(name: str) -> Any:
    """They are loaded when they are asked for, since predicting needs no torchmetrics."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    modules = (import_module(f"{__name__}.{one}") for one in ("costs", "decisions", "probabilities", "regression"))
    return next(getattr(module, name) for module in modules if hasattr(module, name))
