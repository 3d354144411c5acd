"""validate, test and predict."""

import logging
from dataclasses import asdict
from pathlib import Path

from pytorch_lightning.cli import LightningArgumentParser

from lit_cs.callbacks.prediction_writer import PredictionWriter
from lit_cs.callbacks.results import print_figures
from lit_cs.cli.lightning import Command, quiet_and_fast
from lit_cs.data import TableDataModule
from lit_cs.errors import require
from lit_cs.inference import Output, Predictor
from lit_cs.model.checkpoints import read_checkpoint

log = logging.getLogger(__name__)


def run(args: list[str]) -> None:
    with quiet_and_fast():
        (Predict if args[0] == "predict" else Score)(args).run()


class Score(Command):
    """Score a checkpoint."""

    def run(self) -> None:
        split, loop = ("val", self.trainer.validate) if self.command == "validate" else ("test", self.trainer.test)
        logged = loop(self.model, datamodule=self.datamodule, ckpt_path=self.config.ckpt_path, verbose=False)
        require(split in self.model.evaluations, "this run has no validation rows; use `test`")
        print_figures(self.model, split, logged[0])


class Predict(Command):
    """Write a checkpoint's predictions."""

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        super().add_arguments_to_parser(parser)
        parser.add_argument("--input", type=str, required=True, help="A table, or a folder of images.")
        parser.add_argument("--output", type=str, default="predictions.csv", help="A .csv, .tsv or .parquet file.")
        parser.add_argument("--top", type=int | None, help="Write only this many rows, where acting saves most.")
        parser.add_argument("--reasons", type=int, default=0, help="Name this many columns behind each prediction.")

    def run(self) -> None:
        source, target, data = self.config.input, Path(self.config.output).expanduser(), self.datamodule
        require(target.resolve() != Path(source).expanduser().resolve(), f"--output would overwrite the input {source}")
        self.model.on_load_checkpoint(read_checkpoint(self.config.ckpt_path))
        reading = asdict(data.dialect) | {"id_column": data.id_column} if isinstance(data, TableDataModule) else {}
        tables = Output(self.model.model, self.config.top, self.config.reasons)
        chunks = Predictor(self.model).chunks(source, cells=bool(self.config.reasons), **reading)
        with PredictionWriter(chunks, tables, target) as writer:
            self.trainer.callbacks.append(writer)  # type: ignore[attr-defined]
            self.trainer.predict(self.model, writer, return_predictions=False)
        log.info("Wrote %s predictions to %s", f"{writer.rows:,}", target)
