"""Logging metrics beside those that the module logs itself."""

from typing import Any

from pytorch_lightning import LightningModule

from lit_cs.callbacks.workarounds import apart_from_own_logs


class MetricLog:
    """A name that the module logs itself is left to it."""

    def __init__(self) -> None:
        self._logged: set[str] = set()
        self._logged_by_others: set[str] = set()

    def log(self, module: LightningModule, split: str, metrics: dict[str, float]) -> None:
        """The metrics are already the same in every process."""
        self.note_other_logs(module)
        options: Any = {"on_step": False, "on_epoch": True, "batch_size": 1, "sync_dist": True}
        with apart_from_own_logs(module):
            for name, value in metrics.items():
                if (key := f"{split}/{name}") not in self._logged_by_others:
                    self._logged.add(key)
                    LightningModule.log(module, key, value, prog_bar=name == "loss", **options)

    def note_other_logs(self, module: LightningModule) -> None:
        self._logged_by_others |= set(module.trainer.callback_metrics) - self._logged
