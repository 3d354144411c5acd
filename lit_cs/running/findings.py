"""The seam after scoring: what is known of a finished run, for results.json, the terminal and a tracker."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from lit_cs.data import WeightedDataModule
from lit_cs.tasks import WeightedTask


@dataclass
class Findings:
    """The core gives the first four fields. Each tool's `analyse(findings)` reads the run, and adds to the others."""

    task: WeightedTask
    data: WeightedDataModule
    folder: Path
    after_training: bool = True
    """After `test` alone, the training rows may be gone, and the folder is not the run's."""
    verdicts: list[str] = field(default_factory=list)
    """Sentences on how the model compares with its learners, or with another model."""
    warnings: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    """Sentences on how to read the figures."""
    weak_segments: list[str] = field(default_factory=list)
    """A sentence on each segment that stands out."""
    figure_of_segments: str | None = None
    """The one by which they were compared."""
    intervals: dict[str, Any] = field(default_factory=dict)
    """The (low, high) ends of the split's metrics, by their names."""
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    figures: dict[str, float] = field(default_factory=dict)
    """What results.json gets beside the model's own."""
    mistakes: list[int] = field(default_factory=list)
    """The positions in the split of the rows in the table of that name."""
    shows_rows: bool = True
    """Whether plots may show single rows."""

    @property
    def split(self) -> str | None:
        """The test rows are reported, or else the validation rows."""
        return next((name for name in ("test", "val") if name in self.task.evaluations), None)
