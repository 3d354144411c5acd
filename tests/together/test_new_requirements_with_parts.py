"""A checkpoint's sample of held-out rows serves a new requirement, or new priors."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from exporting.test_export import encoded, opened
from helpers import CLASSIFIER, LABELS, MASKS, assert_as_written, fitted_table, rare_table, trainer

import lit_cs

NEW, TRUTH = rare_table(30_000, 1)


def test_a_precision_is_tuned_again_for_the_real_priors():
    table = rare_table(20_000)[0]
    task, _ = fitted_table(
        table[(table["status"] == "bad") | (table.index % 8 == 0)], model={"required_precision": {"bad": 0.4}}
    )
    (run := trainer()).strategy.connect(task)
    run.save_checkpoint("model.ckpt")

    def precision(**options):
        flagged = lit_cs.load("model.ckpt", optimizer=None, **options).predict(NEW)["prediction"] == "bad"
        return TRUTH[flagged].mean()

    assert precision() < 0.15 and precision(class_priors={"bad": float(TRUTH.mean())}) == pytest.approx(0.4, abs=0.07)


def test_a_promise_counts_the_kept_rows_and_warns_where_they_are_too_few(cli, loans):
    run = cli.fit(*CLASSIFIER, "--data.test_fraction=0", "--data.weight_column=amount", "--data.max_rows=200")
    with pytest.warns(match="takes 230 held-out rows of that class"):
        rule = lit_cs.load(run.best, required_recall={"bad": 0.99}).model.target.rule
    assert rule.learned["rows"] <= (loans["status"] == "bad").sum()
    held_out = pd.read_csv(run.folder / "held_out.csv")
    assert held_out["weight"].sum() == pytest.approx(loans["amount"].sum(), rel=0.1)
    assert np.average(held_out["truth"] != held_out["prediction"], weights=held_out["weight"]) == pytest.approx(
        run.results["val/error"]
    )


def test_an_export_takes_a_new_requirement(cli, loans):
    run = cli.trained(*CLASSIFIER)
    flag = "--model.required_precision={bad: 0.9}"
    expected = cli.predict(run, "loans.csv", flag)["prediction"]
    cli("export", f"--ckpt_path={run.best}", "--output=model.pt2", flag)
    manual = json.loads(Path("model.json").read_text())
    answers = np.array(manual["classes"])[opened("model.pt2")(encoded(loans, manual["columns"]))[1]]
    assert answers.tolist() == expected.tolist() != run.predict()["prediction"].tolist()


def test_a_label_gets_the_threshold_that_a_fit_would_give_it(cli, tagged):
    flag = "--model.required_recall={late: 0.7}"
    by_costs = cli.fit(*LABELS, "--model.costs={late: {miss: 500}}")
    expected = cli.fit(*LABELS, flag).predict("tagged.csv")
    assert_as_written(cli.predict(by_costs, "tagged.csv", flag), expected)
    assert not by_costs.predict("tagged.csv").equals(expected)


def test_masks_take_a_new_recall(cli, scans):
    run = cli.fit(*MASKS)
    name = lit_cs.load(run.best).model.names[1]
    found = [run.predict(scans / "images", required_recall={name: level}) for level in (0.3, 0.99)]
    assert 0 < found[0][f"pixels_{name}"].sum() < 14 * 25 < found[1][f"pixels_{name}"].sum()
