"""The top of the report: what the model is worth, how sure that is, and what to worry about."""

from typing import NamedTuple

from lit_cs.analysis.confidence import Interval
from lit_cs.analysis.wording import amount, gain, main_figures, name_of, spoken
from lit_cs.running.findings import Findings
from lit_cs.running.held_out import own_weights
from lit_cs.segmentation.target import Pixels
from lit_cs.tables.totals.target import Totals
from lit_cs.targets import Classes, Evaluation, Target

_FEW_ROWS = 30
_MEANINGS = {
    "savings": "of the cost is saved",
    "balanced_accuracy": "is the balanced accuracy: the share of right answers, with each class counting alike",
    "average_precision": "is the average precision: how well the cases are ranked first, where 1 is perfect",
    "dice": "is the Dice score: how well the predicted and the true pixels overlap, where 1 is perfect",
    "balanced_mae": "is the mean error, with rare values counting as much as common ones",
    "tweedie_deviance": "is the Tweedie deviance: an error for totals, where less is better",
}


class Summary(NamedTuple):
    question: str
    headline: str
    meaning: str
    worth: list[str]
    interval: str
    certainty: list[str]


def summary_of(findings: Findings) -> Summary | None:
    if not findings.split:
        return None
    target = findings.task.model.target
    evaluation = findings.task.evaluations[findings.split]
    figure = next((name for name in main_figures(target) if name in evaluation.figures), None)
    if figure is None:
        return None
    interval = findings.intervals.get(figure)
    value = evaluation.figures[figure]
    worth = _money(findings, evaluation) if figure == "savings" else _beside_one_answer(figure, evaluation, interval)
    is_a_loss = figure == "savings" and value < 0
    return Summary(
        question="What it saves" if figure == "savings" else "How good it is",
        headline=spoken(figure, value, interval),
        meaning="is a loss: the model adds to the cost" if is_a_loss else _MEANINGS[figure],
        worth=[*worth, *_in_practice(target, evaluation)],
        interval=" to ".join(spoken(figure, end, interval) for end in interval or ()),
        certainty=_certainty(findings, figure, evaluation),
    )


def worries(findings: Findings) -> list[str]:
    found = [f"{doubt[0].upper()}{doubt[1:]}." for doubt in findings.warnings]
    found = [*findings.remarks, *found, *findings.weak_segments]
    target = findings.task.model.target
    if findings.split == "val":
        found.append("There are no test rows. These rows also tuned the model, so the figures are a little too good.")
    if findings.split and isinstance(target, Classes):
        count = int((findings.task.evaluations[findings.split].rows.y == target.rarest).sum())
        if 0 < count < _FEW_ROWS:
            found.append(f"Only {count} of the scored rows are {target.names[target.rarest]!r}. So few prove little.")
    return found


def _money(findings: Findings, evaluation: Evaluation) -> list[str]:
    if "expected_cost" not in evaluation.baseline:
        return ["That is against the cheapest single answer for all."]
    own = evaluation.figures["expected_cost"]
    single = evaluation.baseline["expected_cost"]
    total = (single - own) * float(own_weights(findings.data, findings.split or "", evaluation.rows).sum())
    return [
        f"Its decisions cost {amount(own)} a row, against {amount(single)} for the cheapest single answer, "
        f"{evaluation.baseline_name}. On these rows, that {'saves' if total >= 0 else 'loses'} {amount(abs(total))}."
    ]


def _beside_one_answer(figure: str, evaluation: Evaluation, interval: Interval | None) -> list[str]:
    if figure not in evaluation.baseline:
        return []
    single = spoken(figure, evaluation.baseline[figure], interval)
    return [f"With no model ({evaluation.baseline_name}), it would be {single}."]


def _in_practice(target: Target, evaluation: Evaluation) -> list[str]:
    figures = evaluation.figures
    if isinstance(target, Pixels):
        return [target.of_pixel.rule.describe()]
    if isinstance(target, Totals) and (outcomes := target.outcomes(evaluation.rows)).truth[:, 0].any():
        ratio = (outcomes.weight * outcomes.expected)[:, 0].sum() / (outcomes.weight * outcomes.truth)[:, 0].sum()
        return [f"The predicted total of {target.names[0]!r} is {ratio:.2f} times the real one."]
    if "mae" in figures:
        return [f"Over all rows, it is off by {amount(figures['mae'])} on average."]
    if isinstance(target, Classes) and f"recall/{(name := target.names[target.rarest])}" in figures:
        count = int((evaluation.rows.y == target.rarest).sum())
        return [
            f"It finds {figures[f'recall/{name}']:.0%} of the {count:,} {name!r} rows, and is right "
            f"{figures[f'precision/{name}']:.0%} of the times that it answers {name!r}."
        ]
    return []


def _certainty(findings: Findings, figure: str, evaluation: Evaluation) -> list[str]:
    interval = findings.intervals.get(figure)
    if interval is None:
        return [f"The {name_of(figure)} has no interval on these {len(evaluation.rows.y):,} rows."]
    found = ["The interval allows for luck in these rows, and not for a change in the world."]
    single = 0.0 if figure == "savings" else evaluation.baseline.get(figure)
    if single is None:
        return found
    if interval.low <= single <= interval.high:
        return ["These rows do not show that the model is better than no model.", *found]
    is_better = gain(figure, interval.low - single) > 0
    return [f"At either end, the model is {'better' if is_better else 'worse'} than no model.", *found]
