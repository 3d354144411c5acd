"""Predictions for new rows."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import nn

from lit_cs.data.inputs import Chunk, InputReader, inputs_in_memory, reader_of
from lit_cs.data.items import Collate
from lit_cs.errors import require, warn
from lit_cs.model import TrainedModel
from lit_cs.nn.recalibration import evaluating
from lit_cs.parts import tool

_FAR = 30


class Predictor:
    """What `lit_cs.load` returns. The scores come from the `model`, or from a `scorer` around it, such as its task."""

    def __init__(
        self, model: TrainedModel, *, scorer: nn.Module | None = None, make_task: Callable[[], Any] | None = None
    ) -> None:
        self.model = model
        self._scorer = scorer or model
        self._make_task = make_task

    @property
    def task(self) -> Any:
        """The LightningModule. It is built when it is first asked for, around the same model."""
        if self._make_task:
            task = self._make_task().to(self.model.standardizer.mean.device)
            task.model = self.model
            self._scorer = task
            self._make_task = None
        return getattr(self.model.network, "module", self.model) if self._scorer is self.model else self._scorer

    def to(self, device: Any) -> Self:
        """Move the model to a device."""
        self._scorer.to(device)
        return self

    def predict(
        self, source: Any, *, top: int | None = None, reasons: int = 0, contributions: bool = False, **reading: Any
    ) -> pd.DataFrame:
        """The columns of a predictions file, one row for each input row. A DataFrame's index is kept.

        Args:
            source: A table's path, a pandas or polars DataFrame, an Arrow table, one record as a dict, or a list of
                those; a folder of images; raw inputs as an array, a dict or tuple of tensors, or a Dataset; or
                `Inputs`.
            top: Keep only this many rows, where acting saves most, best first.
            reasons: Name this many columns that push each row towards its prediction.
            contributions: Add each column's signed part of the log-odds or of the predicted number, and their base.
            reading: Options of `TableDataModule` that differ from training's, such as `decimal` or `id_column`; or the
                `collate_fn` for a Dataset or a list of items.
        """
        self.model.warn_if_stale()
        output = Output(self.model, self._scorer, top=top, reasons=reasons, contributions=contributions)
        tables = []
        with evaluating(self._scorer):
            for chunk in self.chunks(source, cells=bool(reasons), policy=bool(top), **reading):
                self._check_scale(chunk.x)
                with torch.inference_mode():
                    x = self.model.moved(chunk.x)
                    scores = self.model.target.score(self._scorer, x)
                    predictions = self.model.table(scores, self.model.amounts(x, chunk.amounts))
                tables += output.add(chunk, predictions)
            tables += output.finish()
        table = tables[0] if len(tables) == 1 else pd.concat(tables)
        if isinstance(source, pd.DataFrame):
            table.index = source.index.copy() if top is None else source.index[table.index]
        elif top is not None:
            table = table.reset_index(drop=True)
        return table

    def _check_scale(self, x: Any) -> None:
        """A table's columns are watched for drift. Other inputs may come in other units, such as pixels up to 255."""
        standardizer = self.model.standardizer
        if self.model.description.encoding or not isinstance(x, torch.Tensor) or (standardizer.scale == 1).all():
            return
        if (distance := float(standardizer(self.model.moved(x[:16])).abs().mean())) > _FAR:
            warn(
                f"these inputs lie {distance:,.0f} standard deviations from the training rows: are they scaled alike? "
                "Images from files go from 0 to 1"
            )

    def chunks(
        self,
        source: Any,
        *,
        cells: bool = False,
        policy: bool = False,
        collate_fn: Collate | None = None,
        **reading: Any,
    ) -> Iterator[Chunk]:
        """The model's inputs for `source`, a bounded number of rows at a time."""
        trained = self.model.description
        inputs = inputs_in_memory(source, trained, collate_fn)
        require(not cells or inputs is None, "reasons need the rows as a table")
        chunks = (inputs or self._reader.inputs(source, cells=cells, policy=policy, **reading)).chunks(self.model)
        return self._watch_drift(chunks, trained) if self._watch_drift else chunks

    @cached_property
    def _watch_drift(self) -> Any:
        return tool("drift") if self.model.description.profile else None

    @cached_property
    def _reader(self) -> InputReader:
        """It is kept between calls, as a table's column may have very many levels to look up."""
        return reader_of(self.model.description)


class Output:
    """From each chunk's predictions to the tables that are written. Their index is the rows' position in the input."""

    def __init__(
        self, model: TrainedModel, scorer: nn.Module, *, top: int | None, reasons: int, contributions: bool
    ) -> None:
        require(reasons >= 0, f"--reasons must not be negative, got {reasons}")
        self.top = None if top is None else tool("top", "--top")(model, top)
        self.reasons = None
        if reasons or contributions:
            reasons_of = tool("reasons", "--reasons" if reasons else "--contributions")
            self.reasons = reasons_of(model, scorer, reasons, with_contributions=contributions)
        self.rows = 0

    def add(self, chunk: Chunk, table: pd.DataFrame) -> list[pd.DataFrame]:
        require(_is_finite(table), "a prediction is not finite: an input is extreme or NaN")
        table.index = pd.RangeIndex(self.rows, self.rows + len(table))
        self.rows += len(table)
        if self.top is None:
            return [self._finished(chunk, table)]
        if chunk.ids is None:  # out of order, a row could not be found again otherwise
            rows = table.index.to_numpy() if chunk.rows is None else chunk.rows
            chunk = chunk._replace(ids=pd.Series(rows, name="row"))
        self.top.add(chunk, table)
        return []

    def finish(self) -> list[pd.DataFrame]:
        return [self._finished(*self.top.best())] if self.top else []

    def _finished(self, chunk: Chunk, table: pd.DataFrame) -> pd.DataFrame:
        table = self.reasons(chunk, table) if self.reasons else table
        if chunk.ids is None:
            return table
        table = apart_from_id(table, chunk.ids.name)
        require(
            chunk.ids.name not in table, f"the id column {chunk.ids.name!r} has the name of a prediction: rename it"
        )
        return pd.concat([chunk.ids.set_axis(table.index), table], axis=1)


def apart_from_id(table: pd.DataFrame, id_column: Any) -> pd.DataFrame:
    """The user's id column keeps its name where that is a word such as `mean`."""
    is_taken = id_column in table and str(id_column).startswith(("mean", "lower", "upper"))
    return table.rename(columns={id_column: f"predicted_{id_column}"}) if is_taken else table


def _is_finite(table: pd.DataFrame) -> bool:
    return all(np.isfinite(column.to_numpy()).all() for _, column in table.items() if column.dtype.kind == "f")
