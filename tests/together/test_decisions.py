"""The manual's three stories of decisions, and what a user does next with each."""

import json
import pickle
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from helpers import ALONE, ANALYSED, BLEND, PLAIN, ROOT, TWO_FOLDS, blocks, run_commands, trainer
from torch.utils._pytree import tree_leaves
from torch.utils.data import TensorDataset

import lit_cs
from lit_cs.data import DatasetModule
from lit_cs.estimators import NetClassifier, NetRegressor
from lit_cs.tasks import Regressor

QUICK = ["--trainer.max_epochs=3", *TWO_FOLDS, BLEND, "--report=true", *ANALYSED]


def story(page, cli, *flags):
    exec(blocks(f"docs/{page}.md", "python")[0], made := {})
    for config in blocks(f"docs/{page}.md", "yaml"):
        Path(config.split()[1]).write_text(config)
    run = run_commands(cli, blocks(f"docs/{page}.md", "bash")[0], *QUICK, *flags)
    return run, made, (run.folder / "report.html").read_text()


def exported(cli, run, table, *flags):
    cli("export", f"--ckpt_path={run.best}", "--columns=true", *flags)
    session = onnxruntime.InferenceSession("model.onnx")
    types = {one.name: object if one.type == "tensor(string)" else float for one in session.get_inputs()}
    outputs = session.run(None, {name: table[name].to_numpy(kind) for name, kind in types.items()})
    return set(types), {one.name: values for one, values in zip(session.get_outputs(), outputs, strict=True)}


def scored_rows(run, table, key):
    return pd.read_csv(run.folder / "held_out.csv").query("split == 'test'").merge(table, on=key)


def test_three_actions(cli):
    run, made, report = story("actions", cli, "--by=rule")
    rows = scored_rows(run, made["loans"], "application")
    gain = np.where(rows["status"] == "good", 0.05, 0) * rows["amount"]
    costs = {
        "approve": np.where(rows["status"] == "bad", 0.6, -0.05) * rows["amount"],
        "refer": 40 - gain,
        "decline": 0,
    }
    ours, rule = (
        np.select([rows[name] == one for one in costs], list(costs.values())) for name in ("prediction", "rule")
    )
    assert run.results["test/saved"] == pytest.approx((rule - ours).mean()) and "test/savings" not in run.results
    margin = run.results["high/test/saved"] - run.results["test/saved"]
    assert margin == pytest.approx(2 * (rule - ours).std() / len(rows) ** 0.5, rel=0.35)
    assert "Who gets which action" in report and "against the policy in &#39;rule&#39;" in report

    new = pd.read_csv("applications.csv")
    model = lit_cs.load(run.best)
    assert model.predict(new.drop(columns="rule"))["prediction"].equals(pd.read_csv("decisions.csv")["prediction"])
    top = model.predict(new, top=20, reasons=1)
    assert (top["prediction"] != new["rule"][top.index]).all() and top["expected_saving"].min() > 0


def test_an_amount_that_is_known_later(cli):
    run, made, report = story("known-later", cli, *PLAIN)
    rows = scored_rows(run, made["people"], "person")
    assert run.results["test/saved"] == pytest.approx(((rows["gift"] - 3) * (rows["prediction"] == "write")).mean())
    people = made["people"][20_000:]
    worth = (1.2 * people["last_gift"] + 1) / (1 + np.exp(-made["will"][20_000:])) - 3
    letters = pd.read_csv("letters.csv").merge(people.assign(worth=worth), on="person")
    assert letters["worth"].sum() > 0.97 * worth.nlargest(1000).sum()
    assert letters["expected_saving"].mean() == pytest.approx(letters["worth"].mean(), rel=0.1)
    assert "earns" in report

    new = pd.read_csv("candidates.csv")
    inputs, outputs = exported(cli, run, new)
    assert "gift" not in inputs
    assert (outputs["prediction"] == lit_cs.load(run.best).predict(new)["prediction"]).mean() > 0.999
    people.assign(other=people["gift"], gift=people["gift"].replace(0, np.nan)).to_csv("next.csv", index=False)
    flags = [f"--ckpt_path={run.best}", "--data.test_path=next.csv"]
    cli("test", *flags, "--output=next", f"--against={run.best}")
    results = json.loads(Path("next/results.json").read_text())
    assert (
        results["test/saved"] == pytest.approx(worth.clip(lower=0).mean(), rel=0.2) and not results["difference/saved"]
    )
    people.assign(gift=np.where(people["answer"] == "gives", np.nan, 0)).to_csv("early.csv", index=False)
    assert "is no amount" in cli.refusal("test", flags[0], "--data.test_path=early.csv")
    costs = "--model.costs={gives: {write: 3 - other, skip: 0}, silent: {write: 3, skip: 0}}"
    assert "'other' is known only with the outcome" in cli.refusal("test", *flags, costs)


def test_a_forecast_with_costs_and_a_range(cli):
    run, made, report = story("forecasts", cli, *PLAIN)
    orders = pd.read_csv("orders.csv")
    usual, spread = (made[name][6000:].to_numpy() for name in ("usual", "spread"))
    assert list(orders) == ["prediction", "mean", "lower", "upper"] and "Does the range hold?" in report
    assert np.abs((orders["prediction"] - usual) / spread - 0.84).mean() < 0.25
    assert ((orders["upper"] - orders["lower"]) / spread).groupby(spread).mean().tolist() == pytest.approx(
        [2.56] * 3, rel=0.15
    )
    assert run.results["data/effective_sample_size"] == run.results["data/training_rows"]
    assert 0.76 < run.results["test/coverage"] < 0.85 and run.results["low/test/saved"] > 0

    new = pd.read_csv("coming.csv").assign(price=np.linspace(1, 9, 500))
    _, outputs = exported(cli, run, new, "--model.costs={under: price - 0.5, over: 0.5}")
    predicted = lit_cs.load(run.best, costs={"under": "price - 0.5", "over": 0.5}).predict(new)
    assert np.column_stack(list(outputs.values())) == pytest.approx(predicted.to_numpy(), rel=1e-3)


def test_totals_with_weights_groups_and_an_id_named_mean_test_and_resume(cli):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"a": rng.normal(size=4000), "exposure": rng.uniform(1, 2, 4000), "mean": np.arange(4000) // 2}
    )
    chance = 1 / (1 + np.exp(-1.5 * table["a"]))
    table["claim"] = (rng.random(4000) < chance) * rng.exponential(100, 4000)
    table.to_csv("claims.csv", index=False)
    flags = ["--config=configs/table_totals.yaml", "--data.path=claims.csv", "--data.target=claim", *QUICK[:4]]
    flags += [
        "--data.id_column=mean",
        "--data.weight_column=exposure",
        "--model.costs={under: 4}",
        "--model.coverage=0.9",
    ]
    run = cli.fit(*flags)
    predicted = lit_cs.load(run.best).predict(table)
    assert list(predicted) == ["mean", "prediction", "predicted_mean", "lower", "upper"]
    assert (predicted["prediction"] - (100 * np.log(chance / 0.2)).clip(lower=0)).abs().mean() < 10
    cli("test", f"--ckpt_path={run.best}", "--output=alone")
    assert json.loads(Path("alone/results.json").read_text())["test/saved"] == pytest.approx(
        run.results["test/saved"], rel=1e-4
    )
    cli("fit", f"--ckpt_path={run.last}", "--trainer.max_epochs=4")
    assert len(run.history.dropna(subset="val/saved")) == 4


def test_where_no_class_is_rare_the_list_and_the_direction_ask_for_the_positive_one(cli):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"debt": rng.normal(size=600)})
    table["status"] = np.where(2 * table["debt"] + rng.logistic(size=600) > -0.5, "bad", "good")
    table.to_csv("loans.csv", index=False)
    flags = [
        "--config=configs/table.yaml",
        "--data.path=loans.csv",
        "--data.target=status",
        *ALONE,
        "--model.blend=[linear]",
    ]
    assert "--model.positive" in cli.refusal("fit", *flags, "--model.monotone={debt: 1}")
    run = cli.fit(*flags, "--model.monotone={debt: 1}", "--model.positive=bad")
    top = lit_cs.load(run.best).predict(table, top=50, contributions=True)
    assert set(top.index) == set(table["debt"].nlargest(50).index) and (top["contribution_debt"] > 0).all()
    with pytest.raises(lit_cs.UserError, match=r"--model\.positive"):
        lit_cs.load(run.best, positive=None).predict(table, top=5)


@pytest.mark.parametrize("target", ["status", "amount"])
def test_an_estimator_saves_a_checkpoint_that_the_commands_take(target, cli, loans):
    options = {"trainer.max_epochs": 1, "data.folds": 2, "model.network.members": 2, "model.blend": ["linear"]}
    estimator = (
        NetClassifier(options=options) if target == "status" else NetRegressor(costs={"under": 3}, options=options)
    )
    x = loans[["income", "region"]]
    estimator.fit(x[:200], loans[target][:200], sample_weight=np.arange(1, 201))
    pickle.loads(pickle.dumps(estimator)).save("model.ckpt")
    loans[200:].to_csv("new.csv", index=False)
    cli("predict", "--ckpt_path=model.ckpt", "--input=new.csv")
    expected = estimator.predict(x[200:]).tolist()
    for found in (pd.read_csv("predictions.csv"), lit_cs.load("model.ckpt").predict("new.csv")):
        assert found["prediction"].tolist() == (expected if target == "status" else pytest.approx(expected, rel=1e-5))
    cli("test", "--ckpt_path=model.ckpt", "--data.test_path=new.csv", "--output=tested")
    assert len(pd.read_csv("tested/held_out.csv")) == 100
    assert "--data.test_path" in cli.refusal("test", "--ckpt_path=model.ckpt")
    if target == "status":  # the forecast above exports a number's side model
        cli("export", "--ckpt_path=model.ckpt", "--output=model.pt2")


def test_a_dataset_s_rows_of_numbers_get_their_spread_and_its_images_export_at_any_size(cli):
    x = torch.randn(3000, 4)
    y = x[:, 0] + torch.randn(3000) * torch.where(x[:, 1] > 0, 1.0, 0.2)
    for inputs in (x.view(-1, 1, 2, 2), x):
        (fit := trainer(max_epochs=3)).fit(
            Regressor(coverage=0.8), DatasetModule(train=TensorDataset(inputs, y), val_fraction=0.3)
        )
        fit.save_checkpoint(f"{inputs.dim()}.ckpt")
    table = lit_cs.load("2.ckpt").predict(x)
    is_inside = (table["lower"] <= y.numpy()) & (y.numpy() <= table["upper"])
    assert is_inside.groupby(x[:, 1].numpy() > 0).mean().between(0.7, 0.92).all()
    cli("export", "--ckpt_path=4.ckpt", "--output=model.pt2")
    assert torch.export.load("model.pt2").module()(x[:5].view(-1, 1, 2, 2))[3].shape == (5, 1)


def test_an_estimator_needs_no_later_column_and_a_released_one_saves():
    options = {"trainer.max_epochs": 1, "data.folds": 2, "model.network.members": 2, "model.blend": []}
    x = pd.DataFrame({"a": np.linspace(0, 1, 200), "gift": np.arange(200) % 4 // 3 * 9.0})
    estimator = NetClassifier(costs={True: {False: "gift"}, False: {True: 1}}, options=options).fit(x, x["gift"] > 0)
    assert estimator.predict(x[["a"]]).all()
    released = pickle.loads((ROOT / "tests/released/format-3/estimators.pickle").read_bytes())
    one = next(one for one in tree_leaves(released) if isinstance(one, NetClassifier))
    one.save("released.ckpt")
    assert lit_cs.load("released.ckpt").model.names == one.model_.names
