"""held_out.csv: every scored row, beside its truth."""

from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from lit_cs._util.files import write_table
from lit_cs.batch import Scored
from lit_cs.data.rows import Rows
from lit_cs.model import TrainedModel

if TYPE_CHECKING:
    from lit_cs.data import WeightedDataModule
    from lit_cs.tasks import WeightedTask


def source_rows(data: "WeightedDataModule", split: str) -> Rows:
    """The rows that an evaluation's `index` numbers."""
    rows = data.splits.test if split == "test" else data.splits.val or data.splits.train
    assert rows is not None
    return rows


def held_out_table(model: TrainedModel, data: "WeightedDataModule", split: str, rows: Scored) -> pd.DataFrame:
    keys = source_rows(data, split).keys_of(rows.index.numpy())
    table = pd.concat([keys, model.target.held_out_table(rows)], axis=1)
    # On the weight column's own scale, and times the rows that a sampled row stands for.
    given = source_rows(data, split).weight
    return table.assign(weight=rows.weight.numpy() * (1.0 if given is None else float(given.double().mean())))


def write_held_out(task: "WeightedTask", data: "WeightedDataModule", folder: Path) -> None:
    tables = {split: held_out_table(task.model, data, split, one.rows) for split, one in task.evaluations.items()}
    if tables:
        write_table(pd.concat(tables, names=["split"]).reset_index(0), folder / "held_out.csv")
