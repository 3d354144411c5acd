"""Cross-fitting: no member learns from the rows that it scores."""

from functools import partial

import pandas as pd
import pytest
import torch
from helpers import CLASSIFIER, PROTOTYPES, REGRESSOR, Given, make_loans, trainer
from own_parts import OwnSteps
from sklearn.metrics import balanced_accuracy_score, brier_score_loss
from test_cross_fit import Y, by_member
from torch.testing import assert_close

from lit_cs.data import Proportional, TableDataModule
from lit_cs.nn import CNN, MLP, TableEnsemble, TableNet
from lit_cs.tasks import Classifier, Regressor

SMALL = partial(MLP, hidden_sizes=[8])
ENSEMBLE = partial(TableEnsemble, hidden_sizes=[4, 4], members=4)


@pytest.mark.parametrize(
    "make",
    [
        partial(Classifier, network=SMALL),
        partial(Classifier, network=SMALL, weighted_batch_norm=False),
        partial(Classifier, network=partial(CNN, channels=[2])),
        partial(Classifier, network=partial(TableNet, members=2, hidden_sizes=[4])),
        partial(Classifier, network=ENSEMBLE, averaging=0.9),
        partial(Classifier, network=ENSEMBLE, weighted_batch_norm=False),
        partial(OwnSteps, network=ENSEMBLE),
        partial(Regressor, network=ENSEMBLE),
    ],
    ids=["mlp", "plain", "cnn", "table net", "ensemble", "plain ensemble", "own step", "regressor"],
)
def test_a_fold_s_members_are_the_same_whatever_its_rows_hold(make):
    x, scores = torch.randn(120, 1, 4, 4), []
    y = torch.randn(120, 1) if make.func is Regressor else Y
    options = {"folds": 3, "standardize": False, "sampler": Proportional(min_steps=3), "batch_size": 32}
    fold = Given(x, y, **options).cross_fit.fold
    for change in (0, 9):
        torch.manual_seed(0)
        data = Given(x + change * (fold == 0)[:, None, None, None], y, **options)
        trainer(max_epochs=2).fit(task := make(optimizer=partial(torch.optim.SGD, lr=0.05)), data)
        scores.append(by_member(task, x))
    assert_close(scores[0][:, 0], scores[1][:, 0], atol=1e-4, rtol=1e-4)
    assert (scores[0][:, 1] - scores[1][:, 1]).abs().max() > 0.01


@pytest.mark.parametrize(
    ("options", "validation_rows", "cross_fits"),
    [
        ({}, 45, False),
        ({"folds": 5}, 0, True),
        ({"folds": 5, "val_fraction": 0}, 0, True),
        ({"folds": 5, "val_fraction": 0.1}, 30, False),
        ({"folds": 5, "time_column": "amount"}, 45, False),
    ],
)
def test_a_holdout_takes_the_place_of_folds(options, validation_rows, cross_fits, loans):
    data = TableDataModule(path=loans, target="status", id_column="id", **options)
    assert (len(data.splits.val), bool(data.description.folds)) == (validation_rows, cross_fits)


def test_a_network_with_nothing_held_out_gets_a_warning_and_prototypes_do_not(cli, loans):
    for recipe, warned in (([*CLASSIFIER, "--data.folds=0"], True), (PROTOTYPES, False)):
        cli.fit(*recipe, "--data.val_fraction=0")
        assert ("overfitting" in cli.err) == warned


def test_classes_with_fewer_rows_than_folds_train(cli, loans):
    loans.assign(status=["one", "two", "two", "two", *loans["status"][4:]]).to_csv("loans.csv", index=False)
    run = cli.fit(*CLASSIFIER)
    assert run.results["test/recall/bad"] > 0.5 and "'one', 'two' has under 10 training rows" in cli.err


def test_held_out_csv_holds_each_row_once_and_gives_the_results(cli, loans):
    run = cli.fit(*CLASSIFIER, "--data.group_column=opened")
    table = pd.read_csv(run.folder / "held_out.csv", dtype={"id": str})
    assert list(table) == ["split", "row", "id", "truth", "prediction", "probability_bad", "probability_good", "weight"]
    in_file = loans.iloc[table["row"] - 2]  # the header is row 1
    assert sorted(table["row"]) == list(range(2, 302))
    assert in_file[["id", "status"]].to_numpy().tolist() == table[["id", "truth"]].to_numpy().tolist()
    for split, rows in table.groupby("split"):
        assert [run.results[f"{split}/balanced_accuracy"], run.results[f"{split}/brier"]] == pytest.approx(
            [
                balanced_accuracy_score(rows["truth"], rows["prediction"]),
                brier_score_loss(rows["truth"] == "bad", rows["probability_bad"]),
            ]
        )


def test_a_regressor_s_held_out_csv(cli, loans):
    run = cli.trained(*REGRESSOR)
    rows = pd.read_csv(run.folder / "held_out.csv").query("split == 'val'")
    assert (rows["truth"] - rows["prediction"]).abs().mean() == pytest.approx(run.results["val/mae"], rel=1e-4)


def test_training_checks_a_sample_with_all_the_rare_rows_and_the_results_come_from_every_row(cli):
    make_loans(6000).to_csv("loans.csv", index=False)
    data = TableDataModule(path="loans.csv", target="status", id_column="id", folds=5)
    data.trainer = trainer()
    data.trainer.state.fn = "fit"
    index = torch.cat([batch.index for batch in data.val_dataloader()])
    y = data.splits.train.y
    assert len(index) < 3200 and (y[index] == 0).sum() == (y == 0).sum()
    run = cli.fit(*CLASSIFIER)
    assert (pd.read_csv(run.folder / "held_out.csv")["split"] == "val").sum() == 4800
    assert run.history["val/precision/bad"].iloc[-1] == pytest.approx(run.results["val/precision/bad"], abs=0.03)


def test_images_cross_fit(cli, images):
    flags = ["--config=configs/image_folder.yaml", "--data.root=images", "--data.image_size=8", "--data.num_workers=0"]
    run = cli.fit(
        *flags,
        "--model.network=lit_cs.nn.CNN",
        "--data.folds=2",
        "--data.sampler=Proportional",
        "--trainer.max_epochs=1",
    )
    table = pd.read_csv(run.folder / "held_out.csv")
    assert len(table) == 26 and table["path"].str.partition("/")[0].tolist() == table["prediction"].tolist()
