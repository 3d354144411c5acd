import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import CLASSIFIER, assert_as_written, each_task, make_loans
from sklearn.metrics import log_loss, precision_score, recall_score

import lit_cs
from lit_cs.data import TableDataModule
from lit_cs.inference.predictor import Output
from lit_cs.tables import inputs


@each_task
def test_the_checkpoint_alone_predicts_by_column_name_in_row_order(recipe, cli, loans):
    run = cli.fit(*recipe, "--data.features=[income, age, region, owner, opened]")
    expected = run.predict()
    Path("loans.csv").unlink()
    new = loans.drop(columns=["status", "amount"]).assign(note="x").iloc[::-1, ::-1]
    new.to_csv("new.csv", index=False, sep=";")
    from_file, from_python = cli.predict(run, "new.csv"), run.predict(new)
    assert expected["id"].tolist() == loans["id"].tolist()
    pd.testing.assert_frame_equal(from_python, expected[::-1], atol=1e-5)
    pd.testing.assert_frame_equal(from_file, from_python.reset_index(drop=True), atol=1e-5)


def test_results_are_those_of_the_predictions_by_the_weight_column(cli, loans):
    later = make_loans(seed=1)
    later.to_csv("later.csv", index=False)
    run = cli.fit(
        *CLASSIFIER, "--data.test_path=later.csv", "--data.weight_column=amount", "--model.costs={bad: {good: 5}}"
    )
    table, truth, weight = cli.predict(run, "later.csv"), later["status"], later["amount"]
    assert list(table) == ["id", "prediction", "probability_bad", "probability_good"]
    costs = np.where(truth == table["prediction"], 0, np.where(truth == "bad", 5, 1))
    assert run.results["test/expected_cost"] == pytest.approx(np.average(costs, weights=weight), rel=1e-5)
    assert run.results["test/loss"] == pytest.approx(
        log_loss(truth, table["probability_good"], sample_weight=weight), rel=1e-5
    )


@pytest.mark.parametrize("cost", [0.5, 20])
def test_costs_change_at_prediction_and_decide_by_least_expected_cost(cost, cli, loans):
    run = cli.trained(*CLASSIFIER, "--trainer.max_epochs=20", "--model.costs={bad: {good: 5}}")
    before = run.predict()
    table = cli.predict(run, "loans.csv", f"--model.costs={{bad: {{good: {cost}}}}}")
    assert ((table["prediction"] == "bad") == (table["probability_bad"] > 1 / (1 + cost))).all()
    assert_as_written(table[["probability_bad"]], before[["probability_bad"]])
    assert not table["prediction"].equals(before["prediction"])
    assert run.predict(loans, costs={"bad": {"good": cost}})["prediction"].equals(table["prediction"])


def test_costs_and_requirements_take_each_other_s_place_with_no_new_fit(cli, loans):
    flags = [
        "--model.costs={bad: {good: 5}}",
        "--model.required_recall={bad: 0.8}",
        "--model.required_precision={bad: 0.7}",
    ]
    runs = [cli.fit(*CLASSIFIER, flag) for flag in flags]
    own = [run.predict() for run in runs]
    assert not own[0].equals(own[1]) and not own[1].equals(own[2])
    for saved, new in ((1, 0), (0, 1), (1, 2), (2, 1)):
        assert_as_written(cli.predict(runs[saved], "loans.csv", flags[new]), own[new])
    loaded = runs[2].predict(loans, required_recall={"bad": 0.8})
    assert loaded["prediction"].tolist() == own[1]["prediction"].tolist()
    cli("test", f"--ckpt_path={runs[0].best}", flags[1])
    assert f"{runs[1].results['test/recall/bad']:.4f}" in cli.out and "test/savings" in cli.out


def test_logit_adjustment_moves_decisions_by_the_prior_and_leaves_the_probabilities(cli, loans):
    run = cli.fit(*CLASSIFIER, "--trainer.max_epochs=10", "--data.weighting=Uniform")
    plain, adjusted = (cli.predict(run, "loans.csv", f"--model.logit_adjustment={tau}") for tau in (0, 0.8))
    bad, good = np.array(lit_cs.load(run.best).model.description.class_priors) ** 0.8
    assert adjusted["probability_bad"].equals(plain["probability_bad"])
    assert ((adjusted["prediction"] == "bad") == (plain["probability_bad"] > bad / (bad + good))).all()
    assert (adjusted["prediction"] == "bad").sum() > (plain["prediction"] == "bad").sum()


def test_costs_for_an_unknown_class_list_the_classes(cli, loans):
    assert "'bad', 'good'" in cli.refusal("fit", *CLASSIFIER, "--model.costs={bda: {good: 5}}")


@pytest.mark.parametrize(("figure", "score"), [("recall", recall_score), ("precision", precision_score)])
def test_a_required_figure_is_met_on_the_validation_rows(figure, score, cli):
    make_loans(2000).to_csv("loans.csv", index=False)
    run = cli.fit(
        *CLASSIFIER, f"--model.required_{figure}={{bad: 0.8}}", "--data.val_fraction=0.4", "--model.confidence=0"
    )
    rows = TableDataModule(path="loans.csv", target="status", id_column="id", val_fraction=0.4).splits.val
    reached = score(rows.y == 0, run.predict(rows.x)["prediction"] == "bad")
    assert reached == pytest.approx(run.results[f"val/{figure}/bad"]) and 0.8 <= reached < 0.9


@pytest.mark.parametrize(
    "labels", [("010", "1e3"), ("no", "yes"), ("NA", "None"), ("0", "1"), ("False", "True"), ("不良", "良好")], ids=str
)
def test_labels_stay_as_written_and_costs_find_them(labels, cli, loans):
    loans.assign(status=loans["status"].map(dict(zip(["bad", "good"], labels, strict=True)))).to_csv(
        "loans.csv", index=False
    )
    run = cli.fit(*CLASSIFIER, "--trainer.max_epochs=1", f"--model.costs={{{labels[0]}: {{{labels[1]}: 1000000}}}}")
    cli.predict(run)
    header, *rows = csv.reader(Path("predictions.csv").read_text(encoding="utf-8").splitlines())
    assert set(header[2:]) == {f"probability_{label}" for label in labels} and {row[1] for row in rows} == {labels[0]}


def test_a_large_file_goes_through_in_chunks_with_one_warning_for_new_categories(cli, loans, monkeypatch):
    run = cli.trained(*CLASSIFIER)
    loans.assign(region=np.resize(["east", "north", "mars"], 300)).to_csv("new.csv", index=False)
    whole, sizes, add = cli.predict(run, "new.csv"), [], Output.add
    monkeypatch.setattr(inputs, "_TABLE_ROWS_PER_CHUNK", 64)
    monkeypatch.setattr(Output, "add", lambda self, chunk, table: sizes.append(len(table)) or add(self, chunk, table))
    pd.testing.assert_frame_equal(cli.predict(run, "new.csv"), whole, atol=1e-5)
    assert sizes == [64, 64, 64, 64, 44]
    assert cli.err.count("never saw") == 1 and "'east', 'mars'" in cli.err


def test_a_bad_row_late_in_the_file_leaves_the_old_output(cli, loans, monkeypatch):
    run = cli.trained(*CLASSIFIER)
    monkeypatch.setattr(inputs, "_TABLE_ROWS_PER_CHUNK", 64)
    loans.assign(income=[*loans["income"][:-1], "high"]).to_csv("new.csv", index=False)
    Path("out.csv").write_text("prediction\ngood\n")
    flags = ["predict", f"--ckpt_path={run.best}", "--input=new.csv"]
    assert "row 301, column 'income'" in cli.refusal(*flags, "--output=out.csv")
    assert Path("out.csv").read_text() == "prediction\ngood\n" and not list(Path().glob(".*"))
    assert "overwrite the input" in cli.refusal(*flags, "--output=new.csv")
    loans.drop(columns="age").to_csv("new.csv", index=False)
    assert "no column 'age'" in cli.refusal(*flags)


def test_formulas_are_marked_in_csv_and_verbatim_elsewhere(cli, loans):
    ids = ["=1+1", "@SUM(A1)", "+cmd", "-5", "a=b"]
    loans.assign(status=loans["status"].map({"bad": "=bad()", "good": "-good"})).to_csv("loans.csv", index=False)
    run = cli.fit(*CLASSIFIER)
    (new := loans.head().assign(id=ids)).to_csv("new.csv", index=False)
    table = cli.predict(run, "new.csv")
    assert (
        table["id"].tolist() == ["'=1+1", "'@SUM(A1)", "'+cmd", "-5", "a=b"]
        and table["prediction"].str.startswith("'").all()
    )
    assert "put a ' before 8 cells" in cli.err
    cli("predict", f"--ckpt_path={run.best}", "--input=new.csv", "--output=out.parquet")
    for verbatim in (pd.read_parquet("out.parquet"), run.predict(new)):
        assert verbatim["id"].tolist() == ids and set(verbatim["prediction"]) <= {"=bad()", "-good"}


def test_a_new_file_overrules_the_reading_options_of_training(cli, loans):
    loans.to_csv("german.csv", index=False, sep=";", decimal=",")
    run = cli.fit(*CLASSIFIER, "--data.path=german.csv", "--data.decimal=,")
    assert cli.predict(run, "german.csv").equals(cli.predict(run, "loans.csv"))
