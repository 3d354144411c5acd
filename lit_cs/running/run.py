"""A parsed config's task, data and Trainer, and the one way in which they are fitted."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentParser, Namespace
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers.logger import DummyLogger

from lit_cs.data import WeightedDataModule
from lit_cs.errors import UserError, require
from lit_cs.model.checkpoints import read_checkpoint
from lit_cs.running import hardware, loggers
from lit_cs.running.checkpointing import BestAndLast, WholeCheckpointIO
from lit_cs.tasks import WeightedTask

HPC_CHECKPOINTS = "hpc_ckpt_*.ckpt"


class _Trainer(Trainer):
    def save_checkpoint(self, filepath: Any, *args: Any, **kwargs: Any) -> None:
        # Before a SLURM requeue, Lightning would save in the middle of a step. last.ckpt is what resumes exactly.
        if not Path(filepath).match(HPC_CHECKPOINTS):
            super().save_checkpoint(filepath, *args, **kwargs)


class _MeetingData(Callback):
    """Loads the rows in all processes at once, after `prepare_data`, and as a process that runs alone has them.

    The task would do that in `configure_model`, where Lightning has changed torch's default dtype to the precision's.
    """

    def __init__(self) -> None:
        self.then: Callable[[], None] | None = None

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        if stage == "fit":
            self.meet(pl_module, pl_module.data)

    def meet(self, task: WeightedTask, data: WeightedDataModule) -> None:
        task.prepare_for(data)
        data.check_before_training()
        if then := self.then:
            self.then = None
            then()


class Run:
    """`callbacks` makes more of those from the Trainer's settings. A config without `checkpoints` saves none."""

    def __init__(
        self,
        parser: ArgumentParser,
        config: Namespace,
        callbacks: Callable[[Namespace], Sequence[Callback]] | None = None,
    ) -> None:
        made = parser.instantiate(config)
        self.task: WeightedTask = made.model
        self.data: Any = made.get("data")
        self.ckpt_path: str | None = config.get("ckpt_path")
        self.best_epoch: int | None = None
        self.validated: Mapping[str, float] = {}
        """What the last validation logged."""
        settings = made.trainer
        self.keeper: BestAndLast | None = None if settings.enable_checkpointing is False else made.get("checkpoints")

        own = as_list(settings.callbacks)
        if own and not settings.logger:
            settings.logger = DummyLogger()  # monitors refuse to run without one; their metrics reach metrics.csv
        # Added here, because a later config replaces the whole list in trainer.callbacks.
        more = callbacks(settings) if callbacks else ()
        self._meeting = _MeetingData()
        settings.callbacks = [*own, self._meeting, *more, *as_list(self.keeper)]
        settings.enable_checkpointing = "checkpoints" in made
        settings.plugins = hardware.with_cluster(as_list(settings.plugins))
        settings.accelerator = hardware.accelerator_for(settings)
        try:
            self.trainer = _Trainer(**settings)
        except (ValueError, TypeError) as error:
            raise UserError(f"--trainer: {error}") from error
        self.trainer.strategy.checkpoint_io = WholeCheckpointIO()
        hardware.check_precision(self.trainer)
        for logger in self.trainer.loggers:
            loggers.tolerate_errors(logger)

    def fit(self, when_loaded: Callable[[], None] | None = None, when_ready: Callable[[], None] | None = None) -> None:
        """Train, and leave the task and best.ckpt with the best epoch's model, calibrated on all held-out rows.

        The first process calls `when_loaded` once it has the data and the model, and `when_ready` before the Trainer
        starts. It loads first, so that a mistake leaves no folder behind and starts no other process, unless others are
        already waiting for it or are to share that work.
        """
        require(isinstance(self.data, WeightedDataModule), "--data must extend lit_cs.data.WeightedDataModule")
        trainer = self.trainer
        if self.ckpt_path:
            checkpoint = read_checkpoint(self.ckpt_path)
            self.task.check_can_resume(checkpoint)
            self.task.on_load_checkpoint(checkpoint)
        self._meeting.then = when_loaded if trainer.is_global_zero else None
        must_wait = hardware.is_started_together(trainer) or (trainer.world_size > 1 and self.data.loads_together)
        if trainer.is_global_zero and not must_wait:
            self.data.prepare_data()
            self._meeting.meet(self.task, self.data)
            self.data.train_dataloader()
        if trainer.is_global_zero and when_ready:
            when_ready()
        self.task.cost_sensitive.defer_checks()
        trainer.fit(self.task, datamodule=self.data, ckpt_path=self.ckpt_path)
        if self.keeper:
            self.best_epoch = self.keeper.restore_best(trainer, self.task)
        if self.data.validates and trainer.limit_val_batches:
            with loggers.silenced(trainer):
                (self.validated,) = trainer.validate(self.task, datamodule=self.data, verbose=False)
        if blend := self.task.model.blend:
            blend.finish()
        if self.keeper and self.best_epoch is not None and trainer.is_global_zero:
            self.keeper.renew_best(trainer, self.task)
        self.task.cost_sensitive.check_training(will_be_tested=self.has_test_rows)

    def test(self) -> Mapping[str, float]:
        """Score the test rows after `fit`. The loggers get the metrics at the last step, and under no epoch."""
        with loggers.silenced(self.trainer):
            (metrics,) = self.trainer.test(self.task, datamodule=self.data, verbose=False)
        for logger in self.trainer.loggers:
            logger.log_metrics(dict(metrics), step=self.trainer.global_step)
            logger.save()
        return metrics

    @property
    def has_test_rows(self) -> bool:
        return bool(self.data.splits.test and self.trainer.limit_test_batches)


def as_list(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    return [value] if value else []
