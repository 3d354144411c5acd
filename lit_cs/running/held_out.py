"""held_out.csv: every scored row, beside its truth."""

from pathlib import Path

import pandas as pd
from torch import Tensor

from lit_cs._util.files import write_table
from lit_cs.batch import Scored
from lit_cs.data import WeightedDataModule
from lit_cs.data.rows import Rows
from lit_cs.inference.predictor import apart_from_id
from lit_cs.model import TrainedModel
from lit_cs.tasks import WeightedTask


def source_rows(data: WeightedDataModule, split: str) -> Rows:
    """The rows that an evaluation's `index` numbers."""
    return data.tested if split == "test" else data.splits.val or data.splits.train


def own_weights(data: WeightedDataModule, split: str, rows: Scored) -> Tensor:
    """On the weight column's own scale, and times the rows that a sampled row stands for."""
    given = source_rows(data, split).weight
    return rows.weight if given is None else rows.weight * given.double().mean()


def held_out_table(model: TrainedModel, data: WeightedDataModule, split: str, rows: Scored) -> pd.DataFrame:
    keys = source_rows(data, split).keys_of(rows.index.numpy())
    table = pd.concat([keys, apart_from_id(model.target.held_out_table(rows), keys.columns[-1])], axis=1)
    return table.assign(weight=own_weights(data, split, rows).numpy())


def write_held_out(task: WeightedTask, data: WeightedDataModule, folder: Path) -> None:
    tables = {split: held_out_table(task.model, data, split, one.rows) for split, one in task.evaluations.items()}
    if tables:
        write_table(pd.concat(tables, names=["split"]).reset_index(0), folder / "held_out.csv")
