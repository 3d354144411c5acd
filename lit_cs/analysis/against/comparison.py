"""The two models' metrics, their differences, and the verdicts."""

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd

from lit_cs.analysis.against.scoring import scored_by
from lit_cs.analysis.differences import Contender, Difference, differences
from lit_cs.analysis.findings import DetailedFindings
from lit_cs.analysis.views import view_of
from lit_cs.analysis.wording import comparative, gain, name_of, spoken
from lit_cs.decisions.rules import Balanced
from lit_cs.errors import listed, require
from lit_cs.metrics.directions import better_direction
from lit_cs.targets import Target
from lit_cs.tasks import WeightedTask

_DECISIONS = (
    "costs",
    "other_costs",
    "actions",
    "policy",
    "positive",
    "coverage",
    "class_priors",
    "confidence",
    "logit_adjustment",
)
_REQUIREMENTS = ("required_recall", "required_precision")


def options_to_match(ours: Target, theirs: Target) -> dict[str, Any]:
    """The options with which the other model must be loaded to decide by the same costs and requirements."""
    view = view_of(ours)
    require(
        view.family is view_of(theirs).family and ours.names == theirs.names,
        f"--against must predict the same thing. This model predicts {type(ours).__name__} {listed(ours.names)}, and "
        f"that one {type(theirs).__name__} {listed(theirs.names)}",
    )
    wanted = {name: getattr(ours.decisions, name) for name in (*_DECISIONS, *_REQUIREMENTS)}
    if view.costs_replace_requirements and not view.thresholds():
        wanted |= dict.fromkeys(_REQUIREMENTS)
    if theirs.decisions.class_priors and not ours.decisions.class_priors:  # they undo how its own rows were sampled
        require(view.priors_may_differ, "--against has class_priors: give --model.class_priors for both models")
        del wanted["class_priors"]
    changed = {name: value for name, value in wanted.items() if value != getattr(theirs.decisions, name)}
    if "costs" in changed and ours.decisions.other_costs is not None:  # new costs drop the saved one
        changed["other_costs"] = ours.decisions.other_costs
    return changed


def analyse(findings: DetailedFindings, other: WeightedTask, changed_options: Sequence[str]) -> None:
    ours = findings.view
    theirs = view_of(other.model.target)
    evaluation = findings.task.evaluations["test"]
    their_rows, of_their_network = scored_by(other, findings)
    their_rows, their_metrics, *_ = findings.task.cost_sensitive.evaluate(
        their_rows, other.model, other.held_out_losses
    )
    their_metrics |= theirs.target.metrics_of_network(of_their_network)
    if not theirs.loss_is_comparable:
        their_metrics.pop("loss", None)
    findings.figures |= {f"against/{name}": value for name, value in their_metrics.items()}
    found = differences(
        Contender(ours, evaluation.rows, ours.target.figures), Contender(theirs, their_rows, theirs.target.figures)
    )
    table = []
    for name, difference in found.items():
        low, high = difference.interval
        findings.figures[f"difference/{name}"] = difference.value
        findings.figures[f"low/difference/{name}"] = low
        findings.figures[f"high/difference/{name}"] = high
        table.append([name, evaluation.figures[name], their_metrics.get(name), difference.value, low, high])
    findings.tables["against"] = pd.DataFrame(
        table, columns=["metric", "this model", "the other", "difference", "95% from", "to"]
    )
    main_metrics = dict.fromkeys([*ours.main_metrics(evaluation.rows), *theirs.main_metrics(their_rows)])
    deciding = [name for name in main_metrics if name in found and name in their_metrics]
    findings.verdicts += [
        _verdict(name, evaluation.figures[name], their_metrics[name], found[name]) for name in deciding[:2]
    ]
    if not deciding:
        findings.verdicts.append("No main metric has an interval on these rows, so neither model can be called better.")
    if changed_options:
        findings.verdicts.append(
            f"The other was saved with other {listed(changed_options)}, and here takes this one's."
        )
    if _lean_differently(ours.target, theirs.target):
        findings.verdicts.append("The two have other class weights, and so other thresholds: go by average precision.")


def _lean_differently(ours: Target, theirs: Target) -> bool:
    if not (type(ours.rule) is Balanced and type(theirs.rule) is Balanced):
        return False
    gaps = ours.rule.shift - theirs.rule.shift
    return bool(gaps.max() - gaps.min() > math.log(2))


def _verdict(metric: str, own: float, other: float, difference: Difference) -> str:
    interval = difference.interval
    if not difference.is_beyond_chance:
        outcome = "neither model is better beyond chance"
    elif better_direction(metric) is None:
        outcome = f"this model is {comparative(metric, own - other)}"
    else:
        outcome = "this model is better" if gain(metric, own - other) > 0 else "the other model is better"
    own_text, other_text, low, high = (spoken(metric, value, interval) for value in (own, other, *interval))
    return (
        f"By the {name_of(metric)}, {outcome}: this one has {own_text}, and the other {other_text}. "
        f"The difference has a 95% interval of {low} to {high}."
    )
