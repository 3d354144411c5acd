"""fit, validate, test and predict: LightningCLI, with a run folder and checkpoints that stand alone."""

import logging
import os
import signal
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
import yaml
from jsonargparse import Namespace
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI
from pytorch_lightning.loggers import WandbLogger
from pytorch_lightning.strategies import DDPStrategy, SingleDeviceStrategy
from pytorch_lightning.utilities.exceptions import SIGTERMException

from lit_cs.callbacks.checkpointing import BestAndLast, WholeCheckpointIO
from lit_cs.callbacks.history import History
from lit_cs.callbacks.prediction_writer import PredictionWriter
from lit_cs.callbacks.results import print_scores, write_results
from lit_cs.callbacks.tracking import WandbTracking, wandb_mode
from lit_cs.checkpoints import read_checkpoint
from lit_cs.cli import arguments, run_folder
from lit_cs.cli.parser import Parser
from lit_cs.data import TableDataModule, WeightedDataModule
from lit_cs.errors import UserError, require
from lit_cs.files import write_whole
from lit_cs.inference import Predictor
from lit_cs.tasks import WeightedTask

log = logging.getLogger(__name__)

_TRAINER_DEFAULTS = {
    "default_root_dir": "runs",
    "devices": 1,  # more devices mean a larger batch, so they are never taken unasked
    "logger": False,
    "num_sanity_val_steps": 0,
    "enable_model_summary": False,
}
_PATH_OPTIONS = ("path", "test_path", "unlabeled_path", "root")


def run(args: list[str]) -> None:
    logging.getLogger("pytorch_lightning").setLevel(logging.WARNING)
    logging.getLogger("lightning_fabric").setLevel(logging.WARNING)
    for harmless in (
        "LightningCLI's args parameter",
        "The number of training batches",
        "`isinstance.treespec, LeafSpec.`",
        "Total length of `list`",
        "Be aware that when using `ckpt_path`",
    ):
        warnings.filterwarnings("ignore", message=harmless)
    # Once the common class is learned, gradients underflow, and a CPU is over ten times slower on subnormal numbers.
    # Set before any thread starts, because threads inherit it.
    torch.set_flush_denormal(True)
    try:
        CostSensitiveCLI(
            WeightedTask,
            subclass_mode_model=True,
            save_config_callback=None,
            trainer_defaults=_TRAINER_DEFAULTS,
            seed_everything_default=0,
            parser_class=Parser,
            parser_kwargs={"prog": "lit-cs"},
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
            args=args,
        )
    except SIGTERMException:  # Lightning would exit with status 0, which a scheduler takes for success
        log.warning(
            "Stopped by SIGTERM. `fit --ckpt_path RUN/checkpoints/last.ckpt` goes on from the last whole epoch."
        )
        raise SystemExit(128 + signal.SIGTERM) from None
    finally:
        torch.set_flush_denormal(False)


class CostSensitiveCLI(LightningCLI):
    model: WeightedTask
    datamodule: WeightedDataModule

    def _prepare_subcommand_parser(self, klass: type, subcommand: str, **kwargs: Any) -> LightningArgumentParser:
        parser = self.init_parser(**kwargs)
        self._add_arguments(parser)
        parser.add_argument(
            "--ckpt_path", type=str | None, help="A checkpoint. Its config applies unless flags override it."
        )
        arguments.add_checkpoint_options(parser)
        own_options = ["ckpt_path"]
        if subcommand == "fit":
            parser.add_class_arguments(BestAndLast, "checkpoints")
            parser.add_argument("--report", type=bool, default=True, help="Write report.html.")
        if subcommand == "predict":
            parser.add_argument("--input", type=str, required=True, help="A table, or a folder of images.")
            parser.add_argument("--output", type=str, default="predictions.csv", help="A .csv, .tsv or .parquet file.")
            own_options += ["input", "output"]
        self._subcommand_method_arguments[subcommand] = own_options
        return parser

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        with arguments.completed(args) as completed:
            super().parse_arguments(parser, completed)

    def _parse_ckpt_path(self) -> None:
        """Lightning would let the checkpoint override the command line. Here its config came first instead."""

    @property
    def options(self) -> Namespace:
        return self.config[str(self.subcommand)]

    def before_instantiate_classes(self) -> None:
        require(
            self.options.get("data") or self.subcommand == "predict", "no data is configured: give --config, or --data"
        )
        if self.subcommand != "fit":
            return
        self.run_config = self._config_to_save()
        resumed = run_folder.folder_to_resume(self.options.ckpt_path)
        self.folder = resumed or run_folder.new_folder(self.options.trainer.default_root_dir or "runs")
        self.options.trainer.default_root_dir = str(self.folder)
        loggers = self.options.trainer.logger
        for logger in loggers if isinstance(loggers, list) else [loggers]:
            if isinstance(logger, Namespace) and logger.class_path.endswith("WandbLogger"):
                self._point_wandb_at_folder(logger, resumed=resumed is not None)

    def _config_to_save(self) -> dict[str, Any]:
        """The whole config as plain values, with paths that hold from any working folder."""
        options = self.options.clone()
        for name in _PATH_OPTIONS:
            if isinstance(path := options.get(f"data.init_args.{name}"), str | Path):
                options[f"data.init_args.{name}"] = os.path.abspath(os.path.expanduser(path))
        config = yaml.safe_load(self._parser(self.subcommand).dump(options, skip_unset=False))
        return {key: value for key, value in config.items() if key not in ("ckpt_path", "allow_modules")}

    def _point_wandb_at_folder(self, logger: Namespace, *, resumed: bool) -> None:
        options = logger.init_args
        options.save_dir, options.log_model = str(self.folder), False
        mode = "offline" if options.offline else wandb_mode()
        logger["dict_kwargs"] = {"mode": mode, **logger.get("dict_kwargs", {})}
        if resumed:
            options.id = WandbTracking.saved_run_id(read_checkpoint(self.options.ckpt_path))

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        settings = self._get(self.config_init, "trainer")
        self.keeper: BestAndLast | None = None
        callbacks: list[Callback] = []
        if self.subcommand == "fit":
            # Added here, because a later config replaces the whole list in trainer.callbacks.
            self.keeper = None if settings.enable_checkpointing is False else self._get(self.config_init, "checkpoints")
            loggers = settings.logger if isinstance(settings.logger, list) else [settings.logger]
            self.trackers = [WandbTracking(logger) for logger in loggers if isinstance(logger, WandbLogger)]
            callbacks = [*self.trackers, History(), *filter(None, [self.keeper])]
        try:
            trainer = self._instantiate_trainer(
                {**settings, **kwargs, "enable_checkpointing": self.subcommand == "fit"}, callbacks
            )
        except (ValueError, TypeError) as error:
            raise UserError(f"--trainer: {error}") from error
        trainer.strategy.checkpoint_io = WholeCheckpointIO()
        _check_strategy(trainer)
        return trainer

    def fit(self, model: WeightedTask, datamodule: WeightedDataModule, ckpt_path: str | None) -> None:
        require(isinstance(datamodule, WeightedDataModule), "--data must extend lit_cs.data.WeightedDataModule")
        model.run_config, succeeded = self.run_config, False
        if self.trainer.is_global_zero:
            self._open_run(ckpt_path)
        try:
            self.trainer.fit(model, datamodule=datamodule, ckpt_path=ckpt_path)
            if self.trainer.received_sigterm:
                raise SIGTERMException
            self._close_run()
            succeeded = True
        finally:
            for tracker in self.trackers:
                tracker.finish(succeeded=succeeded)

    def _open_run(self, ckpt_path: str | None) -> None:
        """Meet the data first, so that a mistake leaves no folder behind and starts no other process."""
        self.trainer.strategy.connect(self.model)
        self.datamodule.trainer = self.trainer
        self.datamodule.prepare_data()
        if ckpt_path:
            self.model.on_load_checkpoint(read_checkpoint(ckpt_path))
        else:
            self.model.build(self.datamodule.description)
        self.datamodule.train_dataloader()
        write_whole(self.folder / "config.yaml", yaml.safe_dump(self.run_config, sort_keys=False, allow_unicode=True))
        log.info("Run folder: %s", self.folder)
        log.info(
            "; ".join(
                f"{name.replace('_', ' ')}: {value:,.6g}" for name, value in self.datamodule.description.figures.items()
            )
        )

    def _close_run(self) -> None:
        trainer, task, splits = self.trainer, self.model, self.datamodule.splits
        if self.keeper:
            self.keeper.restore_best(trainer, task)
        task.evaluations.clear()
        if splits.val and trainer.limit_val_batches:
            trainer.validate(task, datamodule=self.datamodule, verbose=False)
        if splits.test and trainer.limit_test_batches:
            trainer.test(task, datamodule=self.datamodule, verbose=False)
        if self.options.report and trainer.is_global_zero:
            from lit_cs.callbacks.report import write_report

            write_report(task, self.datamodule, self.folder)
        for tracker in self.trackers:
            tracker.log_outcome(task, self.folder / "checkpoints" / "best.ckpt")
        write_results(task, self.folder)  # last, as `compare` takes it for the sign of a finished run
        if task.evaluations:
            print_scores(task, "test" if "test" in task.evaluations else "val")
        log.info("Results%s are in %s", " and report.html" * self.options.report, self.folder)

    def validate(self, model: WeightedTask, datamodule: WeightedDataModule, ckpt_path: str) -> None:
        self.trainer.validate(model, datamodule=datamodule, ckpt_path=ckpt_path, verbose=False)
        require("val" in model.evaluations, "this run has no validation rows; use `test`")
        print_scores(model, "val")

    def test(self, model: WeightedTask, datamodule: WeightedDataModule, ckpt_path: str) -> None:
        self.trainer.test(model, datamodule=datamodule, ckpt_path=ckpt_path, verbose=False)
        print_scores(model, "test")

    def predict(self, model: WeightedTask, ckpt_path: str, input: str, output: str, datamodule: Any = None) -> None:
        target = Path(output).expanduser()
        require(target.resolve() != Path(input).expanduser().resolve(), f"--output would overwrite the input {input}")
        model.on_load_checkpoint(read_checkpoint(ckpt_path))
        reading = (
            asdict(datamodule.dialect) | {"id_column": datamodule.id_column}
            if isinstance(datamodule, TableDataModule)
            else {}
        )
        with PredictionWriter(Predictor(model).chunks(input, **reading), target) as writer:
            self.trainer.callbacks.append(writer)  # type: ignore[attr-defined]
            self.trainer.predict(model, writer, ckpt_path=ckpt_path, return_predictions=False)
        log.info("Wrote %s predictions to %s", f"{writer.rows:,}", target)


def _check_strategy(trainer: Trainer) -> None:
    strategy = trainer.strategy
    plain_ddp = type(strategy) is DDPStrategy and strategy._start_method == "popen"
    require(plain_ddp or isinstance(strategy, SingleDeviceStrategy), "for several devices, use --trainer.strategy ddp")
    started = int(os.environ.get("WORLD_SIZE", trainer.world_size))
    require(
        started == trainer.world_size,
        f"{started} processes were started, but --trainer.devices times --trainer.num_nodes is {trainer.world_size}",
    )
