"""Predictions from Python."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lit_cs.data.inputs import Chunk, Inputs, inputs_of
from lit_cs.data.table.reading import Source
from lit_cs.tasks import WeightedTask


class Predictor:
    """A trained task and its `TrainedModel`, as `lit_cs.load` returns them."""

    def __init__(self, task: WeightedTask) -> None:
        self.task, self.model = task, task.model

    def predict(self, source: Source | Tensor | np.ndarray | Inputs, **reading: Any) -> pd.DataFrame:
        """The columns of a predictions file, one row for each input row. A DataFrame's index is kept.

        Args:
            source: A DataFrame or a table's path; a folder of images; an array or Dataset of raw inputs; or `Inputs`.
            reading: Options of `TableDataModule` that differ from training's, such as `decimal` or `id_column`.
        """
        tables = [chunk.labelled(self.model.table(self.scores(chunk.x))) for chunk in self.chunks(source, **reading)]
        table = pd.concat(tables, ignore_index=True)
        return table.set_axis(source.index) if isinstance(source, pd.DataFrame) else table

    def chunks(self, source: Source | Tensor | np.ndarray | Inputs, **reading: Any) -> Iterator[Chunk]:
        """The model's inputs for `source`, a bounded number of rows at a time."""
        return inputs_of(source, self.model.description, **reading).chunks(self.model.description)

    @torch.inference_mode()
    def scores(self, x: Tensor) -> Tensor:
        """Through the task, whose `forward` a subclass may have changed."""
        return self.task.eval()(x.to(self.task.device, self.task.input_dtype)).cpu().double()
