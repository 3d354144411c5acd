"""95% confidence intervals for the metrics of the reported split."""

import math

from lit_cs.analysis.confidence import Interval, margins
from lit_cs.analysis.findings import DetailedFindings
from lit_cs.analysis.views.base import View
from lit_cs.batch import Scored

_SHARES: tuple[str, ...] = (
    "error",
    "balanced_accuracy",
    "g_mean",
    "macro_f1",
    "auroc",
    "average_precision",
    "dice",
    "iou",
)
_SHARES += ("ece", "coverage", "recall_many", "recall_medium", "recall_few")
_NEVER_NEGATIVE = ("loss", "brier", "mae", "rmse", "balanced_mae", "mae_common", "mae_rare", "tweedie_deviance")


def analyse(findings: DetailedFindings) -> None:
    if not findings.split:
        return
    evaluation = findings.task.evaluations[findings.split]
    findings.intervals.update(intervals_of(findings.view, evaluation.rows, evaluation.figures))
    for name, (low, high) in findings.intervals.items():
        findings.figures[f"low/{findings.split}/{name}"] = low
        findings.figures[f"high/{findings.split}/{name}"] = high


def intervals_of(view: View, rows: Scored, reported: dict[str, float]) -> dict[str, Interval]:
    """For each of the target's metrics of the whole split, and for those that the view has exact intervals of.

    The `argmax_` metrics get none: they are of the network's own scores, which the rows of a blend do not hold.
    """
    target = view.target
    metrics = target.figures(rows)
    widths = margins(lambda weight: target.figures(target.reweighted(rows._replace(weight=weight))), rows)
    with_a_miss = view.with_one_more_miss(rows)
    shifted = metrics if with_a_miss is None else target.figures(with_a_miss)
    ranges = _ranges(view, rows)
    found = {}
    for name, value in metrics.items():
        # A metric of the user's may have taken the name.
        if "/" in name or name not in widths or not math.isclose(value, reported.get(name, math.nan)):
            continue
        margin = math.hypot(widths[name], 2 * (shifted.get(name, value) - value))
        least, most = ranges.get(name, (-math.inf, math.inf))
        found[name] = Interval(max(value - margin, least), min(value + margin, most))
    found |= view.exact_intervals(rows)
    return {name: interval for name, interval in found.items() if name in reported}


def _ranges(view: View, rows: Scored) -> dict[str, tuple[float, float]]:
    """Each metric's least and greatest possible value."""
    ranges = dict.fromkeys(_SHARES, (0.0, 1.0)) | dict.fromkeys(_NEVER_NEGATIVE, (0.0, math.inf))
    if view.has_only_costs(rows):
        ranges |= {"expected_cost": (0.0, math.inf), "savings": (-math.inf, 1.0)}
    return ranges
