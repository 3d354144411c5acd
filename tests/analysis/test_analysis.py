"""Peers, importance, reasons and drift, on tables whose truth is known."""

import contextlib
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from helpers import ANALYSED, BLEND, CLASSIFIER, PROTOTYPES, QUIET, REGRESSOR, TOTALS, only_run
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import lit_cs
from lit_cs.cli import main


def make_claims(rows, seed):
    """A claim is risky for one of three causes, and two columns mean nothing."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "noise": rng.normal(size=rows).round(3),
            "amount": rng.lognormal(4, 1, rows).round(2),
            "days": rng.integers(0, 100, rows),
            "shop": rng.choice(["ash", "birch", "cedar", "oak"], rows, p=[0.4, 0.3, 0.26, 0.04]),
            "colour": rng.choice(["red", "blue"], rows),
        }
    )
    causes = pd.DataFrame({"amount": table["amount"] > 250, "days": table["days"] < 8, "shop": table["shop"] == "oak"})
    return table.assign(target=np.where(rng.random(rows) < expit(5 * causes.sum(axis=1) - 4), "fraud", "fine")), causes


@pytest.fixture(scope="module")
def claims(tmp_path_factory):
    with contextlib.chdir(folder := tmp_path_factory.mktemp("claims")):
        make_claims(5000, 0)[0].to_csv("claims.csv", index=False)
        flags = ["--data.path=claims.csv", "--data.target=target", "--trainer.max_epochs=11", "--seed_everything=0"]
        main(["fit", "--config=configs/table.yaml", *QUIET, *flags])
    return only_run(folder / "runs")


def test_peers_get_every_test_metric_and_a_fair_chance(claims):
    results, table = claims.results, make_claims(5000, 0)[0]
    names = [key.removeprefix("test/") for key in results if key.startswith("test/") and "argmax_" not in key]
    for peer in ("network", "logistic", "boosting"):
        assert {key for key in results if key.startswith(f"peer/{peer}/")} == {f"peer/{peer}/{name}" for name in names}
    tested = table.index.isin(pd.read_csv(claims.folder / "held_out.csv").query("split == 'test'")["row"] - 2)
    x, y = pd.get_dummies(table.drop(columns="target")), table["target"] == "fraud"
    plain = LogisticRegression(max_iter=5000).fit(x[~tested], y[~tested]).decision_function(x[tested])
    assert results["peer/logistic/auroc"] > roc_auc_score(y[tested], plain) - 0.01
    assert results["peer/boosting/balanced_accuracy"] == pytest.approx(results["test/balanced_accuracy"], abs=0.03)
    assert sum(results[f"blend/{name}"] for name in ("network", "boosting", "linear")) == pytest.approx(1)
    assert (
        results["blend/boosting"] > 0.5 and results["test/loss"] < results["peer/network/loss"]
    )  # the rules are sharp
    assert "With boosted trees alone (a share of" in (claims.folder / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("recipe", "metric"),
    [
        ([*CLASSIFIER, "--model.costs={bad: {good: amount}, good: {bad: 100}}"], "expected cost"),
        ([*CLASSIFIER, "--model.required_recall={bad: 0.8}", "--data.time_column=opened"], "balanced accuracy"),
        ([*PROTOTYPES, "--data.weight_column=amount"], "balanced accuracy"),
        ([*REGRESSOR, BLEND], "balanced MAE"),
        (TOTALS, "Tweedie deviance"),
    ],
    ids=["costs", "recall", "mbb", "regressor", "totals"],
)
def test_the_last_lines_say_who_won_by_the_run_s_own_metric(recipe, metric, cli, loans):
    results, key = cli.fit(*recipe, *ANALYSED).results, metric.lower().replace(" ", "_")
    for start_of_line, own in ((f".*'s {metric} is", "test"), ("With boosted trees alone .* it is", "peer/boosting")):
        shown = re.search(rf"^{start_of_line} ([\d,]+\.?(\d*))", cli.out, re.MULTILINE)
        assert shown[1] == f"{results[f'{own}/{key}']:,.{len(shown[2])}f}" and len(shown[2]) < 4


def test_importance_ranks_source_columns_and_suspects_no_honest_one(claims):
    table = pd.read_csv(claims.folder / "importance.csv")
    assert list(table) == ["column", "importance"] and table["importance"].is_monotonic_decreasing
    assert set(table["column"][:3]) == {"amount", "days", "shop"}
    assert table["importance"][3:].abs().max() < table["importance"][2] / 10
    assert "leak" not in (claims.folder / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("recipe", [CLASSIFIER, REGRESSOR], ids=["classes", "numbers"])
def test_a_column_that_gives_the_target_away_is_named(recipe, cli, loans):
    leak = loans["amount"] * 1.1 if recipe is REGRESSOR else np.where(loans["status"] == "bad", "collections", "")
    loans.drop(columns="income").assign(sent_to=leak).to_csv("loans.csv", index=False)
    cli.fit(*recipe, "--importance=true")
    assert cli.err.count("may be a leak") == 1 and "column 'sent_to' alone" in cli.err


def test_reasons_name_the_true_cause_with_the_value_as_written(claims, cli):
    table, causes = make_claims(2000, 1)
    table["amount"] = table["amount"].map("{:.3f}".format)
    table.to_csv("new.csv", index=False)
    answers = cli.predict(claims, "new.csv", "--reasons=2")
    named = answers[["reason_1", "reason_2"]].map(lambda reason: reason.partition(" = ")[0])
    flagged = answers["prediction"] == "fraud"
    one, two = (flagged & (causes.sum(axis=1) == count) for count in (1, 2))
    assert one.sum() > 200 and (named["reason_1"] == causes.idxmax(axis=1))[one].mean() > 0.97
    assert (
        np.mean(
            [
                causes.loc[row, list(named.loc[row])].all()
                for row in table.index[two]
                if set(named.loc[row]) <= set(causes)
            ]
        )
        > 0.9
    )
    for row in table.index[one]:
        assert answers["reason_1"][row] == f"{named['reason_1'][row]} = {table[named['reason_1'][row]][row]}"
    top = cli.predict(claims, "new.csv", "--reasons=2", "--top=20")
    assert top["reason_1"].tolist() == answers["reason_1"][top["row"] - 2].tolist()


def test_a_regressor_s_first_reason_is_the_column_that_makes_the_target(cli, loans):
    answers = cli.predict(cli.fit(*REGRESSOR, "--trainer.max_epochs=8"), "loans.csv", "--reasons=1")
    assert answers["reason_1"][(loans["income"] - 50).abs() > 10].str.startswith("income = ").mean() > 0.95


def warnings_of(model, table):
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.predict(table)
    return [str(warning.message) for warning in caught]


def test_drift_is_quiet_on_fresh_samples_of_any_size(claims):
    model = lit_cs.load(claims.best)
    for seed, rows in enumerate([1, 2, 3, 5, 10, 30, 100, 1000] * 6 + [50_000], 1):
        assert warnings_of(model, make_claims(rows, seed)[0]) == []


@pytest.mark.parametrize("rows", [40, 20_000])
def test_drift_names_the_columns_that_moved_once(rows, claims):
    table = make_claims(rows, 1)[0]
    (message,) = warnings_of(lit_cs.load(claims.best), table.assign(amount=table["amount"] * 100, shop="oak"))
    assert "column 'amount', 'shop' are spread" in message
