"""Copies of a row stay together, and rows that are equal by nature are left alone."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import doubts, notes, rare_table

from lit_cs.data import ImageFolderDataModule, SegmentationDataModule, TableDataModule


def loaded(table, **options):
    data = TableDataModule(path=table, target="status", folds=5, **options)
    with doubts() as warned, notes() as said:
        data.setup()
    return data, said + warned


def places(data, of_row):
    """For each value of `of_row`, in how many folds and splits it lies."""
    train, test = (of_row[rows.keys["row"]] for rows in (data.splits.train, data.splits.test))
    place = pd.Series([*data.cross_fit.fold.tolist(), *[-2] * len(test)])
    return place.groupby(np.concatenate([train, test])).nunique()


def discrete(rows, levels, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({f"c{number}": rng.integers(0, count, rows) for number, count in enumerate(levels)})
    return table.assign(status=np.where(rng.random(rows) < 0.03 + 0.1 * (table["c0"] == 0), "bad", "good"))


@pytest.mark.parametrize("copied", ["all", "rare", "discrete"])
def test_copies_share_a_split_and_a_fold_whatever_their_id_and_weight(copied, monkeypatch):
    monkeypatch.setattr("lit_cs.data.copies._ROWS_IN_CACHE", 500)
    table = discrete(3000, [4, 60, 30, 6, 2]) if copied == "discrete" else rare_table(600)[0]
    times = np.where(table["status"] == "bad", 10, 1) if copied == "rare" else 3
    origin = np.random.default_rng(0).permutation(table.index.repeat(times))
    copies = table.iloc[origin].assign(id=range(len(origin)), w=1 + np.arange(len(origin)) % 3)
    data, (message,) = loaded(copies, id_column="id", weight_column="w")
    assert places(data, origin).max() == 1
    assert message.startswith(
        f"{copies.drop(columns=['id', 'w', 'status']).duplicated().sum():,} of the {len(origin):,}"
    )


def test_copies_are_found_however_their_cells_are_spelled_and_beside_a_ticket_code():
    table = rare_table(300)[0].astype({"x0": float}).round(2)
    respelled = table.assign(x0=table["x0"].map("{:.4f} ".format))
    pd.concat([table, respelled]).assign(ticket=[f"T-{n}x" for n in range(600)]).to_csv("twice.csv", index=False)
    assert places(loaded("twice.csv")[0], (np.arange(602) - 2) % 300).max() == 1


@pytest.mark.parametrize("levels", [[2, 2, 3], [4, 10, 12], [4, 60, 30, 6, 2]], ids=str)
def test_rows_that_are_equal_by_chance_are_no_copies(levels):
    for seed in range(3):
        table = discrete(4000, levels, seed)
        data, said = loaded(table)
        assert table.duplicated().sum() > 20 and data.splits.train.group is None and not said


def test_one_common_kind_of_row_reaches_every_split():
    table = rare_table(1000)[0]
    table.iloc[:300, :6] = 0
    data, said = loaded(table)
    assert places(data, np.arange(1000) < 300)[True] == 6 and not said


def test_groups_that_share_copies_are_joined_unless_that_chains_them_all():
    table = pd.concat([rare_table(200)[0]] * 2)
    data, _ = loaded(table.assign(batch=np.arange(400) // 10), group_column="batch")
    assert places(data, np.arange(400) // 10).max() == places(data, np.arange(400) % 200).max() == 1
    chained = np.append(np.arange(200) // 10, (np.arange(200) + 5) // 10)
    data, said = loaded(table.assign(batch=chained), group_column="batch")
    assert places(data, chained).max() == 1 and "no split can keep them together" in said[-1]


def test_copies_of_measurements_stay_together_though_their_targets_differ():
    table = rare_table(600)[0]
    assert places(loaded(pd.concat([table, table.assign(status="good")]))[0], np.arange(1200) % 600).max() == 1


@pytest.mark.parametrize("kind", ["classes", "masks"])
def test_copies_of_an_image_file_share_a_split(kind, images, scans):
    root = images if kind == "classes" else scans
    for path in list(root.rglob("*.png")):
        shutil.copy(path, path.with_name(f"copy of {path.name}"))
    data = ImageFolderDataModule(root=root, image_size=8) if kind == "classes" else SegmentationDataModule(root=root)
    with notes() as said:
        splits = data.splits
    assert said[0].startswith(("26 of the 52 images", "14 of the 28 images"))
    for rows in (splits.train, splits.val, splits.test):
        assert set(rows.keys["path"].str.replace("copy of ", "").value_counts()) == {2}


def test_with_no_validation_rows_folds_are_blocks_of_time_and_the_newest_rows_train():
    table = rare_table(1000)[0].assign(day=np.random.default_rng(0).integers(0, 100, 1000))
    data, said = loaded(table, time_column="day", val_fraction=0, test_fraction=0)
    days = table["day"].groupby(data.cross_fit.fold.numpy())
    assert (days.min()[1:].to_numpy() > days.max()[:-1].to_numpy()).all() and not said
    assert torch.tensor(days.size().tolist()).sub(200).abs().max() < 20
    assert loaded(table, time_column="day")[0].cross_fit is None
