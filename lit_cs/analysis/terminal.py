"""What the analysis prints after the table of metrics."""

import logging

from lit_cs._util.formatting import formatted, printable
from lit_cs.analysis.findings import DetailedFindings
from lit_cs.running.results import print_table

log = logging.getLogger(__name__)

_SEGMENTS_SHOWN = 25


def print_findings(findings: DetailedFindings) -> None:
    if "segments" in findings.tables:
        _print_segments(findings)
    for verdict in findings.verdicts:
        log.info("%s", printable(verdict))


def _print_segments(findings: DetailedFindings) -> None:
    segments = findings.tables["segments"]
    shown = [name for name in (findings.metric_of_segments, "mean_prediction", "mean_truth") if name in segments]
    target = findings.task.model.target
    outcomes = target.outcomes(findings.task.evaluations[findings.split or ""].rows)
    if outcomes and len(target.names) > 1:
        log.info("The means below are of %s.", printable(repr(target.names[outcomes.main])))
    for column, part in segments.set_index("value").groupby("column", sort=False):
        table = part[shown].map(formatted, na_action="ignore")
        table.insert(0, "rows", part["rows"].map("{:,}".format))
        print_table(table.head(_SEGMENTS_SHOWN), column)
        if len(table) > _SEGMENTS_SHOWN:
            log.info("The other %s segments go into segments.csv.", len(table) - _SEGMENTS_SHOWN)
    for sentence in findings.sentences_on_segments() or ["No segment is worse than the rest beyond chance."]:
        log.info("%s", printable(sentence))
