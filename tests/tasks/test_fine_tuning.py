"""init_from and train_only."""

import warnings
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import CLASSIFIER, ROOT, Given, make_loans, probabilities_of, rare_rows, trainer
from torch.testing import assert_close
from torch.utils.data import TensorDataset

import lit_cs
from lit_cs import DataWarning, UserError
from lit_cs.data import DatasetModule, Splits, TableDataModule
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


def test_the_old_file_with_new_rows_keeps_each_old_row_s_part_and_fold():
    def places(data):
        train = pd.Series(data.cross_fit.fold.numpy(), data.splits.train.keys["id"])
        return pd.concat([train, pd.Series(-1, data.splits.test.keys["id"])])

    table = make_loans(900).assign(
        shop=lambda rows: "s" + (rows.index % 70 * 2 + (rows["status"] == "bad") * (rows.index % 2)).astype(str)
    )
    options = {"target": "status", "id_column": "id", "folds": 3, "categorical": "shop"}
    fit(Classifier(network=SMALL), first := TableDataModule(path=table[:700], **options))
    second = TableDataModule(path=table.sample(frac=1, random_state=0), **options)
    fit(Classifier(init_from="first.ckpt"), second, "second.ckpt")
    before, after = places(first), places(second)
    assert after[before.index].equals(before)
    assert after.drop(before.index).value_counts()[[-1, 0, 1, 2]].tolist() == pytest.approx([40, 53, 53, 53], abs=18)


def test_directions_are_inherited_unless_they_are_dropped():
    def data():
        return TableDataModule(path=make_loans(), target="status", id_column="id", folds=2)

    fit(Classifier(network=SMALL, blend=["linear"], monotone={"income": -1}), data())
    fit(Classifier(init_from="first.ckpt"), data(), "second.ckpt")
    blend = lit_cs.load("second.ckpt").model.blend
    assert blend.monotone == {"income": -1} and blend.shares["network"] == [0, 0]
    assert fit(Classifier(init_from="first.ckpt"), data(), "third.ckpt", 2, "second.ckpt").model.blend.monotone
    assert fit(Classifier(init_from="first.ckpt", monotone={}), data(), "third.ckpt").model.blend is None


def test_a_table_keeps_its_encoding_and_learns_its_level_effects_anew():
    def shops(seed, risky):
        rng = np.random.default_rng(seed)
        shop = rng.permutation(3000) % 120
        table = pd.DataFrame({"shop": [f"s{one}" for one in shop], "size": rng.normal(size=3000) + seed})
        return table.assign(
            y=rng.random(3000) < np.where(shop % 2 == risky, 0.6, 0.05), kind=rng.choice(["a", "b"], 3000)
        )

    first = fit(Classifier(network=SMALL), TableDataModule(path=shops(0, 0), target="y"))
    later = shops(1, 1).assign(extra=1.5).replace({"kind": {"b": "c"}}).iloc[:, ::-1]
    with pytest.warns(DataWarning, match="'kind' has 'c'"), no_doubt_of_the_scores():
        second = fit(Classifier(init_from="first.ckpt"), TableDataModule(path=later, target="y"), "second.ckpt")
    (old_shop, *old), (new_shop, *new) = (task.description.encoding["columns"] for task in (first, second))
    assert old == new and old_shop["categories"] == new_shop["categories"]
    assert (
        np.corrcoef([[shop["effects"][f"s{one}"][0] for one in range(120)] for shop in (old_shop, new_shop)])[0, 1]
        < -0.7
    )
    three = later.assign(y=later["y"].astype(int) + (later["size"] > 2))
    assert (
        len(fit(Classifier(init_from="first.ckpt"), TableDataModule(path=three, target="y"), "third.ckpt").model.names)
        == 3
    )
    with pytest.raises(UserError, match="'size'"):
        fit(Classifier(init_from="first.ckpt"), TableDataModule(path=later.drop(columns="size"), target="y"))


def test_the_cli_starts_a_new_run_that_stands_alone(cli, loans):
    first = cli.fit(*CLASSIFIER, "--data.weighting=Uniform")
    stage = [*CLASSIFIER, f"--model.init_from={first.best}", "--model.train_only=last"]
    second = cli.fit(*stage, "--seed_everything=7")
    assert "too good" not in cli.err and second.history["epoch"].tolist() == [0, 1]
    before, after = (pd.read_csv(run.folder / "held_out.csv")[["split", "id"]] for run in (first, second))
    moved = {key for key, value in second.state("best").items() if not value.equal(first.state("best")[key])}
    assert before.equals(after) and moved == {"model.network.weights.2", "model.network.bias"}
    first.best.unlink()
    cli("fit", f"--ckpt_path={second.last}", "--trainer.max_epochs=4")
    cli("test", f"--ckpt_path={second.best}")
    assert len(second.history) == 4 and len(cli.predict(second)) == 300


def test_a_released_checkpoint_can_be_started_from():
    released = ROOT / "tests/released"
    data = TableDataModule(path=make_loans(seed=5), target="status", id_column="id", folds=5)
    options = {"init_from": released / "format-2/classifier/checkpoints/best.ckpt", "train_only": "last"}
    with pytest.raises(UserError, match="too old or too large"):
        fit(Classifier(**options), data)
    task = fit(Classifier(**options, rows_are_new=True), data)
    earlier = lit_cs.load(released / "format-2/classifier/checkpoints/best.ckpt").model
    assert {key for key in changed(earlier, task.model) if "num_batches" not in key} == {
        "network.weights.1",
        "network.bias",
    }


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
