"""test --output, --by and --against, checked against scikit-learn on the files that they write."""

import contextlib
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers import (
    ALONE,
    CLASSIFIER,
    FROZEN,
    QUIET,
    ROOT,
    TOTALS,
    doubts,
    fitted_table,
    make_loans,
    only_run,
    with_tags,
)
from sklearn.metrics import balanced_accuracy_score, precision_score, recall_score, roc_auc_score

import lit_cs
from lit_cs.cli import main

RELEASED = ROOT / "tests/released"
COSTS = "--model.costs={bad: {good: amount}, good: {bad: 100}}"


def new_loans():
    """In March, the labels no longer follow the income."""
    table = make_loans(4000, seed=5)
    rng = np.random.default_rng(0)
    table["day"] = (pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 121, 4000), "D")).astype(str)
    in_march = table["day"].str.startswith("2024-03")
    table.loc[in_march, "status"] = rng.permutation(table["status"][in_march])
    table.loc[:9, "status"] = ""
    return table.assign(branch=rng.choice(["=A1", "<b>", ""], 4000), w=rng.integers(0, 4, 4000))


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    """A model whose training file is gone, tested on weighted rows against a released one."""
    with contextlib.chdir(folder := tmp_path_factory.mktemp("checked")):
        make_loans(1500).assign(w=1, desk="a").to_csv("loans.csv", index=False)
        data = ["--data.path=loans.csv", "--data.target=status", "--data.id_column=id", "--data.weight_column=w"]
        data += ["--data.folds=5"]
        main(["fit", "--config=configs/table.yaml", *QUIET, *ALONE, *data, "--data.exclude=desk", COSTS, "--by=desk"])
        run = only_run(folder / "runs")
        Path("loans.csv").unlink()
        new_loans().to_csv("new.csv", index=False)
        flags = [*QUIET, f"--ckpt_path={run.best}", f"--data.test_path={folder}/new.csv"]
        other = RELEASED / "format-2/classifier/checkpoints/best.ckpt"
        main(["test", *flags, "--by=[day, branch, age]", f"--against={other}", "--output=out"])
    rows = pd.read_csv(folder / "out/held_out.csv", dtype={"id": str}).merge(new_loans(), on="id")
    results = json.loads((folder / "out/results.json").read_text())
    return SimpleNamespace(run=run, flags=flags, out=folder / "out", rows=rows, results=results, other=other)


def mean_cost(rows, flagged):
    costs = np.where(rows["truth"] == "bad", rows["amount"] * ~flagged, 100 * flagged)
    return np.average(costs, weights=rows["w"])


def saving(rows, flagged):
    single = min(mean_cost(rows, np.full(len(rows), answer)) for answer in (False, True))
    return 1 - mean_cost(rows, flagged) / single


def test_the_results_are_those_of_the_rows_and_lie_in_their_intervals(checked):
    rows, results = checked.rows, checked.results
    assert len(rows) == len(new_loans().query("status != '' and w > 0"))
    assert rows["weight"].to_numpy() == pytest.approx(rows["w"].to_numpy())
    assert results["test/savings"] == pytest.approx(saving(rows, rows["prediction"] == "bad"))
    for name in ("savings", "auroc", "balanced_accuracy", "recall/bad"):
        assert results[f"low/test/{name}"] < results[f"test/{name}"] < results[f"high/test/{name}"]


def test_each_segment_has_its_rows_figures_and_the_weak_month_alone_is_named(checked):
    segments = pd.read_csv(checked.out / "segments.csv")
    assert (segments.groupby("column")["rows"].sum() == len(checked.rows)).all()
    months = segments[segments["column"] == "day"].set_index("value")
    for month, rows in checked.rows.groupby(checked.rows["day"].str[:7]):
        is_bad = rows["truth"] == "bad"
        assert months.loc[month, ["savings", "auroc", "mean_prediction", "mean_truth"]].tolist() == pytest.approx(
            [
                saving(rows, rows["prediction"] == "bad"),
                roc_auc_score(is_bad, rows["probability_bad"], sample_weight=rows["w"]),
                *np.average([rows["probability_bad"], is_bad], 1, rows["w"]),
            ]
        )
    assert segments["value"][segments["is_worse"]].tolist() == ["2024-03"]
    assert set(segments["value"][segments["column"] == "branch"]) == {"'=A1", "<b>", "(empty)"}
    page = (checked.out / "report.html").read_text(encoding="utf-8")
    assert "2024-03" in page.partition("What to worry about")[2].partition("</section>")[0] and "<b>" not in page
    assert "Predicted and real rate by day" in page


def test_each_threshold_s_line_is_that_of_the_rows_from_it_up(checked):
    table, rows = pd.read_csv(checked.out / "thresholds.csv"), checked.rows
    assert list(table) == ["threshold", "flagged", "precision", "recall", "expected_cost"] and 30 < len(table) < 200
    for threshold, *line in table[::7].to_numpy():
        flagged = rows["probability_bad"] >= threshold
        shares = [
            one(rows["truth"] == "bad", flagged, sample_weight=rows["w"]) for one in (precision_score, recall_score)
        ]
        assert line == pytest.approx([rows["w"][flagged].sum(), *shares, mean_cost(rows, flagged)])


def test_the_other_model_reads_the_same_rows_its_own_way_and_decides_by_the_same_costs(checked):
    rows, results = checked.rows, checked.results
    other = lit_cs.load(checked.other, costs={"bad": {"good": "amount"}, "good": {"bad": 100}}).predict(rows)
    assert results["against/savings"] == pytest.approx(saving(rows, other["prediction"] == "bad"))
    accuracy = balanced_accuracy_score(rows["truth"], other["prediction"], sample_weight=rows["w"])
    assert results["against/balanced_accuracy"] == pytest.approx(accuracy)
    assert 0 < results["against/argmax_balanced_accuracy"] < 1 and "difference/argmax_error" not in results
    assert results["difference/savings"] == pytest.approx(results["test/savings"] - results["against/savings"])
    assert results["low/difference/savings"] < results["difference/savings"] < results["high/difference/savings"]


def test_fit_writes_segments_and_thresholds_too(checked):
    (segment,) = pd.read_csv(checked.run.folder / "segments.csv").to_dict("records")
    assert segment["rows"] == 300 and segment["savings"] == pytest.approx(checked.run.results["test/savings"])
    assert pd.read_csv(checked.run.folder / "thresholds.csv")["flagged"][0] == 300


def test_a_model_ties_with_itself_under_a_new_requirement(checked, cli):
    cli("test", *checked.flags, f"--against={checked.run.best}", "--model.required_recall={bad: 0.8}", "--report=false")
    assert "neither model is better" in cli.out and "'required_recall'" in cli.out
    assert "A recall of 0.8 was required for 'bad', and it is 0.7" in cli.out


def test_mistakes_are_named_and_lose_nothing(checked, cli, loans):
    before = checked.run.results
    regressor = RELEASED / "format-2/regressor/checkpoints/best.ckpt"
    for flag, words in {
        "--by=brnch": "Did you mean 'branch'?",
        f"--output={checked.run.folder}": "is a run's folder",
        f"--against={regressor}": "must predict the same thing",
    }.items():
        assert words in cli.refusal("test", *checked.flags, flag)
    assert checked.run.results == before
    flags = ["--config=configs/table.yaml", "--data.path=loans.csv", "--data.target=status"]
    assert "no column 'day' (--by)" in cli.refusal("fit", *flags, "--by=day") and not Path("runs").exists()


@pytest.mark.parametrize(
    ("checkpoint", "source", "more", "metric"),
    [
        ("format-2/regressor/checkpoints", "new.csv", ["--by=region"], "balanced_mae"),
        ("format-3/labels", "new.csv", ["--by=region"], "average_precision"),
        ("format-3/masks", "scans", [], "dice"),
    ],
    ids=["numbers", "labels", "masks"],
)
def test_other_kinds_of_target(checkpoint, source, more, metric, cli, scans):
    with_tags(make_loans(400, seed=5)).to_csv("new.csv", index=False)
    path = RELEASED / checkpoint / "best.ckpt"
    cli("test", f"--ckpt_path={path}", f"--data.test_path={source}", f"--against={path}", "--output=out", *more)
    results = json.loads(Path("out/results.json").read_text())
    assert results[f"against/{metric}"] == pytest.approx(results[f"test/{metric}"], abs=1e-6)
    assert results[f"low/test/{metric}"] < results[f"test/{metric}"] < results[f"high/test/{metric}"]
    assert "How sure that is" in Path("out/report.html").read_text(encoding="utf-8")
    assert not more or pd.read_csv("out/segments.csv")["rows"].sum() == 400


def test_the_other_model_gets_images_at_its_own_size_and_a_warning_if_it_has_seen_them(cli, images):
    own = cli.fit(*FROZEN, "--data.image_size=24", "--trainer.max_epochs=1", "--data.folds=2")
    shutil.copytree(images, "seen")
    released = RELEASED / "format-1/images/checkpoints/best.ckpt"
    cli("test", f"--ckpt_path={own.best}", "--data.test_path=seen", "--output=own", "--report=false")
    cli("test", f"--ckpt_path={released}", "--data.test_path=seen", f"--against={own.best}", "--output=both")
    alone, both = (json.loads(Path(name, "results.json").read_text()) for name in ("own", "both"))
    for name in ("loss", "argmax_error"):
        assert both[f"against/{name}"] == pytest.approx(alone[f"test/{name}"], rel=1e-4)
    assert "for the model of --against," in cli.err and "rows that the model trained on" in cli.err


def test_the_other_model_keeps_its_priors_and_its_codes_for_no_value(checked, cli):
    table = make_loans(600, seed=7).assign(w=1)
    table.loc[::3, "income"] = -999
    table.to_csv("coded.csv", index=False)
    pd.concat([table.query("status == 'bad'"), table.query("status == 'good'")[:100]]).to_csv("loans.csv", index=False)
    rate = (table["status"] == "bad").mean()
    other = cli.fit(*CLASSIFIER, COSTS, "--data.missing_values=[-999]", f"--model.class_priors={{bad: {rate}}}")
    Path("both").mkdir()
    Path("both/segments.csv").write_text("mine")
    flags = ["--data.test_path=coded.csv", "--report=false"]
    cli("test", *checked.flags, *flags, f"--against={other.best}", "--output=both")
    cli("test", f"--ckpt_path={other.best}", *flags, "--output=own")
    alone, both = (json.loads(Path(name, "results.json").read_text()) for name in ("own", "both"))
    for name in ("savings", "loss", "average_precision"):
        assert both[f"against/{name}"] == pytest.approx(alone[f"test/{name}"], rel=1e-4)
    assert Path("both/segments.csv").read_text() == "mine" and "are weighted to" not in cli.out
    cli("test", f"--ckpt_path={other.best}", "--data.test_path=loans.csv")
    assert f"are weighted to the {rate:.2%}" in cli.out


def test_a_model_of_totals_against_a_regressor(cli, loans):
    regressor = RELEASED / "format-2/regressor/checkpoints/best.ckpt"
    cli("test", f"--ckpt_path={cli.fit(*TOTALS).best}", f"--against={regressor}")
    assert "By the RMSE" in cli.out


def test_columns_that_grow_together_are_no_matter_of_units():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(100, 10, (400, 5)), columns=list("abcde")).assign(status=np.arange(400) % 5 == 0)
    predict = fitted_table(table, epochs=1)[0].cost_sensitive.predict
    with doubts() as said:
        predict(table.drop(columns="status") * [1.2, 1.2, 1.2, 1.2, 100])
    assert "column 'e' are" in said[0] and "Check the units" in said[0] and "4 columns" in said[1]
