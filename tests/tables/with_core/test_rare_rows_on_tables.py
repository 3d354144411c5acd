"""The sampler, ranks, averaging and the recall's confidence, and what they achieve together."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import CLASSIFIER
from scipy.special import expit

from lit_cs.nn import TableEnsemble


def test_features_that_never_vary_get_a_warning_and_the_prior(cli, loans):
    loans.assign(income=3).to_csv("loans.csv", index=False)
    run = cli.fit(*CLASSIFIER, "--data.features=[income]")
    assert "no feature varies" in cli.err
    assert run.predict()["probability_bad"].iloc[0] == pytest.approx((loans["status"] == "bad").mean(), abs=0.02)


def test_a_wide_table_starts_with_its_useless_inputs_turned_down():
    x, network = torch.randn(300, 100), TableEnsemble([100], 2, members=1)
    network.start_from(x, torch.eye(2)[(x[:, 0] - x[:, 1] > 1.5).long()], torch.ones(300))
    scale = (10 * network.log_scale.flatten()).exp()
    assert scale[:2].min() > 5 * scale[2:].quantile(0.9)


def test_the_table_recipe_decides_nearly_as_the_truth_does_with_heavy_tails_and_a_wild_cell(cli):
    rng = np.random.default_rng(0)
    z = rng.normal(size=(30_000, 8))
    truth = expit(z[:, :5] @ [1.2, -1, 0.8, 0.6, -0.5] - 7)
    table = pd.DataFrame(np.exp(2 * z)).add_prefix("x").assign(y=rng.random(30_000) < truth)
    table.loc[table["y"].idxmax(), "x0"] = 1e9
    table[:20_000].to_csv("rare.csv", index=False)
    run = cli.fit("--config=configs/table.yaml", "--data.path=rare.csv", "--data.target=y")
    found, truth = run.predict(table[20_000:])["probability_True"], truth[20_000:]
    own, best = (np.where(p > truth.mean(), 1 - truth, truth / truth.mean()).mean() for p in (found, truth))
    assert own < 1.2 * best and 0.7 < found.mean() / truth.mean() < 1.4
