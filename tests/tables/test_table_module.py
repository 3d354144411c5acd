import json

import numpy as np
import pandas as pd
import pytest
from helpers import CLASSIFIER, REGRESSOR, make_loans, notes

from lit_cs import UserError
from lit_cs.data import TableDataModule


def splits(table, **options):
    return TableDataModule(path=table, **{"target": "status", "id_column": "id"} | options).splits


def feature_names(table, **options):
    return [column["name"] for column in splits(table, **options).encoding["columns"]]


def test_it_prints_how_it_read_each_column(cli, loans):
    cli.fit(*CLASSIFIER, "--data.weight_column=amount")
    lines = {" ".join(line.split()) for line in cli.out.splitlines()}
    assert lines >= {"id id column", "income number", "region category (3: 'north', 'south', 'west')", "owner boolean"}
    assert lines >= {
        "opened date",
        "amount weight column",
        "status target",
        f"age number, {loans['age'].isna().sum()} empty",
    }


ODD_NAMES = ["Q1: risk", "Loan #2", "2024", "no", "区分", "default.next.month"]


@pytest.mark.parametrize("target", ODD_NAMES)
def test_any_column_name_can_be_typed_as_it_is(target, cli, loans):
    flags = [flag for flag in CLASSIFIER if not flag.startswith("--data.target")]
    options = cli.parsed(*flags, "--data.target", target)["data"]["init_args"]
    table = loans.rename(columns={"status": target})
    assert splits(table, target=options["target"]).class_names == ["bad", "good"]


def test_a_target_with_a_colon_comes_back_from_the_checkpoint(cli, loans):
    loans.rename(columns={"status": "Q1: risk"}).to_csv("loans.csv", index=False)
    cli("test", f"--ckpt_path={cli.fit(*CLASSIFIER, '--data.target=Q1: risk').best}")
    assert "Q1: risk target" in " ".join(cli.out.split())


def test_any_column_name_comes_back_from_the_checkpoint(cli, loans):
    table = loans.rename(columns={"age": "2023"}).assign(**dict.fromkeys(ODD_NAMES, loans["amount"]))
    table.to_csv("loans.csv", index=False)
    columns = [f"--data.target={json.dumps(ODD_NAMES)}", "--data.exclude=[2023]", "--data.categorical=owner"]
    cli("test", f"--ckpt_path={cli.fit(*REGRESSOR, *columns).best}")
    lines = {" ".join(line.split()) for line in cli.out.splitlines()}
    assert lines >= {"2023 left out", *(f"{name} target" for name in ODD_NAMES)}


def test_columns_with_a_role_never_become_features(loans):
    assert feature_names(loans, weight_column="amount", time_column="opened", exclude=["age"]) == [
        "income",
        "region",
        "owner",
    ]
    assert feature_names(loans, features=["owner", "income"]) == ["income", "owner"]


@pytest.mark.parametrize("name", ["status", "id", "amount"])
def test_the_target_id_or_weight_among_the_features_is_refused(loans, name):
    with pytest.raises(UserError, match=f"'{name}'.*cannot be among"):
        splits(loans, weight_column="amount", features=["income", name])


def test_unique_text_is_left_out_with_a_note(loans):
    with notes() as said:
        assert "name" not in feature_names(loans.assign(name="customer " + loans["id"]))
    assert "'name' is left out" in said[0]


def test_numeric_codes_can_be_read_as_categories(loans):
    loans.assign(zip=np.resize(["01", "1", "02"], 300)).to_csv("codes.csv", index=False)
    assert splits("codes.csv", categorical=["zip"]).encoding["columns"][-1]["categories"] == ["01", "02", "1"]


def test_large_numbers_keep_their_small_differences(loans):
    x = splits(loans.assign(stamp=1.7e12 + np.arange(300) % 7), features=["stamp"]).train.x
    assert len(x.unique()) == 7


def test_the_encoding_is_learned_from_training_rows_alone(loans):
    late = loans["opened"] > "2022-04"
    table = loans.assign(region=loans["region"].mask(late, "east"))
    assert splits(table, time_column="opened").encoding["columns"][2]["categories"] == ["north", "south", "west"]


def test_a_grouped_split_keeps_a_group_together(loans):
    parts = splits(loans.assign(family=np.arange(300) // 6), group_column="family", features=["family"])
    assert sum(len(rows.x.unique()) for rows in (parts.train, parts.val, parts.test)) == 50


def test_a_class_of_one_row_trains_and_is_said_to_be_unscored(cli, loans):
    loans.assign(status=["fraud", *loans["status"][1:]]).to_csv("loans.csv", index=False)
    run = cli.fit(*CLASSIFIER)
    assert "no test row has the class 'fraud'" in cli.err and "test/recall/fraud" not in run.results
    assert run.results["test/balanced_accuracy"] == pytest.approx(
        np.mean([run.results[f"test/recall/{c}"] for c in ("bad", "good")])
    )


@pytest.mark.parametrize("cell", ["-1", "inf", "", "heavy"])
def test_a_bad_weight_is_refused_with_its_row_and_column(loans, cell):
    loans.assign(w=["1"] * 5 + [cell] + ["1"] * 294).to_csv("loans.csv", index=False)
    with pytest.raises(UserError, match=r"loans\.csv, row 7, column 'w'"):
        splits("loans.csv", weight_column="w")


def test_a_label_seen_only_in_the_test_file_is_named_with_the_file(cli, loans):
    loans.assign(status=["good"] * 299 + ["ugly"]).to_csv("later.csv", index=False)
    message = cli.refusal("fit", *CLASSIFIER, "--data.test_path=later.csv")
    assert "later.csv, row 301" in message and "'ugly'" in message


def test_another_test_file_needs_no_training_file_and_refits_nothing(cli, loans, tmp_path):
    run = cli.fit(*CLASSIFIER, "--trainer.max_epochs=1")
    later = make_loans(seed=1).assign(income=lambda table: table["income"] - 20)
    later.to_csv("later.csv", index=False)
    (tmp_path / "loans.csv").unlink()
    error = (run.predict("later.csv")["prediction"] != later["status"]).mean()
    cli("test", f"--ckpt_path={run.best}", "--data.test_path=later.csv")
    assert f"test/error {error:.4f}" in " ".join(cli.out.split())


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"status": np.arange(20_002) % 1001}, {}, "1,001 classes, and the limit is 1,000"),
        ({"status": np.arange(20_002) % 99 / 7}, {}, "measurements, not classes"),
    ],
)
def test_a_table_past_a_limit_is_refused(columns, options, message):
    with pytest.raises(UserError, match=message):
        splits(pd.DataFrame({"id": 0, "status": np.arange(20_002) % 2, "x": 1.0} | columns), **options)


def test_several_targets_are_scored_and_predicted_by_name(cli, loans):
    run = cli.fit(*REGRESSOR, "--data.target=[amount, income]", "--model.loss=huber")
    assert list(cli.predict(run)) == ["id", "prediction_amount", "prediction_income", "mean_amount", "mean_income"]
    assert run.results["test/mae"] == pytest.approx(
        (run.results["test/mae/amount"] + run.results["test/mae/income"]) / 2
    )


def test_a_constant_target_trains(cli, loans):
    loans.assign(amount=14.62).to_csv("loans.csv", index=False)
    assert cli.fit(*REGRESSOR, "--trainer.max_epochs=10", "--report=true").results["test/mae"] < 0.5


def test_covariate_shift_for_classes_reports_its_figures(cli, loans):
    make_loans(900, seed=1).query("income < 48").drop(columns=["status", "id"]).to_csv("new.csv", index=False)
    flags = ["--model=Classifier", "--data.unlabeled_path=new.csv", "--data.weighting.times=InverseClassFrequency"]
    run = cli.fit("--config=configs/table_shift.yaml", *CLASSIFIER[1:], *flags)
    assert 0.65 < run.results["data/shift_auroc"] < 0.9 and "shift auroc" in cli.out
    assert run.results["data/shift_effective_sample_size"] < 0.85 * run.results["data/training_rows"]


def test_a_table_of_validation_rows_takes_the_place_of_folds_and_must_be_apart(loans):
    options = {"path": loans[:200], "target": "status", "id_column": "id", "folds": 3, "test_fraction": 0}
    data = TableDataModule(val_path=loans[200:], **options)
    assert data.cross_fit is None and data.splits.val.keys["id"].tolist() == loans["id"][200:].tolist()
    assert data.splits.val.x.equal(TableDataModule(test_path=loans[200:], **options).splits.test.x)
    with pytest.raises(UserError, match=r"50 of the 150 rows of --data\.val_path are training rows too"):
        TableDataModule(val_path=loans[150:], **options).train_dataloader()
    people = loans.assign(person=np.arange(300) // 7)
    grouped = TableDataModule(val_path=people[200:], group_column="person", **options | {"path": people[:200]})
    assert len(grouped.splits.train) == 196
