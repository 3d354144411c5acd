"""metrics.csv."""

import csv
import io
from pathlib import Path
from typing import Any

from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint

from lit_cs._util.files import write_whole
from lit_cs.errors import warn


class History(Checkpoint):
    """Writes one row of metrics for each epoch, whatever the logger.

    The rows travel in the checkpoint, so a resumed run has each epoch once. This is a `Checkpoint` because Lightning
    calls those after the task has logged the epoch's metrics.
    """

    def __init__(self) -> None:
        self._columns: list[str] = []
        self._text = ""
        self._validated = False

    def state_dict(self) -> dict[str, Any]:
        return {"columns": self._columns, "rows": self._text}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._columns = state_dict["columns"]
        self._text = state_dict["rows"]

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._columns:
            self._write(trainer)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._validated = not trainer.sanity_checking

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        row = {"epoch": str(trainer.current_epoch), "step": str(trainer.global_step)}
        for name, value in sorted(trainer.callback_metrics.items()):
            if self._validated or not name.startswith("val/"):
                row[name] = f"{float(value):.7g}"
        self._validated = False
        if new := [name for name in row if name not in self._columns]:
            self._columns += new
            self._text = "".join(_line(cells + [""] * len(new)) for cells in csv.reader(io.StringIO(self._text)))
        self._text += _line([row.get(name, "") for name in self._columns])
        self._write(trainer)

    def metrics_of(self, epoch: int | None) -> dict[str, float]:
        """Those of an epoch, or of the last."""
        rows = list(csv.DictReader(io.StringIO(self._text), self._columns))
        row = next((row for row in rows if row["epoch"] == str(epoch)), rows[-1] if rows else {})
        return {name: float(cell) for name, cell in row.items() if cell}

    def _write(self, trainer: Trainer) -> None:
        try:
            if trainer.is_global_zero:
                write_whole(Path(trainer.default_root_dir, "metrics.csv"), _line(self._columns) + self._text)
        except PermissionError:  # as on Windows, while Excel has it open
            warn("metrics.csv cannot be written while another program holds it. It catches up once that is closed")


def _line(cells: list[str]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer).writerow(cells)
    return buffer.getvalue()
