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
from lit_cs.data import DatasetModule, TableDataModule
from lit_cs.nn import MLP
from lit_cs.tasks import Classifier, Regressor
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


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"folds": 3}, {"folds": 2}),
        ({"val_fraction": 0.2}, {"folds": 3}),
        ({"folds": 3}, {"val_fraction": 0.2}),
        ({"folds": 3}, {"folds": 3, "rows": slice(700)}),
    ],
    ids=str,
)
def test_held_out_rows_that_were_seen_before_get_a_warning(before, after):
    fit(Classifier(network=SMALL), dataset(**before))
    with pytest.warns(DataWarning, match=r"learned from about \d\d\d of the rows.*too good"):
        fit(Classifier(init_from="first.ckpt"), dataset(**after), "second.ckpt")


def test_a_third_run_knows_the_first_one_s_rows_and_equal_discrete_rows_prove_nothing():
    fit(Classifier(network=SMALL), dataset(val_fraction=0.2))
    fit(Classifier(init_from="first.ckpt"), dataset(slice(600, 1200), val_fraction=0.2), "second.ckpt")
    with pytest.warns(DataWarning, match="too good"):
        fit(Classifier(init_from="second.ckpt"), dataset(folds=2), "third.ckpt")
    fit(Classifier(network=SMALL), Given(X[:600].round(), Y[:600], folds=2))
    with no_doubt_of_the_scores():
        fit(Classifier(init_from="first.ckpt"), Given(X[600:1200].round(), Y[600:1200], folds=2), "second.ckpt")


@pytest.mark.parametrize("names", [["a", "b"], ["a", "b", "c"]])
def test_new_classes_get_a_new_head_on_the_old_body_and_scaling(names):
    first = fit(Classifier(network=SMALL), dataset())
    data = partial(Given, 5 * X[1000:1300], torch.arange(300) % len(names), class_names=names, folds=2)
    second = fit(Classifier(init_from="first.ckpt", train_only="last", optimizer=STILL), data(), "second.ckpt")
    old = first.model.network.state_dict()
    for member in second.model.network:
        assert {key for key, value in member.state_dict().items() if value.equal(old[key])} == set(old) - {
            "5.weight",
            "5.bias",
        }
        assert not member[5].weight[:2].equal(first.model.network[5].weight)
    assert_close(second.model.standardizer.state_dict(), first.model.standardizer.state_dict())
    with pytest.raises(UserError, match=r"train_only must include '5\.bias'"):
        fit(Classifier(init_from="first.ckpt", train_only=["1"]), data())


def test_a_regressor_starts_with_the_predictions_that_it_had():
    first = fit(Regressor(network=SMALL), dataset(y=X[:, 0].exp()))
    second = fit(
        Regressor(init_from="first.ckpt", train_only="last", optimizer=STILL), dataset(slice(600, 900), X[:, 0].exp())
    )
    pd.testing.assert_frame_equal(second.model.table(second(X)), first.model.table(first(X)))


def test_a_table_keeps_its_encoding_and_learns_its_level_effects_anew():
    def shops(seed, risky):
        rng = np.random.default_rng(seed)
        shop = rng.integers(0, 120, 3000)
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
    with pytest.warns(DataWarning, match="too old to say"):
        task = fit(
            Classifier(init_from=released / "format-2/classifier/checkpoints/best.ckpt", train_only="last"), data
        )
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
