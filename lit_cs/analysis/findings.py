"""What the tools make of a finished run, for the report, the terminal and W&B."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from lit_cs.analysis.luck import Interval
from lit_cs.model import TrainedModel
from lit_cs.targets import Classes

if TYPE_CHECKING:
    from lit_cs.data import WeightedDataModule
    from lit_cs.tasks import WeightedTask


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

    @property
    def split(self) -> str | None:
        """The test rows are reported, or else the validation rows."""
        return next((name for name in ("test", "val") if name in self.task.evaluations), None)


def classes_of(model: TrainedModel) -> Classes:
    assert isinstance(model.target, Classes)
    return model.target
