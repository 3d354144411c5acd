"""A table with every kind of column that a service can be sent, and one model of it that the tests share."""

import atexit
import shutil
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from helpers import doubts, trainer

from lit_cs.data import Proportional, TableDataModule
from lit_cs.learners import Boosting
from lit_cs.nn import MLP
from lit_cs.tasks import Classifier

COSTS = {"lost": {"kept": "order value", "late": "fee"}, "late": {"kept": 4, "lost": 1}, "kept": {"late": 1, "lost": 1}}
MISSING = ["-999", "?", "1900-01-01"]
DAY = pd.Timedelta(days=1)


def make_orders(rows, seed=0):
    """The cells as a file spells them, and as the inputs of an export with --columns."""
    rng = np.random.default_rng(seed)

    def emptied(values, empty):
        return np.where(rng.random(rows) < 0.05, empty, values)

    placed = pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(0, 1000 * 24, rows), "h")
    shop = rng.integers(0, 110, rows)
    values = {
        "order value": rng.integers(1, 40, rows).astype(float),
        "fee": rng.integers(1, 9, rows).astype(float),
        "größe": emptied(rng.normal(size=rows).round(2), np.nan),
        "serial": 1e9 + rng.integers(0, 50, rows),
        "discount": rng.integers(1, 30, rows) / 100,
        "parcel": rng.integers(1, 60, rows).astype(float),
        "called": 60.0 * rng.integers(0, 1440, rows),
        "member": emptied(rng.random(rows) < 0.5, np.nan),
        "placed": ((placed - pd.Timestamp(0)) / DAY).to_numpy(copy=True),
        "lit_cs/cells": emptied(rng.choice(["north", "süd", "west"], rows), ""),
        "val_0": rng.choice(["1", "2", "3"], rows),
        "zip": np.char.zfill((shop * 37 + 1000).astype(str), 5),
        "garage": rng.choice(["None", "single", "double"], rows),
    }
    table = pd.DataFrame(values)
    risk = 3 * (shop % 2) + 3 * (placed.day_of_week == 6) + 2 * (placed.hour < 6) + table["größe"].fillna(1).abs()
    risk += 2 * (placed.month > 9) + 10 * table["discount"] + rng.logistic(size=rows)
    spelled = table.assign(
        id=[f"{number:05}" for number in range(rows)],
        discount=[f"{share:.0%}" for share in table["discount"]],
        parcel=[f"{weight:.0f} kg" for weight in table["parcel"]],
        called=pd.to_datetime(table["called"], unit="s").dt.strftime("%H:%M"),
        member=table["member"].map({1.0: "yes", 0.0: "no"}),
        placed=placed.astype(str),
        status=np.select([risk > 8, risk > 6], ["lost", "late"], "kept"),
    )
    return spelled, values


def orders_data(path, **options):
    columns = {"id_column": "id", "exclude": "fee", "categorical": ["zip", "val_0"], "missing_values": MISSING}
    served = {"test_fraction": 0, "folds": 2, "ranks": True, "sampler": Proportional(), "batch_size": 256}
    return TableDataModule(path=path, **{"target": "status"} | columns | served | options)


@cache
def orders_checkpoint():
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    make_orders(1500)[0].to_csv(folder / "orders.csv", index=False)
    torch.manual_seed(0)
    blend = [Boosting(trees=45, rate=0.3, leaves=6), "linear"]
    task = Classifier(network=partial(MLP, hidden_sizes=[8]), costs=COSTS, blend=blend)
    with doubts():
        (run := trainer(max_epochs=1)).fit(task, orders_data(folder / "orders.csv"))
    task.model.blend.shares = {name: [1 / 3] * 3 for name in task.model.blend.shares}  # so that each part shows
    run.save_checkpoint(folder / "orders.ckpt")
    return folder / "orders.ckpt"
