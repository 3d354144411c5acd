"""Costs that are columns, a review budget, and real class frequencies."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from exporting.test_export import encoded
from helpers import ALONE, CLASSIFIER, PLAIN, PROTOTYPES, make_loans
from sklearn.metrics import average_precision_score

import lit_cs
from lit_cs.metrics import ExpectedCost, Savings
from lit_cs.tables import inputs

COSTS = {"bad": {"good": "amount", "bad": "fee"}, "good": {"bad": 120}}
PRICED = [*CLASSIFIER, f"--model.costs={json.dumps(COSTS)}", "--data.exclude=fee"]


@pytest.fixture
def priced(loans):
    table = loans.assign(fee=np.linspace(5, 60, len(loans)))
    table.to_csv("loans.csv", index=False)
    return table


def expected_costs(table, bad):
    """Of answering bad, and of answering good."""
    return bad * table["fee"].to_numpy() + (1 - bad) * 120, bad * table["amount"].to_numpy()


def assert_least_cost(table, answers):
    refuse, accept = expected_costs(table, answers["probability_bad"].to_numpy())
    assert answers["prediction"].tolist() == np.where(refuse <= accept, "bad", "good").tolist()
    assert answers["prediction"].nunique() == 2


@pytest.mark.parametrize("recipe", [PRICED, [*PROTOTYPES, *PRICED[-2:]]], ids=["classifier", "mbb"])
def test_each_row_is_decided_and_priced_by_its_own_costs(recipe, cli, priced):
    run = cli.trained(*recipe)
    for answers in (cli.predict(run), run.predict(priced)):
        assert_least_cost(priced, answers)
    held = pd.read_csv(run.folder / "held_out.csv", dtype={"id": str}).query("split == 'test'").merge(priced, on="id")
    refuse, accept = expected_costs(held, (held["status"] == "bad").to_numpy())
    cost, single = np.where(held["prediction"] == "bad", refuse, accept).mean(), min(refuse.mean(), accept.mean())
    found = [run.results[key] for key in ("test/expected_cost", "baseline/expected_cost", "test/savings")]
    assert found == pytest.approx([cost, single, 1 - cost / single])
    names = [column["name"] for column in lit_cs.load(run.best).model.description.encoding["columns"]]
    assert "amount" in names and "fee" not in names
    priced[priced["id"].isin(held["id"])].to_csv("again.csv", index=False)
    for flags in ([], ["--data.test_path=again.csv"]):
        cli("test", f"--ckpt_path={run.best}", *flags)
        assert f"{cost:.2f}" in cli.out


def test_cost_columns_can_be_given_after_training_and_are_an_input_of_the_export(cli, priced):
    run = cli.fit(*CLASSIFIER, "--data.exclude=fee", *PLAIN)
    assert_least_cost(priced, answers := cli.predict(run, "loans.csv", PRICED[-2]))
    assert_least_cost(priced, run.predict(priced, costs=COSTS))
    cli("test", f"--ckpt_path={run.best}", PRICED[-2])
    assert "test/savings" in cli.out
    cli("export", f"--ckpt_path={run.best}", PRICED[-2])
    manual = json.loads(Path("model.json").read_text())
    fed = {"x": encoded(priced, manual["columns"]), "costs": priced[manual["cost_columns"]].to_numpy(np.float32)}
    numbers = onnxruntime.InferenceSession("model.onnx").run(["prediction"], fed)[0]
    assert [manual["classes"][number] for number in numbers] == answers["prediction"].tolist()


def test_an_export_can_drop_the_saved_costs(cli, priced):
    run = cli.trained(*PRICED)
    assert lit_cs.load(run.best).model.target.costs.columns
    cli("export", f"--ckpt_path={run.best}", "--output=model.pt2", "--model.costs=null")
    assert "cost_columns" not in json.loads(Path("model.json").read_text())


def test_a_cost_that_is_empty_infinite_or_absent_is_refused_by_row_and_column(cli, priced):
    run = cli.trained(*PRICED)
    for value in (np.nan, np.inf, None):
        table = (
            priced.drop(columns="fee")
            if value is None
            else priced.assign(fee=priced["fee"].mask(priced.index == 5, value))
        )
        table.to_csv("bad.csv", index=False)
        for command in (
            ["fit", *PRICED[:-1], "--data.path=bad.csv"],
            ["test", f"--ckpt_path={run.best}", "--data.test_path=bad.csv"],
            ["predict", f"--ckpt_path={run.best}", "--input=bad.csv"],
        ):
            assert ("no column 'fee'" if value is None else "row 7, column 'fee'") in cli.refusal(*command)
    assert not Path("predictions.csv").exists()
    with pytest.raises(lit_cs.UserError, match="as a table"):
        lit_cs.load(run.best).predict(torch.zeros(2, *lit_cs.load(run.best).model.description.input_shape))


def test_the_baseline_is_the_cheapest_single_answer(cli):
    german = Path(lit_cs.__file__).parent / "tables/bundled/german.csv"
    flags = [f"--data.path={german}", "--data.target=target", "--model.costs={2: {1: 5}}", *ALONE]
    assert cli.fit("--config=configs/table.yaml", *flags).results["baseline/expected_cost"] == pytest.approx(0.7)
    assert "always '2'" in cli.out


def test_savings_against_a_closed_form():
    truth, answers, weight = torch.tensor([0, 0, 0, 1]), torch.tensor([0, 1, 0, 1]), torch.tensor([1.0, 2, 3, 2])
    costs = [[0, 1], [5, 0.5]]
    assert ExpectedCost(costs=costs)(answers, truth, weight) == pytest.approx(3 / 8)
    assert Savings(costs=costs)(answers, truth, weight) == pytest.approx(1 - 3 / 7)


@pytest.mark.parametrize("with_costs", [True, False])
def test_top_keeps_the_best_rows_of_all_chunks(with_costs, cli, priced, monkeypatch):
    run = cli.trained(*(PRICED if with_costs else CLASSIFIER))
    bad = run.predict()["probability_bad"].to_numpy()
    saving = -np.subtract(*expected_costs(priced, bad)) if with_costs else bad
    best = np.argsort(-saving)[:12]
    monkeypatch.setattr(inputs, "_TABLE_ROWS_PER_CHUNK", 32)
    top = cli.predict(run, "loans.csv", "--top=12")
    assert top["id"].tolist() == priced["id"][best].tolist()
    assert top["expected_saving"].tolist() == pytest.approx(saving[best], rel=1e-4)
    assert len(lit_cs.load(run.best).predict("loans.csv", top=1000)) == 300
    named = priced.set_index(priced["id"].rename(None))
    assert lit_cs.load(run.best).predict(named, top=12).index.tolist() == top["id"].tolist()
    priced.drop(columns="id").to_csv("nameless.csv", index=False)
    assert cli.predict(run, "nameless.csv", "--top=12")["row"].tolist() == (best + 2).tolist()


def test_the_positive_class_is_the_one_that_is_rare_in_use(cli):
    table = make_loans(3000)
    pd.concat([table.query("status == 'bad'"), table.query("status == 'good'")[:150]]).to_csv("loans.csv", index=False)
    flags = ["--model.class_priors={bad: 0.01}", "--model.required_recall={bad: 0.8}", "--report=true"]
    run = cli.fit(*CLASSIFIER, *flags)
    rows = pd.read_csv(run.folder / "held_out.csv").query("split == 'test'")
    bad = rows["truth"] == "bad"
    weight = np.where(bad, 0.01 / bad.sum(), 0.99 / (~bad).sum())
    expected = average_precision_score(bad, rows["probability_bad"], sample_weight=weight)
    assert bad.mean() > 0.5 and run.results["test/average_precision"] == pytest.approx(expected, rel=1e-4)
    assert "before --model.class_priors" in (run.folder / "report.html").read_text(encoding="utf-8")


def test_class_priors_undo_a_downsampled_training_file(cli):
    table = make_loans(6000)
    share = (table["status"] == "bad").mean()
    pd.concat([table.query("status == 'bad'"), table.query("status == 'good'")[::5]]).to_csv("loans.csv", index=False)
    make_loans(3000, seed=1).to_csv("new.csv", index=False)
    run = cli.fit(*CLASSIFIER, "--trainer.max_epochs=6")
    plain = run.predict("new.csv")["probability_bad"]
    corrected = cli.predict(run, "new.csv", f"--model.class_priors={{bad: {share}}}")["probability_bad"]
    trained = lit_cs.load(run.best).model.description.class_priors[0]
    odds = plain / (1 - plain) * (share / (1 - share)) / (trained / (1 - trained))
    np.testing.assert_allclose(corrected, odds / (1 + odds), rtol=1e-5)
    assert plain.mean() > 1.8 * share and corrected.mean() == pytest.approx(share, rel=0.15)
    for priors, message in (("{bad: 0.5, good: 0.9}", "add up to 1"), ("{fruad: 0.1}", "not a class")):
        flags = [f"--ckpt_path={run.best}", "--input=new.csv", f"--model.class_priors={priors}"]
        assert message in cli.refusal("predict", *flags)
