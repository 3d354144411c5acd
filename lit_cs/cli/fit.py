"""fit: train in a run folder of its own, then score the best checkpoint."""

import json
import logging
import os
import shlex
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import Namespace
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import ModelCheckpoint
from pytorch_lightning.cli import LightningArgumentParser
from pytorch_lightning.loggers import WandbLogger

from lit_cs._util.files import write_whole
from lit_cs.cli import analysing, arguments, run_folder
from lit_cs.cli.lightning import SOURCE_OPTIONS, Command, devices_of, quiet_and_fast
from lit_cs.errors import warn
from lit_cs.model.checkpoints import read_checkpoint
from lit_cs.running.findings import Findings
from lit_cs.running.held_out import write_held_out
from lit_cs.running.history import History
from lit_cs.running.results import print_metrics, results_of, write_results
from lit_cs.running.run import as_list
from lit_cs.running.tracking import WandbTracking

log = logging.getLogger(__name__)

_PATH_OPTIONS = [f"data.init_args.{name}" for name in (*SOURCE_OPTIONS, "root")]
_PATH_OPTIONS += ["model.init_args.init_from"]


def run(args: list[str]) -> None:
    with quiet_and_fast():
        Fit(args).execute()


class _DataSummary(Callback):
    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        figures = pl_module.data.description.figures
        log.info("; ".join(f"{name.replace('_', ' ')}: {value:,.6g}" for name, value in figures.items()))


class Fit(Command):
    """Train, then score the test split with the best checkpoint."""

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        super().add_arguments_to_parser(parser)
        analysing.add_options(parser, "fit")
        parser.add_argument(
            "--upload_rows", type=bool, default=False, help="Trackers may get single rows: ids, mistakes, thumbnails."
        )

    def execute(self) -> None:
        arguments.complete_network(self.config)
        self.run_config = self._config_to_save()
        self._choose_folder()
        self.history = History()
        self.trackers: list[WandbTracking] = []
        self.run = self.make_run(self._callbacks)
        self.run.task.run_config = self.run_config
        self.run.task.construction.configs = dict(self.run_config["model"]["init_args"])
        succeeded = False
        try:
            self.run.fit(when_loaded=self._plan_analysis, when_ready=self._open)
            self._close()
            succeeded = True
        except BaseException as error:
            if (last := self.folder / "checkpoints" / "last.ckpt").exists():
                error.add_note(f"To go on from the last whole epoch: fit --ckpt_path {shlex.quote(str(last))}")
            raise
        finally:
            for tracker in self.trackers:
                tracker.finish(succeeded=succeeded)

    def _config_to_save(self) -> dict[str, Any]:
        """The whole config as plain values, with paths that hold from any working folder."""
        options = self.config.clone()
        for key in _PATH_OPTIONS:
            if isinstance(path := options.get(key), str | Path) and "://" not in str(path):
                options[key] = os.path.abspath(os.path.expanduser(path))
        config = self.as_plain_values(options)
        return {key: value for key, value in config.items() if key not in ("ckpt_path", "allow_modules")}

    def _choose_folder(self) -> None:
        resumed = run_folder.folder_to_resume(self.config.ckpt_path)
        self.folder = resumed or run_folder.new_folder(self.config.trainer.default_root_dir or "runs")
        self.config.trainer.default_root_dir = str(self.folder)
        for logger in as_list(self.config.trainer.logger):
            if isinstance(logger, Namespace) and logger.class_path.endswith("WandbLogger"):
                logger.init_args.save_dir = str(self.folder)
                if resumed:
                    logger.init_args.id = WandbTracking.saved_run_id(read_checkpoint(self.config.ckpt_path))

    def _callbacks(self, settings: Namespace) -> list[Callback]:
        loggers = [one for one in as_list(settings.logger) if isinstance(one, WandbLogger)]
        self.trackers = [WandbTracking(one, uploads_rows=self.config.upload_rows) for one in loggers]
        return [*self.trackers, self.history, _DataSummary()]

    def _plan_analysis(self) -> None:
        self.analysis = analysing.analysis_for(self.config, self.run, "fit")

    def _open(self) -> None:
        write_whole(self.folder / "config.yaml", yaml.safe_dump(self.run_config, sort_keys=False, allow_unicode=True))
        write_whole(self.folder / "devices.json", json.dumps(devices_of(self.run.trainer)) + "\n")
        run_folder.put_away_hpc_checkpoints(self.folder)
        log.info("Run folder: %s", self.folder)
        for logger in self.run.trainer.loggers:
            if not isinstance(logger, WandbLogger):
                logger.log_hyperparams(self.run_config)
        for tracker in self.trackers:
            tracker.start(self.folder, self.run_config)
            if self.run.keeper:
                self.run.keeper.when_best_is_saved.append(partial(tracker.log_checkpoint, is_final=False))

    def _close(self) -> None:
        run = self.run
        trainer = run.trainer
        logged = self.history.metrics_of(run.best_epoch) | dict(run.validated)
        last = run.validated
        if run.has_test_rows:
            last = run.test()
            logged |= last
        if not trainer.is_global_zero:
            return
        findings = Findings(run.task, run.data, self.folder)
        write_held_out(run.task, run.data, self.folder)
        self.analysis.analyse(findings)
        results = results_of(run.task, logged) | findings.figures
        results["best_epoch"] = trainer.current_epoch - 1 if run.best_epoch is None else run.best_epoch
        # After the run's other files, as `compare` takes it for the sign of a finished run; before any upload.
        write_results(results, self.folder)
        for tracker in self.trackers:
            tracker.log_checkpoint(self.folder / "checkpoints" / "best.ckpt", is_final=True)
            tracker.log_outcome(findings, results)
        if findings.split:
            print_metrics(findings, last)
        if any(isinstance(callback, ModelCheckpoint) for callback in trainer.checkpoint_callbacks):
            scored = f"{run.keeper.best_path} (epoch {run.best_epoch})" if run.keeper else "the last epoch's model"
            warn(
                f"these results are for {scored}, not for your ModelCheckpoint's choice. To choose by another metric, "
                "give --checkpoints.monitor and --checkpoints.mode, or run `test --ckpt_path` on your file"
            )
        self.analysis.show(findings)
        written = "Results and report.html" if (self.folder / "report.html").exists() else "Results"
        log.info("%s, of epoch %s, are in %s", written, results["best_epoch"], self.folder)
