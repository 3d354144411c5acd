"""What the tools of the analysis find, beyond what the core prints and stores."""

from dataclasses import dataclass, field, fields
from typing import NamedTuple, Self

import pandas as pd

from lit_cs.analysis.views import view_of
from lit_cs.analysis.views.base import View
from lit_cs.running.findings import Findings

_SEGMENTS_NAMED = 8


class WeakSegment(NamedTuple):
    """One way in which a segment stands out."""

    column: str
    value: str
    rows: int
    words: str

    @property
    def sentence(self) -> str:
        return f"Where {self.column!r} is {self.value!r} ({self.rows:,} rows), {self.words}."


@dataclass
class DetailedFindings(Findings):
    """Each tool's `analyse(findings)` reads the run, and adds to these fields or to the core's."""

    verdicts: list[str] = field(default_factory=list)
    """Sentences on how the model compares with its learners, or with another model."""
    warnings: list[str] = field(default_factory=list)
    weak_segments: list[WeakSegment] = field(default_factory=list)
    """The clearest first."""
    metric_of_segments: str | None = None
    """The one by which they were compared."""
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    mistakes: list[int] = field(default_factory=list)
    """The positions in the split of the rows in the table of that name."""
    shows_rows: bool = True
    """Whether plots may show single rows."""

    @classmethod
    def of(cls, findings: Findings) -> Self:
        """The `details` of the core's findings. The two share their lists and dicts, so change those in place."""
        if findings.details is None:
            findings.details = cls(**{one.name: getattr(findings, one.name) for one in fields(findings)})
        return findings.details

    @property
    def view(self) -> View:
        return view_of(self.task.model.target)

    def sentences_on_segments(self) -> list[str]:
        sentences = [segment.sentence for segment in self.weak_segments[:_SEGMENTS_NAMED]]
        if more := len(self.weak_segments) - len(sentences):
            sentences.append(f"Segments stand out in {more} more ways.")
        return sentences
