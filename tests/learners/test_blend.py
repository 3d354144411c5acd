"""The blend through a whole fit."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from exporting.test_export import encoded
from helpers import BLEND, CLASSIFIER, REGRESSOR, fitted_table, make_loans, rare_table, trainer
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

import lit_cs
from lit_cs.exporting.program import Program
from lit_cs.learners import Boosting, Learner
from lit_cs.nn import MLP
from lit_cs.tasks import Classifier, Regressor, TotalsRegressor
from lit_cs.weighting import InverseKDE

SMALL = [Boosting(trees=40, rate=0.2), "linear"]


class Remembers(Learner):
    """Gives a row the y of its nearest training row, and notes what it was given."""

    fits = 0

    def fit(self, train, held_out):
        Remembers.fits += 1
        Remembers.weight = train.weight
        return {"x": train.x, "y": train.as_columns()}

    def scores(self, fitted, x):
        return 4 * fitted["y"][torch.cdist(x, fitted["x"]).argmin(1)]


def test_no_learner_scores_a_row_that_it_has_seen_nor_a_copy_of_one():
    noise = rare_table(500)[0].assign(status=np.tile(["bad", "good", "good", "good"], 125))
    task, _ = fitted_table(pd.concat([noise] * 2), model={"blend": [Remembers(), *SMALL]}, epochs=1)
    for scores in task.cost_sensitive.blending.scores.values():
        assert roc_auc_score(task.evaluations["val"].rows.y, scores.diff()) == pytest.approx(0.5, abs=0.09)


def test_learners_get_the_weight_column_and_no_class_weights():
    table = rare_table(600)[0].assign(w=np.tile([1, 3], 300))
    fitted_table(table, model={"blend": [Remembers()]}, epochs=1, weight_column="w")
    assert (Remembers.weight / Remembers.weight.min()).round(decimals=3).unique().tolist() == [1, 3]


def test_a_second_checkpoint_on_the_same_rows_gets_its_own_learners_scores():
    task, data = fitted_table(rare_table(400)[0], model={"blend": ["linear"]}, epochs=1)
    task.trainer.save_checkpoint("first.ckpt")
    second = torch.load("first.ckpt", weights_only=True)
    for (fitted,) in second["lit_cs"]["model"]["blend"]["fitted"]["linear"]:
        fitted["bias"] += 1
    torch.save(second, "second.ckpt")
    log_odds = []
    for name in ("first.ckpt", "second.ckpt"):
        trainer().validate(task, data, ckpt_path=name, verbose=False)
        log_odds.append(task.cost_sensitive.blending.scores["linear"].diff())
    torch.testing.assert_close(log_odds[1], log_odds[0] + 1, atol=1e-4, rtol=0)


def test_the_network_trains_and_stops_as_it_does_alone(cli, loans):
    alone = cli.trained(*CLASSIFIER)
    blended = cli.trained(*CLASSIFIER, BLEND)
    torch.testing.assert_close(alone.state(), blended.state(), rtol=0, atol=0)
    assert blended.history["val/loss"].tolist() == pytest.approx(alone.history["val/loss"].tolist())
    assert blended.results["peer/network/auroc"] == pytest.approx(alone.results["test/auroc"])
    assert blended.results["test/loss"] != alone.results["test/loss"] and "blend/linear" not in alone.results
    for name in ("best", "last"):  # each holds shares and a calibration for its own weights
        cli("validate", f"--ckpt_path={getattr(blended, name)}")
        bias = next(line.split()[1] for line in cli.out.splitlines() if "val/bias" in line)
        assert abs(float(bias)) < 0.01


def test_an_own_learner_is_fitted_once_and_resumes_and_loads(cli, loans):
    recipe = [
        *CLASSIFIER,
        "--model.blend=[{class_path: test_blend.Remembers}]",
        "--data.features=[income]",
        "--model.optimizer.lr=0",
    ]
    whole = cli.fit(*recipe, "--trainer.max_epochs=3")
    Remembers.fits = 0
    run = cli.fit(*recipe, "--trainer.max_epochs=2")
    cli("fit", f"--ckpt_path={run.last}", "--trainer.max_epochs=3", "--allow_modules", "test_blend", "--report=false")
    assert Remembers.fits == 2 and run.results["blend/remembers"] == whole.results["blend/remembers"] > 0
    own, expected = (one.predict(loans, allow_modules=["test_blend"]) for one in (run, whole))
    pd.testing.assert_frame_equal(own, expected)
    with pytest.raises(lit_cs.UserError, match="this model blends 'remembers'"):
        lit_cs.load(run.best, blend=[])


def test_a_learner_with_no_share_is_scored_and_then_dropped(cli):
    table = rare_table(1500)[0]
    table.assign(status=(table["x0"] > 0.5) + 2 * (table["x1"] > 0), id=range(1500)).to_csv("loans.csv", index=False)
    run = cli.fit(*REGRESSOR, BLEND, "--data.target=status", "--data.weighting=Uniform")
    dropped = [name for name in ("boosting", "linear") if not run.results[f"blend/{name}"]]
    kept = torch.load(run.best, weights_only=True)["lit_cs"]["model"]["blend"]["fitted"]
    assert dropped == ["linear"] and list(kept) == ["boosting"] and "peer/logistic/mae" in run.results


def test_where_no_blend_can_be_fitted_the_network_trains_alone_and_says_so(cli, loans):
    run = cli.fit(*CLASSIFIER, BLEND, "--data.folds=0", "--data.val_fraction=0", "--trainer.max_epochs=1")
    assert "test/loss" in run.results and "trains alone" in cli.err


@pytest.mark.parametrize("kind", [Classifier, Regressor, TotalsRegressor])
def test_a_monotone_model_keeps_its_directions_against_the_data(kind):
    loans = make_loans(1200).drop(columns="id")
    loans["opened"] = pd.to_datetime(loans["opened"])
    risk = (
        np.sin(loans["income"] / 5)
        - loans["income"] / 20
        + 2 * (loans["opened"].dt.weekday > 4)
        + loans["age"].fillna(0) / 30
    )
    loans["status"] = np.where(risk > 1, "bad", "good") if kind is Classifier else risk.clip(0)
    task = kind(network=partial(MLP, hidden_sizes=[8]), blend=SMALL, monotone={"income": -1, "opened": 1, "amount": -1})
    weighting = InverseKDE(mostly_zero=True) if kind is Regressor else None
    fitted_table(loans, task, epochs=1, ranks=True, weighting=weighting)
    days = pd.date_range("2019-12-01", "2022-09-01", 200)
    for name, values, direction in (("income", np.linspace(-50, 150, 200), -1), ("opened", days, 1)):
        grid = loans.loc[np.arange(10).repeat(200)].assign(**{name: np.tile(values, 10)})
        found = task.cost_sensitive.predict(grid)["probability_bad" if kind is Classifier else "prediction"]
        steps = direction * np.diff(found.to_numpy().reshape(10, 200))
        assert steps.min() >= -1e-6 and (name == "opened" or steps.max() > 0.01)


def test_directions_cannot_be_added_to_a_trained_model(cli, loans):
    run = cli.trained(*CLASSIFIER, BLEND)
    for command in ("fit", "test"):
        assert "take a new run" in cli.refusal(command, f"--ckpt_path={run.last}", "--model.monotone={income: 1}")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model.monotone={region: 1}"], "'region' is a category"),
        (["--model.monotone={incom: 1}"], "'incom' is not a feature"),
        (["--model.monotone={income: 2}"], "1 to rise with it or -1 to fall"),
        (["--model.monotone={income: 1}", "--data.target=region"], "for two classes"),
        (["--model.monotone={income: 1}", "--data.folds=0", "--data.val_fraction=0"], "held-out rows"),
    ],
)
def test_a_direction_that_cannot_be_kept_is_refused(flags, message, cli, loans):
    assert message in cli.refusal("fit", *CLASSIFIER, *flags)


def test_a_date_gives_the_cycles_that_help_and_the_program_to_export_derives_them(cli):
    rng = np.random.default_rng(0)
    at = pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(0, 1000, 3000), "D")
    table = pd.DataFrame({"id": range(3000), "at": at, "noise": rng.normal(size=3000)})
    table["status"] = np.where(rng.random(3000) < np.where(at.weekday == 6, 0.6, 0.03), "bad", "good")
    table.to_csv("loans.csv", index=False)
    run = cli.fit(*CLASSIFIER, BLEND)
    assert "'at' also gives its weekday" in cli.out and "season" not in cli.out and "hour" not in cli.out
    assert min(run.results[f"{model}/auroc"] for model in ("test", "peer/network", "peer/boosting")) > 0.8
    loaded = lit_cs.load(run.best)
    x = encoded(table, loaded.model.description.encoding["columns"])
    probabilities, _ = Program(loaded.task).eval()(torch.from_numpy(x))  # test_export_columns.py traces cycles
    np.testing.assert_allclose(probabilities[:, 0].detach(), loaded.predict(table)["probability_bad"], atol=1e-4)


def test_contributions_sum_to_the_log_odds_and_follow_an_additive_truth():
    table = rare_table(6000)[0].drop(columns="status").iloc[:, :4]
    truth = pd.DataFrame({"x0": 1.5 * table["x0"], "x1": 2.0 * (table["x1"] > 0.5), "x2": table["x2"].abs()})
    table["status"] = np.where(np.random.default_rng(0).random(6000) < expit(truth.sum(axis=1) - 3), "bad", "good")
    task, _ = fitted_table(table, model={"blend": SMALL})
    found = task.cost_sensitive.predict(table[:500], contributions=True, reasons=1)
    parts = found.filter(like="contribution_").rename(columns=lambda name: name.removeprefix("contribution_"))
    np.testing.assert_allclose(parts.sum(axis=1), logit(found["probability_bad"]), atol=1e-4)
    assert parts["base"].std() < 1e-5 and parts["x3"].std() < 0.15
    assert ((parts[list(truth)] - truth[:500]).std() < 0.35).all()
    towards_answer = parts.drop(columns="base").mul(np.where(found["prediction"] == "bad", 1, -1), axis=0)
    assert (found["reason_1"].str[:2] == towards_answer.idxmax(axis=1)).all()


@pytest.mark.parametrize("target", ["amount", "region"])
def test_contributions_sum_to_the_number_or_to_the_answer_s_log_odds(target, cli, loans):
    run = cli.trained(*REGRESSOR, BLEND) if target == "amount" else cli.fit(*CLASSIFIER, BLEND, "--data.target=region")
    found = cli.predict(run, "loans.csv", "--contributions=true")
    expected = found["prediction"]
    if target == "region":
        expected = logit([row[f"probability_{row['prediction']}"] for _, row in found.iterrows()])
    np.testing.assert_allclose(found.filter(like="contribution_").sum(axis=1), expected, rtol=1e-4, atol=1e-4)
