"""Metrics and their differences in words."""

import math

from lit_cs.analysis.confidence import Interval
from lit_cs.metrics.directions import better_direction

_NAMES = {
    "savings": "saving",
    "saved": "saving on a row",
    "balanced_mae": "balanced MAE",
    "mae": "MAE",
    "rmse": "RMSE",
    "tweedie_deviance": "Tweedie deviance",
    "dice": "Dice score",
}


def gain(metric: str, difference: float) -> float:
    """A difference in a metric, turned so that more is better. One of unknown direction stays as it is."""
    return -difference if better_direction(metric) == "min" else difference


def comparative(metric: str, difference: float) -> str:
    """The word for a value that differs so from another. Of the user's own metric, the better way is not known."""
    if better_direction(metric) is None:
        return "higher" if difference > 0 else "lower"
    return "better" if gain(metric, difference) > 0 else "worse"


def name_of(metric: str) -> str:
    return _NAMES.get(metric, metric.replace("_", " "))


def spoken(metric: str, value: float, interval: Interval | None = None) -> str:
    """The value, with no more digits than its interval supports."""
    width = interval.high - interval.low if interval else 0.0
    if metric in ("savings", "deviance_explained"):
        digits = min(2, decimals(100 * width)) if width else 0
        return f"{value:z,.{digits}%}"
    if not width:
        return amount(value)
    digits = decimals(width) if width >= 10 else max(1, decimals(width))
    return f"{value:z,.{min(4, digits)}f}"


def amount(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def decimals(width: float) -> int:
    """The number of decimals that shows an interval of this width in one digit, or two."""
    return max(0, math.ceil(-math.log10(width / 4))) if width > 0 else 2
