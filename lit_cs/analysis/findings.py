"""What the tools make of a finished run, for the report, the terminal and W&B."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from lit_cs._util.privacy import CROWD
from lit_cs.analysis.luck import Interval
from lit_cs.model import TrainedModel
from lit_cs.targets import Classes

if TYPE_CHECKING:
    from lit_cs.data import WeightedDataModule
    from lit_cs.tasks import WeightedTask

_MOST_SEGMENTS = 25
"""Of a column. More may be people."""


@dataclass
class Findings:
    """Each tool's `analyse(findings)` reads the run, and adds to the other fields."""

    task: "WeightedTask"
    data: "WeightedDataModule"
    folder: Path
    after_training: bool = True
    """After `test` alone, the training rows may be gone, and the folder is not the run's."""
    verdicts: list[str] = field(default_factory=list)
    """Sentences on how the model compares with its learners, or with another model."""
    doubts: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    """Sentences on how to read the figures."""
    weak_segments: list[str] = field(default_factory=list)
    """A sentence on each segment that stands out."""
    figure_of_segments: str | None = None
    """The one by which they were compared."""
    intervals: dict[str, Interval] = field(default_factory=dict)
    """Of the split's figures, by their names."""
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    figures: dict[str, float] = field(default_factory=dict)
    """What results.json gets beside the model's own."""
    mistakes: list[int] = field(default_factory=list)
    """The positions in the split of the rows in the table of that name."""
    shows_rows: bool = True
    """Whether plots may show single rows."""

    def aggregates(self) -> "Findings":
        """All that names or shows no single row, and no small set of them: what may go to a tracker."""
        tables = {name: table for name, table in self.tables.items() if name != "mistakes"}
        weak_segments = self.weak_segments
        if (prototypes := tables.get("prototypes")) is not None:
            columns = [name for name in prototypes if not name.startswith("nearest_")]
            tables["prototypes"] = prototypes.loc[prototypes["rows"] >= CROWD, columns]
        if (segments := tables.pop("segments", None)) is not None:
            levels = segments.groupby("column")["value"].transform("size")
            is_shown = (segments["rows"] >= CROWD) & (levels <= _MOST_SEGMENTS)
            hidden = tuple(segment_name(*one) for one in segments.loc[~is_shown, ["column", "value"]].to_numpy())
            weak_segments = [sentence for sentence in weak_segments if not sentence.startswith(hidden)]
            if is_shown.any():
                tables["segments"] = segments[is_shown]
        return replace(self, tables=tables, weak_segments=weak_segments, mistakes=[], shows_rows=False)

    @property
    def split(self) -> str | None:
        """The test rows are reported, or else the validation rows."""
        return next((name for name in ("test", "val") if name in self.task.evaluations), None)


def segment_name(column: str, value: str) -> str:
    """What a sentence on a segment starts with."""
    return f"Where {column!r} is {value!r}"


def classes_of(model: TrainedModel) -> Classes:
    assert isinstance(model.target, Classes)
    return model.target
