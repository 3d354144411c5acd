"""fit: train in a run folder of its own, then score the best checkpoint."""

import json
import logging
import os
import shlex
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import Namespace
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import ModelCheckpoint
from pytorch_lightning.cli import LightningArgumentParser
from pytorch_lightning.loggers import WandbLogger
from pytorch_lightning.loggers.logger import DummyLogger

from lit_cs.analysis import tool
from lit_cs.analysis.findings import Findings
from lit_cs.callbacks.checkpointing import BestAndLast
from lit_cs.callbacks.history import History
from lit_cs.callbacks.results import print_figures, results_of, write_results
from lit_cs.callbacks.tracking import WandbTracking, wandb_mode
from lit_cs.cli import arguments, run_folder
from lit_cs.cli.lightning import Command, devices_of, quiet_and_fast
from lit_cs.data import WeightedDataModule
from lit_cs.errors import require, warn
from lit_cs.files import write_whole
from lit_cs.formatting import printable
from lit_cs.held_out import write_held_out
from lit_cs.model.checkpoints import own_entry, read_checkpoint

log = logging.getLogger(__name__)

_PATH_OPTIONS = ("path", "test_path", "unlabeled_path", "root", "labels")


def run(args: list[str]) -> None:
    with quiet_and_fast():
        Fit(args).run()


class Fit(Command):
    """Train, then score the test split with the best checkpoint."""

    datamodule: WeightedDataModule

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        super().add_arguments_to_parser(parser)
        parser.add_class_arguments(BestAndLast, "checkpoints")
        parser.add_argument("--report", type=bool, default=True, help="Write report.html.")
        parser.add_argument("--peers", type=bool, default=True, help="On a table, compare with two simple models.")
        parser.add_argument("--importance", type=bool, default=True, help="On a table, rank the columns; seek leaks.")

    def before_instantiate_classes(self) -> None:
        arguments.pin_backbone(self.config)
        self.run_config = self._config_to_save()
        resumed = run_folder.folder_to_resume(self.config.ckpt_path)
        self.folder = resumed or run_folder.new_folder(self.config.trainer.default_root_dir or "runs")
        self.config.trainer.default_root_dir = str(self.folder)
        for logger in _as_list(self.config.trainer.logger):
            if isinstance(logger, Namespace) and logger.class_path.endswith("WandbLogger"):
                logger.init_args.save_dir, logger.init_args.log_model = str(self.folder), False
                mode = "offline" if logger.init_args.offline else wandb_mode()
                logger["dict_kwargs"] = {"mode": mode, **logger.get("dict_kwargs", {})}
                if resumed:
                    logger.init_args.id = WandbTracking.saved_run_id(read_checkpoint(self.config.ckpt_path))

    def _config_to_save(self) -> dict[str, Any]:
        """The whole config as plain values, with paths that hold from any working folder."""
        options = self.config.clone()
        for name in _PATH_OPTIONS:
            if isinstance(path := options.get(f"data.init_args.{name}"), str | Path):
                options[f"data.init_args.{name}"] = os.path.abspath(os.path.expanduser(path))
        config = yaml.safe_load(self.parser.dump(options, skip_unset=False))
        return {key: value for key, value in config.items() if key not in ("ckpt_path", "allow_modules")}

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        settings, self.history = self.config_init.trainer, History()
        self.keeper = None if settings.enable_checkpointing is False else self.config_init.checkpoints
        self.trackers = [WandbTracking(one) for one in _as_list(settings.logger) if isinstance(one, WandbLogger)]
        own = _as_list(settings.callbacks)
        if own and not settings.logger:
            kwargs["logger"] = DummyLogger()  # monitors refuse to run without one; their figures reach metrics.csv
        # Added here, because a later config replaces the whole list in trainer.callbacks.
        callbacks = [*own, *self.trackers, self.history, *_as_list(self.keeper)]
        return super().instantiate_trainer(callbacks=callbacks, **kwargs)

    def run(self) -> None:
        require(isinstance(self.datamodule, WeightedDataModule), "--data must extend lit_cs.data.WeightedDataModule")
        self.model.run_config, succeeded = self.run_config, False
        if self.trainer.is_global_zero:
            self._open()
        try:
            self.trainer.fit(self.model, datamodule=self.datamodule, ckpt_path=self.config.ckpt_path)
            self._close()
            succeeded = True
        except BaseException as error:
            if (last := self.folder / "checkpoints" / "last.ckpt").exists():
                error.add_note(f"To go on from the last whole epoch: fit --ckpt_path {shlex.quote(str(last))}")
            raise
        finally:
            for tracker in self.trackers:
                tracker.finish(succeeded=succeeded)

    def _open(self) -> None:
        """Meet the data first, so that a mistake leaves no folder behind and starts no other process."""
        task, data = self.model, self.datamodule
        data.serve(task.needs)
        data.prepare_data()
        if self.config.ckpt_path:
            task.on_load_checkpoint(checkpoint := read_checkpoint(self.config.ckpt_path))
            schedulers = (
                config["model"]["init_args"].get("scheduler")
                for config in (own_entry(checkpoint)["config"], self.run_config)
            )
            if "trainer" in own_entry(checkpoint)["config"] and len(set(map(str, schedulers))) > 1:
                warn("a resumed run keeps its scheduler's saved settings. To change them, start a new run")
        else:
            task.build(data.description)
        data.serve(task.needs)
        data.train_dataloader()
        write_whole(self.folder / "config.yaml", yaml.safe_dump(self.run_config, sort_keys=False, allow_unicode=True))
        write_whole(self.folder / "devices.json", json.dumps(devices_of(self.trainer)) + "\n")
        run_folder.put_away_hpc_checkpoints(self.folder)
        log.info("Run folder: %s", self.folder)
        figures = data.description.figures
        log.info("; ".join(f"{name.replace('_', ' ')}: {value:,.6g}" for name, value in figures.items()))

    def _close(self) -> None:
        trainer, task, data = self.trainer, self.model, self.datamodule
        epoch = self.keeper.restore_best(trainer, task) if self.keeper else None
        logged: Any = self.history.figures_of(epoch)
        task.evaluations.clear()
        last: Any = {}
        for wanted, loop in (
            (data.validates and trainer.limit_val_batches, trainer.validate),
            (data.splits.test and trainer.limit_test_batches, trainer.test),
        ):
            if wanted:
                (last,) = loop(task, datamodule=data, verbose=False)
                logged |= last
        if not trainer.is_global_zero:
            return
        if self.keeper and epoch is not None:
            self.keeper.renew_best(trainer, task)
        for name in ("report.html", "importance.csv"):  # those of a resumed run, in case they are now skipped
            (self.folder / name).unlink(missing_ok=True)
        write_held_out(task, data, self.folder)
        findings = Findings(task, data, self.folder)
        for name in ("prototypes", "peers", "importance", "review", "report"):
            if self.config.get(name, True) and (module := tool(name)):
                module.analyse(findings)
        results = results_of(task, logged) | findings.figures
        for tracker in self.trackers:
            tracker.log_outcome(findings, results)
        write_results(results, self.folder)  # last, as `compare` takes it for the sign of a finished run
        if findings.split:
            print_figures(task, findings.split, last)
        if any(isinstance(callback, ModelCheckpoint) for callback in trainer.checkpoint_callbacks):
            scored = f"{self.keeper.best_path} (epoch {epoch})" if self.keeper else "the last epoch's model"
            warn(
                f"these results are for {scored}, not for your ModelCheckpoint's choice. To choose by another figure, "
                "give --checkpoints.monitor and --checkpoints.mode, or run `test --ckpt_path` on your file"
            )
        for verdict in findings.verdicts:
            log.info("%s", printable(verdict))
        log.info("Results%s are in %s", " and report.html" * (self.folder / "report.html").exists(), self.folder)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []
