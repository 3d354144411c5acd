"""--against: another model's figures on the same test rows, and which of the two is better."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd
from torch import Tensor

from lit_cs.analysis.against.scoring import scored_by
from lit_cs.analysis.confidence import Interval, margins, with_one_more_case
from lit_cs.analysis.wording import gain, main_figures, name_of, spoken
from lit_cs.batch import Scored
from lit_cs.decisions.rules import Balanced
from lit_cs.decisions.threshold import Threshold
from lit_cs.errors import listed, require
from lit_cs.multilabel.target import Labels
from lit_cs.running.findings import Findings
from lit_cs.segmentation.target import Pixels
from lit_cs.targets import Classes, Numbers, Target

if TYPE_CHECKING:
    from lit_cs.tasks import WeightedTask

_DECISIONS = ("costs", "other_costs", "class_priors", "confidence", "logit_adjustment")
_REQUIREMENTS = ("required_recall", "required_precision")
_ROUNDING = 1e-6


def options_to_match(ours: Target, theirs: Target) -> dict[str, Any]:
    """What the other model must be loaded with to answer the same question. Else the costs would be compared."""
    same_kind = all(isinstance(ours, kind) == isinstance(theirs, kind) for kind in (Classes, Labels, Numbers, Pixels))
    require(
        same_kind and ours.names == theirs.names,
        f"--against must predict the same thing. This model predicts {type(ours).__name__} {listed(ours.names)}, and "
        f"that one {type(theirs).__name__} {listed(theirs.names)}",
    )
    wanted = {name: getattr(ours.decisions, name) for name in (*_DECISIONS, *_REQUIREMENTS)}
    if ours.rule and not isinstance(ours.rule, Threshold):  # new costs have taken the place of a saved threshold
        wanted |= dict.fromkeys(_REQUIREMENTS)
    if theirs.decisions.class_priors and not ours.decisions.class_priors:  # they undo how its own rows were sampled
        require(not isinstance(ours, Labels), "--against has class_priors: give --model.class_priors for both models")
        del wanted["class_priors"]
    changed = {name: value for name, value in wanted.items() if value != getattr(theirs.decisions, name)}
    if "costs" in changed and ours.decisions.other_costs is not None:  # new costs drop the saved one
        changed["other_costs"] = ours.decisions.other_costs
    return changed


def analyse(findings: Findings, other: "WeightedTask", changed_options: Sequence[str]) -> None:
    ours = findings.task.model.target
    theirs = other.model.target
    evaluation = findings.task.evaluations["test"]
    their_rows = scored_by(other, findings)
    their_figures = findings.task.cost_sensitive.evaluate(their_rows, other.model, other.held_out_losses).figures
    if theirs.numeric:  # the loss is then on each model's own scale
        their_figures = {name: value for name, value in their_figures.items() if name != "loss"}
    findings.figures |= {f"against/{name}": value for name, value in their_figures.items()}
    found, intervals = _differences(ours, evaluation.rows, theirs, their_rows)
    table = []
    for name, (low, high) in intervals.items():
        findings.figures[f"difference/{name}"] = found[name]
        findings.figures[f"low/difference/{name}"] = low
        findings.figures[f"high/difference/{name}"] = high
        table.append([name, evaluation.figures[name], their_figures[name], found[name], low, high])
    findings.tables["against"] = pd.DataFrame(
        table, columns=["figure", "this model", "the other", "difference", "95% from", "to"]
    )
    deciding = [name for name in dict.fromkeys([*main_figures(ours), *main_figures(theirs)]) if name in intervals]
    findings.verdicts += [
        _verdict(name, evaluation.figures[name], their_figures[name], intervals[name]) for name in deciding[:2]
    ]
    if not deciding:
        findings.verdicts.append("No main figure has an interval on these rows, so neither model can be called better.")
    if changed_options:
        findings.verdicts.append(
            f"The other was saved with other {listed(changed_options)}, and here takes this one's."
        )
    if _lean_differently(ours, theirs):
        findings.verdicts.append("The two have other class weights, and so other thresholds: go by average precision.")


def _differences(
    ours: Target, our_rows: Scored, theirs: Target, their_rows: Scored
) -> tuple[dict[str, float], dict[str, Interval]]:
    """Our figures less theirs, and the paired intervals of those."""

    def of_rows(**changed: Tensor) -> dict[str, float]:
        rows = ours.reweighted(our_rows._replace(**changed))
        own = ours.figures(rows)
        others = theirs.figures(their_rows._replace(**changed | {"weight": rows.weight}))
        return {name: value - others[name] for name, value in own.items() if name in others and "/" not in name}

    found = of_rows()
    widths = margins(lambda weight: of_rows(weight=weight), our_rows)
    unlucky = found
    if isinstance(ours, Classes):
        their_answers = theirs.predictions(their_rows.scores, their_rows.amounts)["prediction"]
        unlucky = of_rows(y=with_one_more_case(ours, our_rows, their_answers))
    sizes = ours.figures(our_rows)
    intervals = {}
    for name, value in found.items():
        if name in widths:
            margin = math.hypot(widths[name], 2 * (unlucky.get(name, value) - value), _ROUNDING * sizes[name])
            intervals[name] = Interval(value - margin, value + margin)
    return found, intervals


def _lean_differently(ours: Target, theirs: Target) -> bool:
    if not (type(ours.rule) is Balanced and type(theirs.rule) is Balanced):
        return False
    gaps = ours.rule.shift - theirs.rule.shift
    return bool(gaps.max() - gaps.min() > math.log(2))


def _verdict(figure: str, own: float, other: float, interval: Interval) -> str:
    if interval.low <= 0 <= interval.high:
        outcome = "neither model is better beyond chance"
    else:
        outcome = "this model is better" if gain(figure, own - other) > 0 else "the other model is better"
    own_text, other_text, low, high = (spoken(figure, value, interval) for value in (own, other, *interval))
    return (
        f"By the {name_of(figure)}, {outcome}: this one has {own_text}, and the other {other_text}. "
        f"The difference has a 95% interval of {low} to {high}."
    )
