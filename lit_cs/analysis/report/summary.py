"""The top of the report: what the model is worth, how sure that is, and what to worry about."""

from typing import NamedTuple

from lit_cs.analysis.confidence import Interval
from lit_cs.analysis.findings import DetailedFindings
from lit_cs.analysis.wording import amount, comparative, name_of, spoken
from lit_cs.running.held_out import own_weights, source_rows
from lit_cs.targets import Evaluation

_FEW_ROWS = 30
_MEANINGS = {
    "saved": "is saved on the average row",
    "deviance_explained": "of the error of one mean for all rows is gone",
    "balanced_accuracy": "is the balanced accuracy: the share of right answers, with each class counting alike",
    "average_precision": "is the average precision: how well the cases are ranked first, where 1 is perfect",
    "dice": "is the Dice score: how well the predicted and the true pixels overlap, where 1 is perfect",
    "balanced_mae": "is the mean error, with rare values counting as much as common ones",
}


class Summary(NamedTuple):
    question: str
    headline: str
    meaning: str
    worth: list[str]
    interval: str
    certainty: list[str]


def summary_of(findings: DetailedFindings) -> Summary | None:
    if not findings.split:
        return None
    view = findings.view
    evaluation = findings.task.evaluations[findings.split]
    metric = next((name for name in view.headline_metrics(evaluation.rows) if name in evaluation.figures), None)
    if metric is None:
        return None
    interval = findings.intervals.get(metric)
    value = evaluation.figures[metric]
    worth = _money(findings, evaluation) if metric == "saved" else _beside_one_answer(metric, evaluation, interval)
    is_a_loss = metric == "saved" and value < 0
    meaning = _MEANINGS.get(metric, f"is the {name_of(metric)}")
    return Summary(
        question="What it saves" if metric == "saved" else "How good it is",
        headline=spoken(metric, value, interval),
        meaning="is a loss on the average row: the model adds to the cost" if is_a_loss else meaning,
        worth=[*worth, *view.in_practice(evaluation)],
        interval=" to ".join(spoken(metric, end, interval) for end in interval or ()),
        certainty=_certainty(findings, metric, evaluation),
    )


def worries(findings: DetailedFindings) -> list[str]:
    found = [f"{warning[0].upper()}{warning[1:]}." for warning in findings.warnings]
    found = [*findings.remarks, *found, *findings.sentences_on_segments()]
    if findings.split == "val":
        found.append("There are no test rows. These rows also tuned the model, so the metrics are a little too good.")
    if findings.split:
        found += findings.view.worries(findings.task.evaluations[findings.split].rows)
    return found


def _money(findings: DetailedFindings, evaluation: Evaluation) -> list[str]:
    metrics = evaluation.figures
    name = evaluation.baseline_name
    decisions = findings.view.target.decisions
    if decisions.policy is None:
        name = ", ".join(filter(None, ["the cheapest single answer", name]))
    elif not findings.view.target.costs.layout.policy:
        name = f"the policy, {name}"
    own = metrics["expected_cost"]
    weighted = "" if source_rows(findings.data, findings.split or "").weight is None else ", counted by their weights"
    total = metrics["saved"] * float(own_weights(findings.data, findings.split or "", evaluation.rows).sum())
    share = f", which is {spoken('savings', abs(metrics['savings']))} of the cost" if "savings" in metrics else ""
    return [
        f"That is against {name}.",
        f"With the model, a row {_costs(own)}. Without it, a row {_costs(own + metrics['saved'])}.",
        f"On these rows{weighted}, that {'saves' if total >= 0 else 'loses'} {amount(abs(total))}{share}.",
    ]


def _costs(value: float) -> str:
    return f"earns {amount(-value)}" if value < 0 else f"costs {amount(value)}"


def _beside_one_answer(metric: str, evaluation: Evaluation, interval: Interval | None) -> list[str]:
    if not evaluation.baseline.get(metric):
        return []
    single = spoken(metric, evaluation.baseline[metric], interval)
    return [f"With no model ({evaluation.baseline_name}), it would be {single}."]


def _certainty(findings: DetailedFindings, metric: str, evaluation: Evaluation) -> list[str]:
    interval = findings.intervals.get(metric)
    if interval is None:
        return [f"The {name_of(metric)} has no interval on these {len(evaluation.rows.y):,} rows."]
    found = ["The interval allows for chance in these rows, and not for a change in the world."]
    rival = "the policy" if findings.view.target.decisions.policy is not None else "no model"
    single = 0.0 if metric == "saved" else evaluation.baseline.get(metric)
    if single is None:
        return found
    if interval.low <= single <= interval.high:
        return [f"These rows do not show that the model is better than {rival}.", *found]
    return [f"At either end, the model is {comparative(metric, interval.low - single)} than {rival}.", *found]
