"""What a weight and a copy mean, and that probabilities are right on average, through the whole fit."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import doubts, fitted_table, rare_table
from sklearn.utils.class_weight import compute_sample_weight

from lit_cs.data import TableDataModule
from lit_cs.inference.predictor import Predictor
from lit_cs.weighting import EffectiveNumber, InverseClassFrequency, InverseKDE

pytestmark = pytest.mark.filterwarnings("ignore::lit_cs.DataWarning")
NEW, TRUTH = rare_table(10_000, 99)
SEEDS = range(3)


def outcome(table, seed, **options):
    """On new rows: the recall, the share of good rows that are flagged, and the mean probability."""
    torch.manual_seed(seed)
    task, _ = fitted_table(table, seed=seed, **options)
    found = task.cost_sensitive.predict(NEW)
    flagged = found["prediction"] == "bad"
    return np.average(flagged, weights=TRUTH), np.average(flagged, weights=1 - TRUTH), found["probability_bad"].mean()


def assert_twins(one, other):
    """Their means differ by no more than the seeds of the second do, or than a few rows' worth."""
    one, other = (np.array([twin(rare_table(2000, seed)[0], seed) for seed in SEEDS]) for twin in (one, other))
    assert (np.abs(one.mean(0) - other.mean(0)) <= np.maximum(np.ptp(other, axis=0), [0.02, 0.02, 0.003])).all(), (
        one,
        other,
    )


def test_copies_are_as_groups():
    promise = {"required_recall": {"bad": 0.9}}
    assert_twins(
        lambda table, seed: outcome(pd.concat([table] * 3), seed, model=promise),
        lambda table, seed: outcome(pd.concat([table] * 3).reset_index(), seed, model=promise, group_column="index"),
    )


def test_weights_are_as_repeats():
    def times(table):
        return np.where(table["x2"] > 0, 3, 1) * np.where(table["status"] == "bad", 2, 1)

    assert_twins(
        lambda table, seed: outcome(table.assign(w=times(table)), seed, weight_column="w"),
        lambda table, seed: outcome(table.loc[table.index.repeat(times(table))], seed),
    )


def test_a_weighted_sample_is_as_the_whole_table():
    def sampled(table, seed):
        kept = table[(table["status"] == "bad") | (table.index % 5 == 0)]
        return outcome(kept.assign(w=np.where(kept["status"] == "bad", 1, 5)), seed, weight_column="w")

    assert_twins(sampled, outcome)


def test_weights_that_balance_the_classes_leave_the_decisions_balanced():
    table = rare_table(3000)[0]
    recall, false_alarms, _ = outcome(
        table.assign(w=compute_sample_weight("balanced", table["status"])), 0, weight_column="w"
    )
    flagged = TRUTH - TRUTH.mean() > 0
    best = np.average(flagged, weights=TRUTH), np.average(flagged, weights=1 - TRUTH)
    assert (recall, false_alarms) == pytest.approx(best, abs=0.05)


def test_a_row_of_weight_0_is_left_out():
    table = rare_table(600)[0]
    more = pd.concat([rare_table(600, 1)[0].assign(status="bad", w=0), table.assign(w=1)])
    assert outcome(more, 0, weight_column="w", epochs=1) == outcome(table, 0, epochs=1)


@pytest.mark.parametrize("weighting", [InverseClassFrequency, EffectiveNumber, InverseKDE])
def test_a_weighting_and_the_drift_profile_count_a_weight_as_repeats(weighting):
    table = rare_table(400)[0].assign(w=np.arange(400) % 4, time=0)
    options = {"target": "x0", "numeric_target": True} if weighting is InverseKDE else {"target": "status"}
    options |= {"val_fraction": 0, "test_fraction": 0, "time_column": "time"}
    weighted = TableDataModule(
        path=table.assign(w=table["w"] * 0.1), weight_column="w", weighting=weighting(), **options
    )
    repeated = TableDataModule(
        path=table.loc[table.index.repeat(table["w"])], exclude="w", weighting=weighting(), **options
    )
    summed = pd.Series(repeated.train_weight).groupby(table.index.repeat(table["w"])).sum()
    np.testing.assert_allclose(weighted.train_weight, summed / summed.mean(), rtol=1e-4)
    one, other = (np.array(data.description.profile["columns"]["x1"]["counts"]) for data in (weighted, repeated))
    np.testing.assert_allclose(one / one.sum(), other / other.sum(), atol=0.01)


def test_drift_is_judged_by_the_weighted_rows():
    table = rare_table(6000)[0]
    sample = table[(table["x3"] > 0) | (table.index % 10 == 0)]
    sample = sample.assign(w=np.where(sample["x3"] > 0, 1, 10))
    model = Predictor(fitted_table(sample, weight_column="w", epochs=1)[0].model)
    with doubts() as said:
        model.predict(NEW)
        model.predict(sample)
    assert not said
    with pytest.warns(match="'x3' are spread very differently"):
        model.predict(sample.drop(columns="w"))


def test_the_members_mean_gives_the_training_rate():
    """Members that are overfitted disagree, and the mean of their logits would give too little."""
    ratios = []
    for seed in SEEDS:
        table = rare_table(800, seed)[0]
        ratios.append(outcome(table, seed, epochs=10)[2] / (table["status"] == "bad").mean())
    assert np.mean(ratios) == pytest.approx(1, abs=0.06)


def test_a_class_of_stray_rows_is_seldom_answered_and_a_distinct_one_is():
    table = rare_table(1500, seed=1)[0]
    table.loc[10:69, "status"] = "stray"
    table.loc[2:6, ["status", "x5"]] = "distinct", 5
    with pytest.warns(match="no sign that class 'stray' can be found"):
        task, _ = fitted_table(table, epochs=8)
    answers = task.cost_sensitive.predict(NEW)["prediction"]
    assert (answers == "stray").mean() < 0.03 and np.average(answers == "bad", weights=TRUTH) > 0.6
    assert (task.cost_sensitive.predict(NEW.assign(x5=5))["prediction"] == "distinct").mean() > 0.7
