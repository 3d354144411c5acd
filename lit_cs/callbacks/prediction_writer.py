"""Streaming predictions into a file."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from lit_cs._util.files import replacing
from lit_cs._util.outputs import header_of
from lit_cs._util.spreadsheet import write_csv
from lit_cs.batch import Batch, Scored
from lit_cs.data.inputs import Chunk
from lit_cs.data.loader import own_share
from lit_cs.errors import require, warn
from lit_cs.inference.predictor import Output
from lit_cs.model import TrainedModel

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_WRITTEN = re.compile(
    r"prediction|(prediction|probability|contribution)_.*|(predicted_)?(mean|lower|upper)(_.*)?|reason_\d+"
    r"|expected_saving|prototype",
    re.DOTALL,
)


def holds_predictions(path: Path, model: TrainedModel) -> bool:
    """Whether the file has no column but an id and those that `predict` writes, for this model or a stock one."""
    suffix = path.suffix.lower()
    header = pq.read_schema(path).names if suffix == ".parquet" else header_of(path, _SEPARATORS[suffix])
    scores = torch.zeros(0, model.target.num_outputs(model.description))
    own = model.table(scores, torch.zeros(0, len(model.target.costs.columns) + model.description.side_outputs)).columns
    of_several = [name for name in header if name.startswith("prediction_")]
    if of_several and ("prediction" in header or len(of_several) == 1) and of_several[0] not in own:
        return False
    has_answers = of_several or any(name in own or name == "prediction" for name in header)
    return bool(has_answers) and all(name in own or _WRITTEN.fullmatch(name) for name in header[1:])


class PredictionWriter(Callback):
    """Serves chunks as batches, and appends each step's predictions to the output.

    Use it as a context manager: the output takes its name only when all rows are in it.
    """

    def __init__(self, chunks: Iterable[Chunk], tables: Output, output: Path) -> None:
        self.suffix = output.suffix.lower()
        require(self.suffix in (*_SEPARATORS, ".parquet"), f"--output must end in .csv, .tsv or .parquet: {output}")
        self.chunks = chunks
        self.tables = tables
        self.output = output
        self.rows = self._marked = 0
        self._in_flight: deque[Chunk] = deque()
        self._open_files = ExitStack()
        self._file: Any = None

    def __enter__(self) -> "PredictionWriter":
        return self

    def __exit__(self, *error: Any) -> None:
        self._open_files.__exit__(*error)
        if self._marked and not error[0]:
            warn(
                f"{self.output}: put a ' before {self._marked:,} cells that a spreadsheet would run as formulas. "
                "Parquet output is verbatim"
            )

    def __iter__(self) -> Iterator[Batch]:
        for chunk in self.chunks:
            self._in_flight.append(chunk)
            index, weight = own_share(torch.arange(len(chunk.x)), torch.ones(len(chunk.x)))
            yield Batch(chunk.x[index], torch.zeros_like(index), weight, index)

    def held_out(self, rows: Scored, split: str) -> Scored:
        """The task asks this of whatever serves its batches, where costs are columns."""
        return rows.with_columns(self._in_flight[0].amounts)

    def on_predict_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        chunk = self._in_flight.popleft()
        for table in self.tables.add(chunk, outputs) if trainer.is_global_zero else ():
            self._append(table)

    def on_predict_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for table in self.tables.finish() if trainer.is_global_zero else ():
            self._append(table)

    def _append(self, table: pd.DataFrame) -> None:
        keep_open = self._open_files.enter_context
        draft = None if self._file else keep_open(replacing(self.output, shared=True))
        if self.suffix == ".parquet":
            rows = pa.Table.from_pandas(table, preserve_index=False).replace_schema_metadata()
            self._file = self._file or keep_open(pq.ParquetWriter(draft, rows.schema))
            self._file.write_table(rows.cast(self._file.schema))
        else:
            self._file = self._file or keep_open(open(str(draft), "w", encoding="utf-8", newline=""))  # noqa: SIM115
            self._marked += write_csv(table, self._file, header=not self.rows, separator=_SEPARATORS[self.suffix])
        self.rows += len(table)
