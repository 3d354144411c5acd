"""The mean of a target that is mostly 0, against its known truth."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import TOTALS, fitted_table
from scipy.special import expit
from sklearn.metrics import log_loss, mean_gamma_deviance, mean_tweedie_deviance

import lit_cs
from lit_cs.estimators import NetRegressor, NetTotalsRegressor
from lit_cs.losses import FrequencyAndSeverity
from lit_cs.tasks import TotalsRegressor


def policies(rows, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 3)), columns=list("abc"))
    chance = expit(-2 + 0.7 * table["a"] + 0.4 * table["b"])
    log_size = 7 + 0.3 * table["c"]
    return table, (rng.random(rows) < chance) * rng.lognormal(log_size, 1), chance * np.exp(log_size + 0.5)


@pytest.mark.parametrize("blend", [[], ["linear"]], ids=str)
def test_predictions_follow_the_true_mean_and_add_up_to_the_total(blend):
    x, y, _ = policies(6000, 0)
    new, _, truth = policies(20_000, 1)
    predicted = NetTotalsRegressor(options={"model.blend": blend, "trainer.max_epochs": 7}).fit(x, y).predict(new)
    assert predicted.mean() == pytest.approx(y.mean(), rel=0.04) and np.corrcoef(predicted, truth)[0, 1] > 0.9


def test_the_weight_column_is_the_exposure():
    x, y, _ = policies(3000, 0)
    years = np.where(y > 0, 0.5, 2.0)
    task, _ = fitted_table(
        x.assign(status=y, years=years), TotalsRegressor(blend=["linear"]), epochs=1, weight_column="years"
    )
    predicted = task.cost_sensitive.predict(x)["prediction"]
    assert np.average(predicted, weights=years) == pytest.approx(np.average(y, weights=years), rel=0.05)


def test_the_loss_is_the_log_loss_and_half_the_gamma_deviance():
    y = torch.tensor([[0.0], [0.5], [3.0], [0.0]]).double()
    scores = torch.randn(4, 2).double()
    size = mean_gamma_deviance(y[1:3, 0], scores[1:3, 1].exp()) / 4
    assert FrequencyAndSeverity()(scores, y).mean().item() == pytest.approx(
        log_loss(y > 0, scores[:, 0].sigmoid()) + size
    )


def test_several_totals_give_scikit_learn_s_deviance(cli, loans):
    loans.assign(loss=loans["amount"] * (loans["status"] == "bad")).to_csv("loans.csv", index=False)
    run = cli.fit(*TOTALS, "--data.target=[amount, loss]", "--data.exclude=status", "--model.blend=[linear]")
    rows = pd.read_csv(run.folder / "held_out.csv").query("split == 'test'")
    each = [
        mean_tweedie_deviance(rows[f"truth_{name}"], rows[f"prediction_{name}"], power=1.5)
        for name in ("amount", "loss")
    ]
    assert run.results["test/tweedie_deviance"] == pytest.approx(np.mean(each), rel=1e-4)
    assert run.results["test/tweedie_deviance"] < run.results["baseline/tweedie_deviance"] / 1.5


@pytest.mark.parametrize(("factor", "message"), [(-1, "has values under 0"), (0, "is 0 in every training row")])
def test_a_target_that_is_no_total_is_refused(factor, message):
    x, y, _ = policies(200, 0)
    with pytest.raises(lit_cs.UserError, match=message):
        NetTotalsRegressor().fit(x, y * factor)


def test_a_target_far_from_zero_is_learned_as_well_as_one_near_it():
    x = policies(400, 0)[0]
    options = {"trainer.max_epochs": 4, "model.blend": ["linear"]}
    near, far = (NetRegressor(options=options).fit(x, y).score(x, y) for y in (30 * x["a"], 1.7e9 + 30 * x["a"]))
    assert far == pytest.approx(near, abs=1e-3) and near > 0.95
