"""Predictions for new tables, images or arrays."""

from collections.abc import Iterator
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lit_cs.data.images import ImageFiles, find_images
from lit_cs.data.table.cells import spelled
from lit_cs.data.table.encoding import TableEncoding
from lit_cs.data.table.reading import Source, is_typed
from lit_cs.errors import require, warn
from lit_cs.tasks import WeightedTask

_TABLE_ROWS_PER_CHUNK = 8192
_VALUES_PER_CHUNK = 2**22


class Chunk(NamedTuple):
    """Some input rows, and the named ids that go in front of their predictions."""

    x: Tensor
    ids: pd.Series | None = None

    def labelled(self, predictions: pd.DataFrame) -> pd.DataFrame:
        require(
            np.isfinite(predictions.select_dtypes("number")).all(axis=None),
            "a prediction is not finite: an input is extreme or NaN",
        )
        return predictions if self.ids is None else pd.concat([self.ids.reset_index(drop=True), predictions], axis=1)


class Predictor:
    """A trained task, as `lit_cs.load` returns it."""

    def __init__(self, task: WeightedTask) -> None:
        assert task.description is not None
        self.task, self._shape = task, task.description.input_shape
        self._encoding = TableEncoding.from_dict(task.description.encoding) if task.description.encoding else None

    def predict(self, source: Source | Tensor | np.ndarray, **reading: Any) -> pd.DataFrame:
        """The columns of a predictions file, one row for each input row. A DataFrame's index is kept.

        Args:
            source: A DataFrame or a table's path; a folder of images; or an array of unstandardized inputs.
            reading: Options of `TableDataModule` that differ from training's, such as `decimal` or `id_column`.
        """
        task = self.task.eval()
        with torch.inference_mode():
            tables = [
                chunk.labelled(task.readout.table(task(chunk.x.to(task.device, task.input_dtype)).cpu()))
                for chunk in self.chunks(source, **reading)
            ]
        table = pd.concat(tables, ignore_index=True)
        return table.set_axis(source.index) if isinstance(source, pd.DataFrame) else table

    def chunks(self, source: Source | Tensor | np.ndarray, **reading: Any) -> Iterator[Chunk]:
        """The model's inputs for `source`, a bounded number of rows at a time."""
        size = int(np.clip(_VALUES_PER_CHUNK // np.prod(self._shape), 1, _TABLE_ROWS_PER_CHUNK))
        if isinstance(source, Tensor | np.ndarray):
            require(
                list(source.shape[1:]) == self._shape,
                f"expected rows of shape {tuple(self._shape)}, got {tuple(source.shape[1:])}",
            )
            return map(Chunk, torch.as_tensor(source).split(size))
        if self._encoding:
            return self._table_chunks(self._encoding, source, size, **reading)
        require(
            isinstance(source, str | PathLike) and len(self._shape) == 3,
            "this model was not trained on a table: "
            f"give it {'a folder of images, or ' * (len(self._shape) == 3)}an array in Python",
        )
        return self._image_chunks(Path(str(source)).expanduser(), min(size, 256))

    @staticmethod
    def _table_chunks(encoding: TableEncoding, source: Source, size: int, /, **reading: Any) -> Iterator[Chunk]:
        id_column = reading.pop("id_column", encoding.id_column)
        for number, (table, x) in enumerate(
            encoding.read(source, replace(encoding.dialect, **reading), also_text=[id_column or ""], chunk_rows=size)
        ):
            if id_column in table.frame:
                ids = table.frame[id_column]
                yield Chunk(x, ids if is_typed(source) else ids.map(_id_text, na_action="ignore").astype(str))
                continue
            if id_column and not number:
                warn(f"{table.name} has no column {id_column!r}, so the predictions have no ids")
            yield Chunk(x)

    def _image_chunks(self, source: Path, size: int) -> Iterator[Chunk]:
        paths, base = ([source], source.parent) if source.is_file() else (find_images(source), source)
        require(paths, f"there are no images in {source}")
        for rows in torch.arange(len(paths)).split(size):
            names = [paths[row].relative_to(base).as_posix() for row in rows.tolist()]
            yield Chunk(ImageFiles(paths, self._shape)[rows], pd.Series(names, name="path"))


def _id_text(cell: Any) -> str:
    return cell.strip() if isinstance(cell, str) else spelled(cell)
