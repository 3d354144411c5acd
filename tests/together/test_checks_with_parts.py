"""The model's checks of itself speak when a number misleads, and only then."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import doubts, fitted_table, rare_table, trainer
from torch.utils.data import DataLoader, TensorDataset

from lit_cs.data import TableDataModule
from lit_cs.nn import MLP
from lit_cs.tasks import Classifier, MultiLabelClassifier, Regressor
from lit_cs.weighting import InverseKDE

TABLE = rare_table(3000)[0]
NEW = rare_table(4000, 1)[0]
QUICK = {"network": partial(MLP, hidden_sizes=[16]), "optimizer": partial(torch.optim.Adam, lr=0.02)}


@pytest.fixture(scope="module")
def task():
    torch.manual_seed(0)
    with doubts() as said:
        task, _ = fitted_table(TABLE)
    assert not said
    return task


def said_of(task, rows, **options):
    data = TableDataModule(path="unused.csv", test_path=rows, **{"target": "status"} | options)
    with doubts() as said:
        trainer().test(task, data, verbose=False)
    return said


def test_honest_rows_get_no_warning_and_bias_is_the_mean_probability_less_the_rate(task):
    for seed, rows in enumerate((60, 300, 300, 20_000), 1):
        new = rare_table(rows, seed)[0]
        assert not [message for message in said_of(task, new) if "no test row" not in message]
    expected = task.cost_sensitive.predict(new)["probability_bad"].mean() - (new["status"] == "bad").mean()
    assert task.evaluations["test"].figures["bias"] == pytest.approx(expected, abs=1e-6)


def test_another_rate_is_named_unless_a_weight_or_the_priors_account_for_it(task):
    sample = NEW[(NEW["status"] == "bad") | (NEW.index % 4 == 0)]
    (message,) = said_of(task, sample)
    ratio = task.cost_sensitive.predict(sample)["probability_bad"].mean() / (sample["status"] == "bad").mean()
    assert f"'bad' are {ratio:.2g} times" in message and "--model.class_priors" in message
    assert not said_of(task, sample.assign(w=np.where(sample["status"] == "bad", 1, 4)), weight_column="w")
    (run := trainer()).strategy.connect(task)
    run.save_checkpoint("model.ckpt")
    assert not said_of(Classifier.load_from_checkpoint("model.ckpt", class_priors={"bad": 0.01}, **QUICK), sample)


def test_rows_that_the_model_trained_on_are_counted(task):
    (message,) = said_of(task, pd.concat([NEW[:1000], TABLE[:200]]))
    assert message.startswith("200 of the 1,200 test rows are rows that the model trained on")
    rows = TensorDataset(torch.tensor(TABLE.iloc[:500, :6].to_numpy()), torch.tensor(TABLE["status"][:500] == "good"))
    with pytest.warns(match="500 of the 500 test rows"):
        trainer().test(task, DataLoader(rows, 128), verbose=False)


def test_rows_that_equal_training_rows_by_chance_are_not():
    def coarse(table):
        return table.assign(**{name: table[name].round() for name in table.columns[:6]})

    task, _ = fitted_table(coarse(TABLE), epochs=3)
    assert len(coarse(NEW).merge(coarse(TABLE).drop_duplicates())) > 1000 and not said_of(task, coarse(NEW))
    assert "trained on" in said_of(task, coarse(TABLE))[0]


def test_a_leak_shows_as_validation_scores_that_the_test_does_not_reach():
    noise = np.random.default_rng(0).normal(size=7000)
    task, _ = fitted_table(TABLE.assign(letters=noise[:3000] + 5 * (TABLE["status"] == "bad")))
    assert any(
        "far better than test scores: AUROC is" in one for one in said_of(task, NEW.assign(letters=noise[3000:]))
    )


@pytest.mark.parametrize(
    ("options", "figure"),
    [({}, "balanced accuracy"), ({"costs": {"bad": {"good": 10}}}, "cost"), ({"required_recall": {"bad": 0.7}}, None)],
)
def test_decisions_that_are_worse_than_one_answer_are_named_unless_a_recall_was_required(options, figure):
    task, _ = fitted_table(TABLE, model=options, epochs=3)
    worse = [one for one in said_of(task, NEW.assign(x0=-NEW["x0"], x1=-NEW["x1"])) if "single answer" in one]
    assert [f"% in {figure}." in message for message in worse] == ([True] if figure else [])


def test_labels_are_checked_too():
    def labelled(table):
        return table.drop(columns="status").assign(bad=table["status"] == "bad", high=table["x2"] > 1)

    task, _ = fitted_table(labelled(TABLE), MultiLabelClassifier(**QUICK), target=["bad", "high"])
    assert not said_of(task, labelled(NEW), target=["bad", "high"])
    said = " ".join(said_of(task, labelled(NEW).assign(high=NEW["x2"] < -0.3), target=["bad", "high"]))
    assert "probabilities of 'high' are" in said and "far better than test" in said


def test_a_total_that_weights_have_inflated_is_named_after_the_fit():
    claims = TABLE.assign(status=(TABLE["status"] == "bad") * np.random.default_rng(0).lognormal(7, 1, 3000))
    with pytest.warns(match=r"total of 'status' is \d+(\.\d)? times the real one.*table_totals.yaml"):
        fitted_table(claims, Regressor(**QUICK), temper=1, epochs=2, weighting=InverseKDE(mostly_zero=True))
