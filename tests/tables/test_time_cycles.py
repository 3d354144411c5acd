"""A time column gives its cycles, and never the date."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from helpers import ALONE, doubts, fitted_table

import lit_cs
from lit_cs import UserError
from lit_cs.data import TableDataModule
from lit_cs.nn import MLP
from lit_cs.tasks import Regressor
from lit_cs.weighting import Uniform

WEEK = np.array([0, -5, -3, 2, 15, 40, 25])


def sales(start="2021-01-04", periods=1100, freq="D", week=0, season=0, hours=0):
    rng = np.random.default_rng(0)
    time = pd.date_range(start, periods=periods, freq=freq)
    cycles = week * WEEK[time.day_of_week] + season * np.sin(time.day_of_year / 58.1) + hours * (time.hour > 8)
    table = pd.DataFrame({"time": time, "promo": rng.integers(2, size=periods)})
    return table.assign(sales=100 + 10 * table["promo"] + cycles + rng.normal(0, 3, periods))


@pytest.mark.parametrize(
    ("table", "options", "cycles"),
    [
        (sales(week=0.2), {}, ["weekday"]),
        (sales(week=1, season=15), {}, ["weekday", "season"]),
        (sales(freq="h", hours=5), {}, ["hour"]),
        (sales(), {}, None),
        (sales(week=1), {"exclude": "time"}, None),
        (sales(week=1), {"features": "promo"}, None),
    ],
    ids=["weekday", "and season", "hour", "none", "excluded", "not listed"],
)
def test_the_cycles_that_tell_are_found_under_a_steep_trend(table, options, cycles):
    table = table.assign(sales=table["sales"] + 0.2 * table.index)
    data = TableDataModule(path=table, target="sales", numeric_target=True, time_column="time", **options)
    assert data.splits.encoding["columns"][-1].get("cycles") == cycles


def test_a_daily_forecast_learns_the_week_and_any_later_week_gets_the_same(cli):
    sales(periods=500, week=1).to_csv("sales.csv", index=False)
    data = ["--data.path=sales.csv", "--data.target=sales", "--data.time_column=time"]
    run = cli.fit("--config=configs/table_regression.yaml", *data, *ALONE[:2], "--trainer.max_epochs=12")
    assert run.results["test/mae"] < 3 * 2 / np.sqrt(np.pi)  # the error of copying the value of a week before
    model = lit_cs.load(run.best)
    with doubts() as warned:
        soon, late = (model.predict(sales(start, 70), reasons=1) for start in ("2022-06-06", "2031-06-02"))
    np.testing.assert_allclose(soon["prediction"], late["prediction"], rtol=1e-4)
    assert not warned and soon["reason_1"][5].startswith("time = 2022-06-11")
    with pytest.raises(UserError, match="the model needs its weekday"):
        model.predict({"time": None, "promo": 1})

    cli("export", f"--ckpt_path={run.best}", "--output=model.onnx", "--columns=true")
    new = sales("2022-06-06", 70)
    days = (new["time"] - pd.Timestamp(0)).dt.days.to_numpy(float)
    days[-1] = np.nan
    session = pytest.importorskip("onnxruntime").InferenceSession("model.onnx")
    found = session.run(["prediction"], {"time": days, "promo": new["promo"].to_numpy(float)})[0].ravel()
    np.testing.assert_allclose(found, [*soon["prediction"][:-1], np.nan], rtol=1e-4)


def test_a_weekday_counts_where_it_cancels_between_shops_and_not_for_their_levels_alone():
    for week, expected in ((1, ["weekday"]), (0, None)):
        office, mall = (sales(week=sign * week).assign(shop=shop) for sign, shop in ((-1, "office"), (1, "mall")))
        table = pd.concat([office, mall.assign(sales=mall["sales"] + 50)])
        data = TableDataModule(path=table, target="sales", numeric_target=True, time_column="time")
        assert data.splits.encoding["columns"][-1].get("cycles") == expected


def test_folds_in_time_keep_the_effects_under_a_trend():
    table = sales(periods=700).assign(sales=lambda table: table["sales"] + 0.1 * table.index)
    task = Regressor(network=partial(MLP, hidden_sizes=[8]), blend=["linear"])
    options = {"target": "sales", "time_column": "time", "val_fraction": 0, "folds": 5, "weighting": Uniform()}
    fitted_table(table, task, epochs=1, **options)
    task.trainer.save_checkpoint("model.ckpt")
    without, with_promo = lit_cs.load("model.ckpt").predict({"promo": [0, 1]})["prediction"]
    assert with_promo - without == pytest.approx(10, abs=3)
