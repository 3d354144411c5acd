"""What the tools make of a finished run, for the report, the terminal and W&B."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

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
    verdicts: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    figures: dict[str, float] = field(default_factory=dict)
    mistakes: list[int] = field(default_factory=list)
    """The positions in the split of the rows in the table of that name."""

    @property
    def split(self) -> str | None:
        """The test rows are reported, or else the validation rows."""
        return next((name for name in ("test", "val") if name in self.task.evaluations), None)


def classes_of(model: TrainedModel) -> Classes:
    assert isinstance(model.target, Classes)
    return model.target
