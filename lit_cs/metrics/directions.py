"""Which way each logged metric improves."""

from typing import Literal

_HIGHER = {"balanced_accuracy", "g_mean", "macro_f1", "recall", "precision", "auroc"}
_HIGHER |= {"average_precision", "savings", "saved", "deviance_explained", "dice", "iou", "boundaryness"}
_HIGHER |= {"recall_many", "recall_medium", "recall_few"}
_LOWER = {"loss", "brier", "ece", "error", "expected_cost", "tweedie_deviance"}
_LOWER |= {"mae", "rmse", "balanced_mae", "mae_common", "mae_rare"}


def better_direction(key: str) -> Literal["min", "max"] | None:
    """Of a metric such as `mae`, `val/auroc` or `val/recall/bad`. None if it is not one of ours."""
    parts = key.split("/")
    name = parts[1] if len(parts) > 1 and parts[0] in ("train", "val", "test") else parts[0]
    name = name.removeprefix("argmax_")
    if name in _HIGHER:
        return "max"
    return "min" if name in _LOWER else None
