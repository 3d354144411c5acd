"""Which figures a model is judged by, and how to say them."""

import math

from lit_cs.analysis.confidence import Interval
from lit_cs.decisions.threshold import Threshold
from lit_cs.metrics.directions import better_direction
from lit_cs.multilabel.target import Labels
from lit_cs.segmentation.target import Pixels
from lit_cs.tables.totals.target import Totals
from lit_cs.targets import Classes, Numbers, Target

_NAMES = {
    "savings": "saving",
    "balanced_mae": "balanced MAE",
    "mae": "MAE",
    "rmse": "RMSE",
    "tweedie_deviance": "Tweedie deviance",
    "dice": "Dice score",
}


def main_figures(target: Target) -> list[str]:
    """The one that decides comes first. Of a kind of target that is the user's own, none is known."""
    priced = ["savings"] if target.costs.given else []
    if isinstance(target, Totals):
        return ["tweedie_deviance", "rmse"]
    if isinstance(target, Numbers):
        return ["balanced_mae", "mae"]
    if isinstance(target, Pixels):
        return [*priced, "dice", "average_precision"]
    if isinstance(target, Labels) or isinstance(target.rule, Threshold):
        return [*priced, "average_precision"]
    if isinstance(target, Classes):
        return [*(priced or ["balanced_accuracy"]), "average_precision"]
    return []


def gain(figure: str, difference: float) -> float:
    """A difference in a main figure, turned so that more is better."""
    return difference if better_direction(figure) == "max" else -difference


def name_of(figure: str) -> str:
    return _NAMES.get(figure, figure.replace("_", " "))


def spoken(figure: str, value: float, interval: Interval | None = None) -> str:
    """The value, with no more digits than its interval supports."""
    width = interval.high - interval.low if interval else 0.0
    if figure == "savings":
        digits = min(2, decimals(100 * width)) if width else 0
        return f"{value:z,.{digits}%}"
    if not width:
        return amount(value)
    digits = decimals(width) if width >= 10 else max(1, decimals(width))
    return f"{value:z,.{min(4, digits)}f}"


def amount(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def decimals(width: float) -> int:
    """As many as show an interval of this width in one digit, or two."""
    return max(0, math.ceil(-math.log10(width / 4))) if width > 0 else 2


def segment_name(column: str, value: str) -> str:
    """What a sentence on a segment starts with."""
    return f"Where {column!r} is {value!r}"
