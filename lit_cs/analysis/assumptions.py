"""Remarks on where the scored rows contradict what the user has asked for or assumed."""

from collections.abc import Iterator

from lit_cs.analysis.findings import DetailedFindings
from lit_cs.running.held_out import source_rows


def analyse(findings: DetailedFindings) -> None:
    if not findings.split:
        return
    rows = source_rows(findings.data, findings.split)
    findings.remarks += _missed_requirements(findings, findings.split)
    findings.remarks += findings.view.remarks_on_priors(rows.y, rows.column_weight())
    if (column := getattr(findings.data, "group_column", None)) and rows.group is None:
        findings.remarks.append(
            f"These rows have no column {column!r}, so the intervals take them as independent, and may be too narrow."
        )


def _missed_requirements(findings: DetailedFindings, split: str) -> Iterator[str]:
    metrics = findings.task.evaluations[split].figures
    for threshold in findings.view.thresholds():
        name = threshold.data.class_names[threshold.number]
        key = f"{threshold.figure}/{name}"
        if metrics.get(key, 1.0) >= threshold.level:
            continue
        sentence = (
            f"A {threshold.figure} of {threshold.level:g} was required for {name!r}, and it is {metrics[key]:.2f}"
        )
        if interval := findings.intervals.get(key):
            sentence += ", within chance of that" if interval.high >= threshold.level else ": a miss beyond chance"
        yield f"{sentence}."
