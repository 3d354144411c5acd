import numpy as np
import pandas as pd
import pytest
import torch
from helpers import rare_rows
from scipy.special import logit

import lit_cs
from lit_cs import DataWarning, UserError

_, Y, TRUTH = (values.numpy() for values in rare_rows(20_000))
SCORES = 3 * logit(TRUTH) + 7  # overconfident, and as if trained on balanced classes


@pytest.mark.parametrize(
    "form", [lambda s: s, lambda s: torch.tensor(s)[:, None], lambda s: np.stack([-s / 2, s / 2], 1)]
)
def test_probabilities_are_true_and_decisions_balanced(form):
    table = lit_cs.from_scores(form(SCORES), Y).predict(form(SCORES))
    assert np.abs(table["probability_1"] - TRUTH).mean() < 0.004
    assert (table["prediction"] == "1").equals(table["probability_1"] > Y.mean())


def test_weights_undo_a_sample_of_the_common_class():
    kept = (Y == 1) | (np.arange(len(Y)) % 10 == 0)
    for options in ({"weight": np.where(Y, 1, 10)[kept]}, {"class_priors": {1: Y.mean()}}):
        found = lit_cs.from_scores(SCORES[kept], Y[kept], **options).predict(SCORES)["probability_1"]
        assert found.mean() == pytest.approx(Y.mean(), rel=0.06)


def test_named_classes_costs_by_column_and_a_required_recall():
    names, scores = np.array(["good", "bad"])[Y], pd.Series(SCORES, index=np.arange(len(Y)) + 5)
    model = lit_cs.from_scores(
        scores, names, class_names=["good", "bad"], costs={"bad": {"good": "amount"}}, other_costs=1
    )
    table = model.predict(scores, amounts={"amount": (amount := np.linspace(1, 50, len(Y)))})
    assert (table["prediction"] == "bad").equals(amount * table["probability_bad"] > table["probability_good"])
    assert table.index.equals(scores.index)
    with pytest.raises(UserError, match="amounts="):
        model.predict(scores)
    answers = lit_cs.from_scores(SCORES[::2], Y[::2], required_recall={1: 0.8}).predict(SCORES[1::2])["prediction"]
    assert 0.78 < (answers[Y[1::2] == 1] == "1").mean() < 0.88


def test_many_classes():
    true = (2 * torch.randn(6000, 4) - torch.arange(4)).log_softmax(1)
    y = np.array(list("abcd"))[torch.multinomial(true.exp(), 1)[:, 0]]
    table = lit_cs.from_scores(0.5 * true + torch.arange(4), y).predict(0.5 * true + torch.arange(4))
    assert list(table)[1:] == [f"probability_{name}" for name in "abcd"]
    assert np.abs(table.iloc[:, 1:].to_numpy() - true.exp().numpy()).mean() < 0.01


def test_what_would_mislead_is_named():
    with pytest.raises(UserError, match="are probabilities"):
        lit_cs.from_scores(np.stack([1 - TRUTH, TRUTH], 1), Y)
    with pytest.warns(DataWarning, match="If they are probabilities"):
        lit_cs.from_scores(TRUTH, Y)
    with pytest.warns(DataWarning, match="no better than chance.*class_names"):
        lit_cs.from_scores(SCORES, np.array(["good", "bad"])[Y])
    for y, message in ((Y[1:], "19,999 labels"), (0 * Y, "two classes"), (np.arange(len(Y)) % 3, "for 2 classes")):
        with pytest.raises(UserError, match=message):
            lit_cs.from_scores(SCORES, y)


@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_scores_may_have_any_scale(scale):
    table = lit_cs.from_scores(scale * (SCORES + 500), Y).predict(scale * (SCORES + 500))
    assert np.abs(table["probability_1"] - TRUTH).mean() < 0.004
