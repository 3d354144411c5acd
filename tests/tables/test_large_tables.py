"""Columns with many levels, and tables with more rows than are kept."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import BLEND, NO_ANALYSIS, TWO_FOLDS
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import lit_cs
from lit_cs.data import TableDataModule
from lit_cs.parts import require_part
from lit_cs.tables import module
from lit_cs.weighting import DensityRatio, InverseClassFrequency, InverseKDE

TABLE = ["--config=configs/table.yaml", "--data.target=target", "--trainer.max_epochs=4", *TWO_FOLDS, BLEND]


def make_sales(rows, seed=0, spread=1.5):
    rng, effect = np.random.default_rng(seed), np.random.default_rng(0).normal(0, spread, 400)
    shop, x = (400 * rng.random(rows) ** 2).astype(int), rng.normal(size=rows)
    truth = expit(x + effect[shop] - 3)
    return pd.DataFrame({"x": x, "shop": [f"s{n}" for n in shop], "target": 1 * (rng.random(rows) < truth)}), effect


def data(table, **options):
    return TableDataModule(path=table, **{"target": "target", "test_fraction": 0, "folds": 5} | options)


def test_many_levels_become_effects_that_follow_the_true_ones():
    table, effect = make_sales(40_000)
    splits = data(table).splits
    found = splits.encoding["columns"][1]["effects"]
    assert splits.train.x.shape[1] <= 26
    assert np.corrcoef([found[f"s{n}"][0] for n in range(400)], effect)[0, 1] > 0.8


def test_a_numeric_target_s_effects_are_weighted_means():
    rng = np.random.default_rng(0)
    shop, weight = np.arange(30_000) % 150, rng.choice([1.0, 9.0], 30_000)
    table = pd.DataFrame({"shop": [f"s{n}" for n in shop], "w": weight, "target": shop * (weight > 1.0) * 1.0})
    found = data(table, weight_column="w", numeric_target=True).splits.encoding["columns"][0]["effects"]
    means = (table["target"] * weight).groupby(table["shop"]).sum() / table.groupby("shop")["w"].sum()
    expected = means - np.average(table["target"], weights=weight)
    assert [found[name][0] for name in expected.index] == pytest.approx(expected.tolist(), abs=0.2)


def test_a_training_row_s_effect_does_not_know_its_own_target_or_its_group_s():
    table, _ = make_sales(20_000)
    lone = table.assign(shop=[f"t{n // 2}" for n in range(20_000)])[:2000]
    lone = lone.assign(target=np.repeat(lone["target"][::2], 2).to_numpy(), owner=lone["shop"])
    both = pd.concat([lone, table.assign(owner=np.arange(20_000).astype(str))])
    assert not data(both, group_column="owner").splits.train.x[:2000, -1].any()


@pytest.mark.parametrize("seed", range(3))
def test_random_ids_are_left_out(seed):
    table = make_sales(20_000, seed)[0].assign(shop=np.random.default_rng(seed + 9).integers(0, 5000, 20_000))
    assert data(table, categorical="shop").splits.train.x.shape[1] == 1


@pytest.mark.filterwarnings("error:.*never saw")
def test_a_model_with_effects_predicts_unseen_levels_and_exports_as_its_manual_says(cli):
    make_sales(8000)[0].to_csv("sales.csv", index=False)
    run = cli.fit(*TABLE, "--data.path=sales.csv", "--peers=true", "--importance=true")
    new = make_sales(3000, 1)[0].replace({"s7": "never seen"})
    predicted = run.predict(new)["probability_1"]
    assert lit_cs.load(run.best).predict(new[:200], reasons=1)["reason_1"].str.startswith("shop = ").any()
    assert roc_auc_score(new["target"], predicted) > roc_auc_score(new["target"], new["x"]) + 0.05
    assert run.results["peer/boosting/auroc"] > run.results["test/auroc"] - 0.05
    with pytest.warns(lit_cs.DataWarning, match="never saw: column 'shop'"):
        lit_cs.load(run.best).predict(new.assign(shop="shop " + new["shop"]))
    require_part("exporting", "the rest of this test")
    from lit_cs.exporting.program import Program

    loaded = lit_cs.load(run.best)
    shop = loaded.model.description.encoding["columns"][1]
    x = [
        [number, *(name == one for one in shop["categories"]), *shop["effects"].get(name, [0])]
        for number, name in zip(new["x"], new["shop"], strict=True)
    ]
    exported = Program(loaded.task).eval()(torch.tensor(x))[0][:, 1]  # test_export_columns.py traces effects
    assert exported.tolist() == pytest.approx(predicted.tolist(), abs=1e-4)


@pytest.fixture(scope="module")
def large():
    rng = np.random.default_rng(0)
    x = rng.normal(size=100_000)
    columns = {"x": x, "day": np.arange(100_000) // 100, "w": rng.integers(1, 4, 100_000), "amount": np.exp(x)}
    return pd.DataFrame(columns).assign(target=1 * (rng.random(100_000) < expit(2 * x - 7)))


def test_a_sample_keeps_the_rare_rows_and_stands_for_the_whole(large):
    sample = data(large.sort_values("target"), max_rows=5000, weight_column="w")
    train, described = sample.splits.train, sample.description
    assert len(train) == 5000 and int(train.y.sum()) == large["target"].sum()
    assert train.stands_for.sum().item() == pytest.approx(100_000)
    assert described.class_priors[1] == pytest.approx(np.average(large["target"], weights=large["w"]), rel=0.02)
    whole = data(large, weight_column="w").description
    assert described.class_weights == pytest.approx(whole.class_weights, rel=0.01)
    assert described.standardizer["mean"][0].item() == pytest.approx(whole.standardizer["mean"][0].item(), abs=0.03)


def test_heavy_rows_are_kept_and_stand_for_themselves(large):
    weight = np.where(np.arange(100_000) % 400, 1, 1000)
    train = data(large.assign(w=weight), max_rows=5000, weight_column="w").splits.train
    assert (train.weight == 1000).sum() == 250 and train.weight.sum().item() == pytest.approx(weight.sum())


def test_the_sample_does_not_depend_on_the_file_or_its_chunks(large, monkeypatch):
    large.to_csv("large.csv", index=False)
    large.to_parquet("large.parquet")
    expected = data(large, max_rows=3000).splits.fingerprint()
    monkeypatch.setattr(module, "CHUNK_ROWS", 1700)
    assert {data(path, max_rows=3000).splits.fingerprint() for path in ("large.csv", "large.parquet")} == {expected}


@pytest.mark.parametrize(
    "weighting", [InverseClassFrequency(cap=20), InverseKDE(bandwidth=0.5, cap=30)], ids=["classes", "numbers"]
)
def test_a_kept_row_weighs_what_it_would_in_the_whole_table(weighting, large):
    options = {"target": "amount", "numeric_target": True} if isinstance(weighting, InverseKDE) else {}
    whole = data(large, weighting=weighting, **options).train_weight
    sample = data(large, weighting=weighting, max_rows=10_000, **options)
    train = sample.splits.train
    own = sample.train_weight / train.column_weight()
    assert own.tolist() == pytest.approx(whole[train.keys["row"].to_numpy(copy=True)].tolist(), rel=0.05)
    assert train.y.max() == pytest.approx(large[options.get("target", "target")].max())


def test_a_sample_is_not_taken_for_a_shift(large):
    options = {"features": "x", "unlabeled_path": large, "max_rows": 2000}
    assert data(large, weighting=DensityRatio(), **options).description.figures["shift_auroc"] < 0.53


def test_a_sample_is_split_in_time_where_the_whole_table_would_be(large):
    table = large.assign(target=large["target"] | (large["day"] < 10))
    splits = data(table, max_rows=4000, time_column="day", test_fraction=0.2).splits
    assert splits.test.keys["row"].min() == pytest.approx(80_000, abs=2000)


def test_a_sampled_run_says_so_resumes_and_scores_a_sampled_test_file(large, cli):
    large.assign(family=large.index // 3).to_parquet("large.parquet")
    large.assign(family=-1 - large.index // 3).to_parquet("others.parquet")
    flags = ["--data.path=large.parquet", "--data.test_path=others.parquet", "--data.group_column=family"]
    run = cli.fit(*TABLE, *flags, "--data.max_rows=6000", "--data.features=[x]", "--report=true", "--peers=true")
    assert cli.out.count("100,000 rows, more than --data.max_rows. Kept 6,000") == 2
    answers = run.predict(large)
    assert answers["probability_1"].mean() == pytest.approx(large["target"].mean(), rel=0.2)
    assert run.results["test/error"] == pytest.approx(
        (answers["prediction"].astype(int) != large["target"]).mean(), 0.1
    )
    cli("fit", f"--ckpt_path={run.last}", "--trainer.max_epochs=5", "--checkpoints.patience=null", *NO_ANALYSIS)
    assert run.history["epoch"].is_unique


def test_a_long_file_s_numbers_are_the_frame_s_and_a_late_stray_cell_is_named(large):
    table = large[["x", "w", "target"]].astype({"x": str, "w": str})
    table.loc[99_000, "x"] = f" {table['x'][99_000]} "
    table.to_csv("long.csv", index=False)
    assert data("long.csv").splits.train.x.equal(data(large[list(table)]).splits.train.x)
    table.loc[99_000, "w"] = "three"
    table.to_csv("long.csv", index=False)
    with pytest.raises(lit_cs.UserError, match="row 99002, column 'w'"):
        data("long.csv").setup("fit")
