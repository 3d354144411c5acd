"""best.ckpt and last.ckpt, and stopping when the best stops improving."""

import io
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, cast

import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.plugins import TorchCheckpointIO

from lit_cs._util import distributed
from lit_cs._util.files import write_whole
from lit_cs.errors import require, warn
from lit_cs.metrics.directions import better_direction
from lit_cs.model.checkpoints import KEY, own_entry, read_checkpoint
from lit_cs.tasks import WeightedTask

_METRICS_NAMED = 40


class WholeCheckpointIO(TorchCheckpointIO):
    """Lightning writes through the temp folder, which is not atomic when that is on another file system."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        buffer = io.BytesIO()
        torch.save(checkpoint, buffer)
        write_whole(Path(path), buffer.getbuffer())

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        return read_checkpoint(path)


class BestAndLast(Checkpoint):
    """Keeps best.ckpt and last.ckpt. With no validation rows, or before the weights begin, best is last.

    ModelCheckpoint's `save_last` goes stale when it has a monitor, and EarlyStopping forgets on resume that it stopped.

    Args:
        monitor: The validation metric that says which checkpoint is best. With null, the last one is.
        mode: Whether lower (min) or higher (max) is better. It is needed only for a metric of your own.
        patience: Stop after this many validations without a new best. By default, never.
        min_gain: A new best that gains no more than this is kept, but counts towards `patience`.
        every_n_epochs: How often last.ckpt is written. It is also written at the end.
    """

    def __init__(
        self,
        *,
        monitor: str | None = "val/loss",
        mode: Literal["min", "max"] | None = None,
        patience: int | None = None,
        min_gain: float = 0.0,
        every_n_epochs: int = 1,
    ) -> None:
        require(
            every_n_epochs > 0 and (patience is None or patience > 0),
            "checkpoints.every_n_epochs and .patience must be positive",
        )
        require(monitor or patience is None, "checkpoints.patience needs a checkpoints.monitor")
        mode = mode or (better_direction(monitor) if monitor else "min")
        require(mode, f"is a higher {monitor!r} better, or a lower one? Give --checkpoints.mode max or min")
        self.monitor = monitor
        self.sign = 1 if mode == "min" else -1
        self.patience = patience
        self.every_n_epochs = every_n_epochs
        self.min_gain = min_gain
        self.best_score = math.inf
        self.misses = 0
        self.when_best_is_saved: list[Callable[[Path], None]] = []

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        folder = Path(trainer.default_root_dir, "checkpoints")
        self.best_path = folder / "best.ckpt"
        self.last_path = folder / "last.ckpt"

    def state_dict(self) -> dict[str, Any]:
        return {"best_score": self.best_score, "misses": self.misses, "monitor": self.monitor, "sign": self.sign}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        # In a new folder, or by another metric, there is no best yet. Only the first process has the folder.
        is_same_metric = (state_dict["monitor"], state_dict.get("sign", self.sign)) == (self.monitor, self.sign)
        if distributed.of_first(self.best_path.exists()) and is_same_metric:
            self.best_score = state_dict["best_score"]
            self.misses = state_dict["misses"]

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._stop_if_out_of_patience(trainer)
        if trainer.should_stop:
            warn(f"this run stopped early, and trains no further: raise --checkpoints.patience above {self.misses}")

    def _stop_if_out_of_patience(self, trainer: Trainer) -> None:
        trainer.should_stop |= self.patience is not None and self.misses >= self.patience

    def on_train_epoch_start(self, trainer: Any, pl_module: LightningModule) -> None:
        """The last epoch is validated, wherever check_val_every_n_epoch falls."""
        steps = trainer.num_training_batches / trainer.accumulate_grad_batches
        is_last = (
            trainer.current_epoch + 1 == trainer.max_epochs or 0 <= trainer.max_steps <= trainer.global_step + steps
        )
        if is_last and trainer.check_val_every_n_epoch:
            trainer.check_val_every_n_epoch = 1

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking or trainer.state.fn != "fit" or self.monitor is None:
            return
        # Saving and stopping take all processes, and a metric that is logged without sync_dist differs among them.
        metrics = distributed.of_first({name: float(value) for name, value in trainer.callback_metrics.items()})
        named = ", ".join(list(metrics)[:_METRICS_NAMED])
        require(
            self.monitor in metrics,
            f"checkpoints.monitor: {self.monitor!r} is not logged. The metrics are {named}",
        )
        if trainer.current_epoch < cast(WeightedTask, pl_module).model.description.weights_from_epoch:
            return  # a run with deferred reweighting must neither stop nor keep a model before it
        score = self.sign * metrics[self.monitor]
        self.misses += 1
        if score < self.best_score:
            self.misses = 0 if score < self.best_score - self.min_gain else self.misses
            self.best_score = score
            self._save_best(trainer)
        self._stop_if_out_of_patience(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.should_stop = any(distributed.gathered(bool(trainer.should_stop)))
        epochs = trainer.current_epoch + 1
        ending = trainer.should_stop or epochs == trainer.max_epochs or 0 <= trainer.max_steps <= trainer.global_step
        if epochs % self.every_n_epochs and not ending:
            return
        # best.ckpt is always written first, so that last.ckpt never refers to a best that is not there.
        if self.best_score < math.inf:
            trainer.save_checkpoint(self.last_path, weights_only=False)
            return
        self._save_best(trainer)
        if trainer.is_global_zero:
            write_whole(self.last_path, self.best_path.read_bytes())

    def _save_best(self, trainer: Trainer) -> None:
        trainer.save_checkpoint(self.best_path, weights_only=False)
        for listener in self.when_best_is_saved:
            listener(self.best_path)

    def restore_best(self, trainer: Trainer, pl_module: LightningModule) -> int | None:
        """Load best.ckpt into the task in every process, though only the first may see the file. Return its epoch."""
        visible = trainer.is_global_zero and self.best_path.exists()
        if checkpoint := distributed.of_first(read_checkpoint(self.best_path) if visible else None):
            pl_module.on_load_checkpoint(checkpoint)
        return checkpoint["epoch"] if checkpoint else None

    def renew_best(self, trainer: Trainer, task: WeightedTask) -> None:
        """Its file must be what was scored: calibrated on all held-out rows, and with a resumed run's options."""
        checkpoint = read_checkpoint(self.best_path)
        renewed: dict[str, Any] = {}
        task.on_save_checkpoint(renewed)
        entry = own_entry(checkpoint)
        has_new_options = task.run_config and entry["config"]["model"] != task.run_config["model"]
        keys = ("config", "blueprint", "model") if has_new_options else ("model",)
        checkpoint[KEY] = entry | {key: renewed[KEY][key] for key in keys}
        trainer.strategy.checkpoint_io.save_checkpoint(checkpoint, self.best_path)
