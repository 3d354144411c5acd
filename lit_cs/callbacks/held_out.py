"""held_out.csv: every scored row, beside its truth."""

from pathlib import Path

import pandas as pd
from pytorch_lightning.utilities import rank_zero_only

from lit_cs.data import Rows, WeightedDataModule
from lit_cs.files import replacing
from lit_cs.spreadsheet import write_csv
from lit_cs.tasks import WeightedTask


def source_rows(data: WeightedDataModule, split: str) -> Rows:
    """The rows that an evaluation's `index` numbers."""
    rows = data.splits.test if split == "test" else data.splits.val or data.splits.train
    assert rows is not None
    return rows


def held_out_table(task: WeightedTask, data: WeightedDataModule, split: str) -> pd.DataFrame:
    rows, names = task.evaluations[split].rows, task.model.names
    if task.model.description.class_names:
        truth = pd.DataFrame({"truth": pd.array(names, dtype=str).take(rows.y.numpy())})
    else:
        truth = pd.DataFrame(rows.y.numpy(), columns=[f"truth_{name}" for name in names] if names[1:] else ["truth"])
    keys = source_rows(data, split).keys_of(rows.index.numpy())
    return pd.concat([keys, truth, task.model.table(rows.scores)], axis=1)


@rank_zero_only
def write_held_out(task: WeightedTask, data: WeightedDataModule, folder: Path) -> None:
    tables = {split: held_out_table(task, data, split) for split in task.evaluations}
    if tables:
        with replacing(folder / "held_out.csv") as draft, draft.open("w", encoding="utf-8", newline="") as file:
            write_csv(pd.concat(tables, names=["split"]).reset_index(0), file)
