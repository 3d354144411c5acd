"""held_out.csv: every scored row, beside its truth."""

from pathlib import Path

import pandas as pd

from lit_cs.batch import Scored
from lit_cs.data import Rows, WeightedDataModule
from lit_cs.files import write_table
from lit_cs.model import TrainedModel
from lit_cs.tasks import WeightedTask


def source_rows(data: WeightedDataModule, split: str) -> Rows:
    """The rows that an evaluation's `index` numbers."""
    rows = data.splits.test if split == "test" else data.splits.val or data.splits.train
    assert rows is not None
    return rows


def held_out_table(model: TrainedModel, data: WeightedDataModule, split: str, rows: Scored) -> pd.DataFrame:
    names = model.names
    if model.description.class_names:
        truth = pd.DataFrame({"truth": pd.array(names, dtype=str).take(rows.y.numpy())})
    else:
        truth = pd.DataFrame(rows.y.numpy(), columns=[f"truth_{name}" for name in names] if names[1:] else ["truth"])
    keys = source_rows(data, split).keys_of(rows.index.numpy())
    return pd.concat([keys, truth, model.table(rows.scores, rows.amounts)], axis=1)


def write_held_out(task: WeightedTask, data: WeightedDataModule, folder: Path) -> None:
    tables = {split: held_out_table(task.model, data, split, one.rows) for split, one in task.evaluations.items()}
    if tables:
        write_table(pd.concat(tables, names=["split"]).reset_index(0), folder / "held_out.csv")
