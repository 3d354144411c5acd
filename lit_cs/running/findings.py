"""The seam after scoring: what is known of a finished run, for results.json, the terminal and a tracker."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lit_cs.data import WeightedDataModule
from lit_cs.tasks import WeightedTask


@dataclass
class Findings:
    """The core gives the first four fields, and the part `analysis` fills in the others."""

    task: WeightedTask
    data: WeightedDataModule
    folder: Path
    after_training: bool = True
    """After `test` alone, the training rows may be gone, and the folder is not the run's."""
    remarks: list[str] = field(default_factory=list)
    """Sentences on how to read the metrics."""
    intervals: dict[str, Any] = field(default_factory=dict)
    """The (low, high) ends of the split's metrics, by their names."""
    figures: dict[str, float] = field(default_factory=dict)
    """What results.json gets beside the model's own metrics."""
    details: Any = None
    """All else that the analysis found. The core does not read it."""

    @property
    def split(self) -> str | None:
        """The test rows are reported, or else the validation rows."""
        return next((name for name in ("test", "val") if name in self.task.evaluations), None)
