"""Where the scored rows belie what the user has asked for or assumed."""

from collections.abc import Iterator

from lit_cs.decisions.threshold import Threshold
from lit_cs.multilabel.target import Labels
from lit_cs.running.findings import Findings
from lit_cs.running.held_out import source_rows
from lit_cs.targets import Classes

_RATE_MATTERS = 1.2


def analyse(findings: Findings) -> None:
    if findings.split:
        findings.remarks += [*_missed_requirements(findings), *_other_rate(findings), *_lost_groups(findings)]


def _missed_requirements(findings: Findings) -> Iterator[str]:
    target = findings.task.model.target
    thresholds = target.thresholds.of_label.values() if isinstance(target, Labels) else [target.rule]
    figures = findings.task.evaluations[findings.split or ""].figures
    for threshold in thresholds:
        if not isinstance(threshold, Threshold):
            continue
        name = threshold.data.class_names[threshold.number]
        key = f"{threshold.figure}/{name}"
        if figures.get(key, 1.0) >= threshold.level:
            continue
        sentence = (
            f"A {threshold.figure} of {threshold.level:g} was required for {name!r}, and it is {figures[key]:.2f}"
        )
        if interval := findings.intervals.get(key):
            sentence += ", within chance of that" if interval.high >= threshold.level else ": a miss beyond chance"
        yield f"{sentence}."


def _other_rate(findings: Findings) -> Iterator[str]:
    target = findings.task.model.target
    if not (isinstance(target, Classes) and target.decisions.class_priors):
        return
    rows = source_rows(findings.data, findings.split or "")
    rate = float((rows.column_weight() * (rows.y == target.rarest)).mean())
    assumed = float(target.priors[target.rarest])
    if not 1 / _RATE_MATTERS < rate / assumed < _RATE_MATTERS:
        yield (
            f"Of these rows, {rate:.2%} are {target.names[target.rarest]!r}. All figures and rates are weighted to the "
            f"{assumed:.2%} of --model.class_priors. If the rows are no sample, give their own rate there."
        )


def _lost_groups(findings: Findings) -> Iterator[str]:
    column = getattr(findings.data, "group_column", None)
    if column and source_rows(findings.data, findings.split or "").group is None:
        yield f"These rows have no column {column!r}, so the intervals take them as independent, and may be too narrow."
