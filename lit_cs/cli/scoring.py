"""validate, test and predict."""

import logging
from dataclasses import asdict
from functools import partial
from pathlib import Path

from pytorch_lightning.cli import LightningArgumentParser

from lit_cs._util.formatting import printable
from lit_cs._util.outputs import require_outside, require_replaceable
from lit_cs.analysis.findings import Findings
from lit_cs.callbacks.mask_writer import MaskWriter
from lit_cs.callbacks.prediction_writer import PredictionWriter, holds_predictions
from lit_cs.cli.analysing import AnalysisOfTest, tables_of
from lit_cs.cli.lightning import Command, quiet_and_fast
from lit_cs.cli.results import print_figures, results_of, write_results
from lit_cs.data import TableDataModule
from lit_cs.errors import require
from lit_cs.inference.predictor import Output, Predictor
from lit_cs.model.checkpoints import read_checkpoint
from lit_cs.running import Run
from lit_cs.targets import Pixels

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
        print_figures(Findings(run.task, run.data, Path()), logged[0])


class Test(Command):
    """Score a checkpoint on its test rows, or on --data.test_path."""

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        super().add_arguments_to_parser(parser)
        AnalysisOfTest.add_options(parser)

    def execute(self) -> None:
        run = self.make_run()
        run.task.run_config = self.as_plain_values(self.config)
        analysis = AnalysisOfTest(self.config, run)
        (logged,) = run.trainer.test(run.task, datamodule=run.data, ckpt_path=run.ckpt_path, verbose=False)
        if not run.trainer.is_global_zero:
            return
        findings = analysis.findings()
        print_figures(findings, logged)
        for verdict in findings.verdicts:
            log.info("%s", printable(verdict))
        if analysis.folder:
            write_results(results_of(run.task, logged) | findings.figures, analysis.folder)
            log.info("Results are in %s", analysis.folder)


class Predict(Command):
    """Write a checkpoint's predictions."""

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        super().add_arguments_to_parser(parser)
        parser.add_argument("--input", type=str, required=True, help="A table, or a folder of images.")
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
        if isinstance(run.task.model.target, Pixels):
            self._write_masks(run, Path(source).expanduser(), target)
            return
        require_outside([target], tables_of(run.data))
        reading = {}
        if isinstance(run.data, TableDataModule):
            reading = asdict(run.data.dialect) | {"id_column": run.data.id_column}
        options = {name: self.config[name] for name in ("top", "reasons", "contributions")}
        tables = Output(run.task.model, run.task, **options)
        chunks = Predictor(run.task.model).chunks(source, cells=bool(self.config.reasons), **reading)
        with PredictionWriter(chunks, tables, target) as writer:
            require_replaceable({target: partial(holds_predictions, model=run.task.model)}, "predict")
            run.trainer.callbacks.append(writer)  # type: ignore[attr-defined]
            run.trainer.predict(run.task, writer, return_predictions=False)
        log.info("Wrote %s predictions to %s", f"{writer.rows:,}", target)

    def _write_masks(self, run: Run, source: Path, output: Path) -> None:
        explains = self.config.reasons or self.config.contributions
        require(not (self.config.top or explains), "--top, --reasons and --contributions are not for masks")
        require(output.suffix not in (".csv", ".tsv", ".parquet"), "this model predicts masks: give --output FOLDER")
        writer = MaskWriter(source, output, run.task.model.description)
        run.trainer.callbacks.append(writer)  # type: ignore[attr-defined]
        run.trainer.predict(run.task, writer, return_predictions=False)
        log.info("Wrote %s masks into %s", f"{len(writer.images):,}", output)
