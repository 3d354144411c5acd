"""validate, test and predict."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

from pytorch_lightning.cli import LightningArgumentParser

from lit_cs._util.outputs import has_header, has_key, require_outside, require_replaceable
from lit_cs.callbacks.prediction_writer import PredictionWriter, holds_predictions
from lit_cs.callbacks.workarounds import callbacks_of
from lit_cs.cli import analysing
from lit_cs.cli.lightning import SOURCE_OPTIONS, Command, quiet_and_fast
from lit_cs.errors import require
from lit_cs.inference.predictor import Output, Predictor
from lit_cs.model.checkpoints import read_checkpoint
from lit_cs.parts import for_kind
from lit_cs.running.findings import Findings
from lit_cs.running.held_out import write_held_out
from lit_cs.running.results import print_metrics, results_of, write_results
from lit_cs.running.run import Run
from lit_cs.targets import Target

log = logging.getLogger(__name__)


def run(args: list[str]) -> None:
    commands: dict[str, type[Validate | Test | Predict]] = {"validate": Validate, "test": Test, "predict": Predict}
    with quiet_and_fast():
        commands[args[0]](args).execute()


class Validate(Command):
    """Score a checkpoint on its validation rows."""

    def execute(self) -> None:
        run = self.make_run()
        logged = run.trainer.validate(run.task, datamodule=run.data, ckpt_path=run.ckpt_path, verbose=False)
        require("val" in run.task.evaluations, "this run has no validation rows; use `test`")
        print_metrics(Findings(run.task, run.data, Path()), logged[0])


class Test(Command):
    """Score a checkpoint on its test rows, or on --data.test_path."""

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        super().add_arguments_to_parser(parser)
        parser.add_argument("--output", type=str | None, help="A folder for the results, the report and the rows.")
        analysing.add_options(parser, "test")

    def execute(self) -> None:
        run = self.make_run()
        run.task.run_config = self.as_plain_values(self.config)
        folder = Path(self.config.output).expanduser() if self.config.output else None
        if folder:
            _check_folder(folder, run)
        analysis = analysing.analysis_for(self.config, run, "test")
        (logged,) = run.trainer.test(run.task, datamodule=run.data, ckpt_path=run.ckpt_path, verbose=False)
        if not run.trainer.is_global_zero:
            return
        findings = Findings(run.task, run.data, folder or Path(), after_training=False)
        analysis.analyse(findings)
        print_metrics(findings, logged)
        analysis.show(findings)
        if folder:
            write_held_out(run.task, run.data, folder)
            write_results(results_of(run.task, logged) | findings.figures, folder)
            log.info("Results are in %s", folder)


def _check_folder(folder: Path, run: Run) -> None:
    require(folder.is_dir() or not folder.exists(), f"--output takes a folder, and {folder} is a file")
    is_of_a_run = (folder / "devices.json").exists() or (folder / "checkpoints").exists()
    require(not is_of_a_run, f"{folder} is a run's folder, whose results would be lost: give another --output")
    outputs = {
        folder / "results.json": has_key("data/training_rows"),
        folder / "held_out.csv": has_header("split", "row", last="weight"),
    }
    require_outside(outputs, _sources_of(run))
    require_replaceable(outputs, "test")


def _sources_of(run: Run) -> list[object]:
    """The files and folders of rows that the DataModule's options name."""
    return [getattr(run.data, name, None) for name in SOURCE_OPTIONS]


class Predict(Command):
    """Write a checkpoint's predictions."""

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        super().add_arguments_to_parser(parser)
        parser.add_argument("--input", type=str, required=True, help="A table, a folder of images, or a .npy array.")
        parser.add_argument(
            "--output", type=str, default="predictions.csv", help="A .csv, .tsv or .parquet file; for masks, a folder."
        )
        parser.add_argument("--top", type=int | None, help="Write only this many rows, where acting saves most.")
        parser.add_argument("--reasons", type=int, default=0, help="Name this many columns behind each prediction.")
        parser.add_argument("--contributions", type=bool, default=False, help="Add each column's part of the score.")

    def execute(self) -> None:
        run = self.make_run()
        source = self.config.input
        target = Path(self.config.output).expanduser()
        require_outside([target], [source])
        run.task.on_load_checkpoint(read_checkpoint(self.config.ckpt_path))
        run.task.model.warn_if_stale()
        options = {name: self.config[name] for name in ("top", "reasons", "contributions")}
        write = for_kind(type(run.task.model.target), "predict", {Target: _write_table})
        write(run, source, target, options)


def _write_table(run: Run, source: str, output: Path, options: dict[str, Any]) -> None:
    require_outside([output], _sources_of(run))
    model = run.task.model
    tables = Output(model, run.task, **options)
    reading = run.data.reading_options() if run.data else {}
    chunks = Predictor(model).chunks(source, cells=bool(options["reasons"]), policy=bool(options["top"]), **reading)
    with PredictionWriter(chunks, tables, output) as writer:
        require_replaceable({output: partial(holds_predictions, model=model)}, "predict")
        callbacks_of(run.trainer).append(writer)
        run.trainer.predict(run.task, writer, return_predictions=False)
    log.info("Wrote %s predictions to %s", f"{writer.rows:,}", output)
