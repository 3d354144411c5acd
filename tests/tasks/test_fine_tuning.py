"""init_from and train_only."""

import warnings
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import Given, probabilities_of, rare_rows, trainer
from torch.testing import assert_close
from torch.utils.data import TensorDataset

import lit_cs
from lit_cs import UserError
from lit_cs.data import DatasetModule, Splits
from lit_cs.nn import MLP
from lit_cs.tasks import Classifier
from lit_cs.weighting import Uniform

X, Y, TRUTH = rare_rows(3000)
SMALL = partial(MLP, hidden_sizes=[8])
STILL = partial(torch.optim.SGD, lr=0.0)
FAST = partial(torch.optim.Adam, lr=0.03)


def fit(task, data, path="first.ckpt", epochs=1, resume=None):
    (run := trainer(max_epochs=epochs)).fit(task, data, ckpt_path=resume)
    run.save_checkpoint(path)
    return task.eval()


def changed(before, after):
    return {key for key, value in after.state_dict().items() if not value.equal(before.state_dict()[key])}


@contextmanager
def no_doubt_of_the_scores():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*too good")
        yield


def dataset(rows=slice(600), y=Y, **options):
    return DatasetModule(train=TensorDataset(X[rows], y[rows]), **options)


def test_a_second_stage_retrains_each_member_s_head_alone_and_gives_true_probabilities():
    first = fit(Classifier(network=SMALL, optimizer=FAST), Given(X, Y, folds=3, weighting=Uniform()), epochs=3)
    data = Given(X, Y, folds=3, seed=5)
    with no_doubt_of_the_scores():
        second = fit(Classifier(init_from="first.ckpt", train_only="last", optimizer=FAST), data, "second.ckpt", 3)
    assert changed(first, second) == {f"model.network.{k}.5.{name}" for k in range(3) for name in ("weight", "bias")}
    assert data.cross_fit.fold.equal(Given(X, Y, folds=3).cross_fit.fold) and not data.cross_fit.fold.equal(
        Given(X, Y, folds=3, seed=5).cross_fit.fold
    )
    assert (probabilities_of(second, X)[:, 1] - TRUTH).abs().mean() < 0.025


def test_the_new_run_loads_and_resumes_without_the_earlier_file():
    fit(Classifier(network=SMALL), dataset(val_fraction=0.2))
    make = partial(Classifier, init_from="first.ckpt", train_only=["2", "5"], averaging=0.9)
    new_rows = partial(dataset, slice(600, 1200), val_fraction=0.2, seed=3)
    with no_doubt_of_the_scores():
        unbroken = fit(make(), new_rows(), "unbroken.ckpt", 2)
    fit(make(), new_rows(), "second.ckpt")
    Path("first.ckpt").unlink()
    assert_close(
        fit(make(), new_rows(), "second.ckpt", 2, "second.ckpt").state_dict(), unbroken.state_dict(), rtol=0, atol=0
    )
    loaded = lit_cs.load("second.ckpt")
    assert_close([loaded.model(X), loaded.task(X)], [unbroken(X)] * 2)
    with pytest.raises(UserError, match="no checkpoint file"):
        fit(make(), new_rows())


def learned_by(data):
    """For each row of X, by its first value: which of three members have learned from it."""
    train = data.splits.train
    fold = data.cross_fit.fold if data.cross_fit else torch.full((len(train),), -1)
    values = train.x[torch.arange(len(train))][:, 0].tolist()
    return {value: {0, 1, 2} - {own} for value, own in zip(values, fold.tolist(), strict=True)}


def assert_none_is_scored_by_who_learned_it(later, *earlier):
    known = [learned_by(data) for data in earlier]
    scorers = {value: {0, 1, 2} - members for value, members in learned_by(later).items()}
    if val := later.splits.val:
        scorers |= {value: {0, 1, 2} for value in val.x[torch.arange(len(val))][:, 0].tolist()}
    assert sum(map(bool, scorers.values())) >= 10
    assert not any(members & one.get(value, set()) for value, members in scorers.items() for one in known)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"folds": 3}, {"folds": 3, "rows": slice(700)}),
        ({"folds": 3}, {"folds": 3, "rows": slice(300, 900), "groups": np.arange(600) // 2}),
        ({"folds": 2}, {"folds": 3, "rows": slice(700)}),
        ({"val_fraction": 0.2}, {"folds": 3}),
        ({"val_fraction": 0.2}, {"val_fraction": 0.2, "rows": slice(100, 700)}),
        ({"folds": 3}, {"val_fraction": 0.2, "rows": slice(700)}),
    ],
    ids=["more rows", "groups", "other folds", "folds for val", "moved rows", "val for folds"],
)
def test_no_network_scores_a_row_that_it_has_learned_from(before, after):
    fit(Classifier(network=SMALL), first := dataset(**before))
    with no_doubt_of_the_scores():
        task = fit(Classifier(init_from="first.ckpt"), second := dataset(**after), "second.ckpt")
    assert_none_is_scored_by_who_learned_it(second, first)
    Path("first.ckpt").unlink()
    resumed = fit(Classifier(init_from="first.ckpt"), dataset(**after), "third.ckpt", 2, resume="second.ckpt")
    assert resumed.data.description.fingerprint == task.description.fingerprint


@pytest.mark.parametrize(
    "after", [{"folds": 2}, {"val_fraction": 0.2}, {"val": TensorDataset(X[:99], Y[:99])}], ids=len
)
def test_where_all_that_could_be_held_out_was_learned_from_it_stops(after):
    fit(Classifier(network=SMALL), dataset(folds=3))
    with pytest.raises(UserError, match=r"that model (has )?learned from.*rows_are_new"):
        fit(Classifier(init_from="first.ckpt"), dataset(**after), "second.ckpt")


def test_a_model_of_too_many_rows_to_list_starts_on_the_same_rows_or_on_those_declared_new(monkeypatch):
    monkeypatch.setattr("lit_cs.data.seen._MOST_ROWS_TO_READ", 550)
    fit(Classifier(network=SMALL), dataset(folds=3))
    fit(Classifier(init_from="first.ckpt"), dataset(folds=3), "second.ckpt")
    with pytest.raises(UserError, match="does not list all the rows"):
        fit(Classifier(init_from="first.ckpt"), dataset(slice(600, 900), folds=3), "second.ckpt")
    fit(Classifier(init_from="first.ckpt", rows_are_new=True), dataset(slice(600, 900), folds=3), "second.ckpt")


def test_a_third_run_knows_the_first_one_s_rows_and_equal_discrete_rows_prove_nothing():
    fit(Classifier(network=SMALL), first := dataset(val_fraction=0.2))
    fit(Classifier(init_from="first.ckpt"), second := dataset(slice(600, 1200), val_fraction=0.2), "second.ckpt")
    fit(Classifier(init_from="second.ckpt"), third := dataset(slice(1300), folds=3), "third.ckpt")
    assert_none_is_scored_by_who_learned_it(third, first, second)
    fit(Classifier(network=SMALL), Given(X[:600].round(), Y[:600], folds=2))
    later = Given(X[600:1200].round(), Y[600:1200], folds=2)
    later.load_splits = lambda: Splits(train=later.rows, class_names=["0", "1"])
    fit(Classifier(init_from="first.ckpt"), later, "second.ckpt")
    assert (later.cross_fit.fold >= 0).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"network": partial(MLP, hidden_sizes=[9])}, "not the checkpoint's"),
        ({"train_only": ["head"]}, "no module 'head'.*'1', '2', '5'"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, message):
    fit(Classifier(network=SMALL), dataset())
    with pytest.raises(UserError, match=message):
        fit(Classifier(init_from="first.ckpt", **options), dataset())
