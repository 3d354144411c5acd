"""95% intervals for the figures of the reported split."""

import math

from lit_cs.analysis.confidence import Interval, margins, share_interval
from lit_cs.batch import Scored
from lit_cs.multilabel.target import Labels
from lit_cs.running.findings import Findings
from lit_cs.targets import Classes, Target

_SHARES = ("error", "balanced_accuracy", "g_mean", "macro_f1", "auroc", "average_precision", "dice", "iou")
_NEVER_NEGATIVE = ("loss", "brier", "mae", "rmse", "balanced_mae", "mae_common", "mae_rare", "tweedie_deviance")


def analyse(findings: Findings) -> None:
    if not findings.split:
        return
    evaluation = findings.task.evaluations[findings.split]
    findings.intervals = intervals_of(findings.task.model.target, evaluation.rows, evaluation.figures)
    for name, (low, high) in findings.intervals.items():
        findings.figures[f"low/{findings.split}/{name}"] = low
        findings.figures[f"high/{findings.split}/{name}"] = high


def intervals_of(target: Target, rows: Scored, reported: dict[str, float]) -> dict[str, Interval]:
    """For each figure of the whole split, and for the rarest class's recall and precision."""
    figures = target.figures(rows)
    widths = margins(lambda weight: target.figures(target.reweighted(rows._replace(weight=weight))), rows)
    unlucky = target.figures(_with_one_more_miss(target, rows)) if isinstance(target, Classes) else figures
    ranges = _ranges(target, rows)
    found = {}
    for name, value in figures.items():
        # A metric of the user's may have taken the name.
        if "/" in name or name not in widths or not math.isclose(value, reported.get(name, math.nan)):
            continue
        margin = math.hypot(widths[name], 2 * (unlucky.get(name, value) - value))
        least, most = ranges.get(name, (-math.inf, math.inf))
        found[name] = Interval(max(value - margin, least), min(value + margin, most))
    if isinstance(target, Classes):
        found |= _of_rarest_class(target, rows)
    return {name: interval for name, interval in found.items() if name in reported}


def _ranges(target: Target, rows: Scored) -> dict[str, tuple[float, float]]:
    """What each figure can be at the least and at the most. A negative cost, which is a gain, lifts two bounds."""
    ranges = dict.fromkeys(_SHARES, (0.0, 1.0)) | dict.fromkeys(_NEVER_NEGATIVE, (0.0, math.inf))
    if isinstance(target, Classes | Labels) and target.costs.incurred(rows.y, rows.amounts).min() >= 0:
        ranges |= {"expected_cost": (0.0, math.inf), "savings": (-math.inf, 1.0)}
    return ranges


def _with_one_more_miss(target: Classes, rows: Scored) -> Scored:
    """The typical rare row, scored like the typical other row. If luck let none be missed, no block shows that risk."""
    rare = (rows.y == target.rarest).nonzero()[:, 0]
    others = (rows.y != target.rarest).nonzero()[:, 0]
    if not (len(rare) and len(others)):
        return rows
    alarm = target.log_probabilities(rows.scores)[:, target.rarest]
    scores = rows.scores.clone()
    scores[rare[alarm[rare].median(0).indices]] = scores[others[alarm[others].median(0).indices]]
    return rows._replace(scores=scores)


def _of_rarest_class(target: Classes, rows: Scored) -> dict[str, Interval]:
    answers = target.predictions(rows.scores, rows.amounts)["prediction"]
    name = target.names[target.rarest]
    among = {f"recall/{name}": rows.y == target.rarest, f"precision/{name}": answers == target.rarest}
    found = {
        key: share_interval((answers == rows.y)[chosen].numpy(), rows.take(chosen)) for key, chosen in among.items()
    }
    return {key: interval for key, interval in found.items() if interval}
