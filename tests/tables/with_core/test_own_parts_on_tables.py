"""A PyTorch user's own steps, metrics, loaders and Lightning tools."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import CLASSIFIER, REGRESSOR, Given, make_loans, trainer
from own_parts import Above, OwnSteps, hinge
from pytorch_lightning.tuner import Tuner
from sklearn.metrics import matthews_corrcoef, r2_score, roc_auc_score
from tasks.test_own_parts import X, Y
from torchmetrics.classification import MulticlassF1Score

import lit_cs
from lit_cs.data import TableDataModule
from lit_cs.losses import Focal
from lit_cs.nn import TableNet
from lit_cs.tasks import Classifier

OWN = ["--allow_modules", "own_parts"]


def named(**classes):
    return json.dumps(
        {name: {"class_path": f"torchmetrics.{path}", "init_args": args} for name, (path, args) in classes.items()}
    )


def test_own_metrics_reach_the_results_and_the_history(cli, loans):
    (later := make_loans(seed=1)).to_csv("later.csv", index=False)
    decisions = named(
        mcc=("classification.MulticlassMatthewsCorrCoef", {"num_classes": 2}),
        f1=("F1Score", {"task": "multiclass", "num_classes": 2, "average": "none"}),
    )
    ranking = named(
        roc=("classification.BinaryAUROC", {}), auroc=("classification.MulticlassAUROC", {"num_classes": 2})
    )
    run = cli.fit(
        *CLASSIFIER,
        f"--model.metrics={decisions}",
        f"--model.probability_metrics={ranking}",
        "--data.test_path=later.csv",
        "--data.weight_column=amount",
    )
    assert cli.err.count("'mcc' takes no weight") == 1 and "'roc' takes 'good' for the positive class" in cli.err
    table, truth, results = run.predict("later.csv"), later["status"], run.results
    assert results["test/mcc"] == pytest.approx(matthews_corrcoef(truth, table["prediction"]))
    assert [results["test/roc"], results["test/auroc"]] == pytest.approx(
        [roc_auc_score(truth, table["probability_good"])] * 2
    )
    assert {"val/mcc", "val/f1/bad", "val/roc"} <= set(run.history)


def test_a_regressor_s_metrics_get_predictions_in_the_target_s_units(cli, loans):
    run = cli.fit(*REGRESSOR, f"--model.metrics={named(r2=('R2Score', {}))}", "--data.test_path=loans.csv")
    assert run.results["test/r2"] == pytest.approx(r2_score(loans["amount"], run.predict()["prediction"]), abs=1e-4)


def test_overridden_steps_train_an_ensemble_and_what_they_log_is_kept(cli, loans):
    run = cli.fit(*CLASSIFIER, "--model=own_parts.OwnSteps", "--trainer.max_epochs=12")
    results, best = run.results, run.history.loc[run.history["val/loss"].idxmin()]
    assert results["test/auroc"] > 0.8 and results["own_rows"] == 60 and "own_rows" in cli.out
    assert [results["val/own"], results["train/own"]] == pytest.approx([best["val/own"], best["train/own_epoch"]])


def test_an_overridden_step_gives_each_member_its_own_loss():
    class Watched(OwnSteps):
        def training_step(self, batch, batch_idx):
            with self.model.members_apart():
                members = self(batch.x)
            self.drawn = (self(batch.x)[:, None] == members).all(2)
            return super().training_step(batch, batch_idx)

    task = Watched(network=partial(TableNet, members=4, dropout=0.0))
    trainer(max_epochs=1).fit(task, Given(X, Y, batch_size=200))
    assert (task.drawn.sum(1) == 1).all() and task.drawn.sum(0).min() > 25


def test_a_step_that_only_wraps_ours_trains_the_same_network_and_an_own_val_loss_wins(loans):
    class Wrapping(Classifier):
        def training_step(self, batch, batch_idx):
            return super().training_step(batch, batch_idx)

        def validation_step(self, batch, batch_idx):
            self.log("val/loss", 7.0)

    scores = []
    for kind in (Classifier, Wrapping):
        torch.manual_seed(0)
        data, run = TableDataModule(path=loans, target="status", id_column="id"), trainer(max_epochs=1)
        run.fit(task := kind(), data)
        scores.append(task.eval()(data.splits.test.x))
    assert scores[0].equal(scores[1]) and run.callback_metrics["val/loss"] == 7


def test_the_learning_rate_finder_sets_the_rate_that_training_uses(loans):
    task, run = Classifier(), trainer(max_epochs=30)
    data = TableDataModule(path=loans, target="status", id_column="id", batch_size=32)
    found = Tuner(run).lr_find(task, datamodule=data, num_training=40).suggestion()
    assert not task.cost_sensitive.trained
    run.fit_loop.max_epochs = 2
    run.fit(task, data)
    assert run.callback_metrics["train/learning_rate"].item() == pytest.approx(found)


@pytest.mark.parametrize(
    "flags",
    [
        ["--model.network=own_parts.make_network"],
        ["--model.network={class_path: own_parts.make_network}"],
        ["--model.network=own_parts.Network", "--model.network.width=7", "--model.loss=own_parts.hinge"],
        ["--model.loss=torch.nn.CrossEntropyLoss", "--model.loss.label_smoothing=0.1"],
    ],
)
def test_parts_without_annotations_plug_in(flags, cli, loans):
    run = cli.fit(*CLASSIFIER, *flags)
    table = run.predict(loans, allow_modules=["own_parts"])
    pd.testing.assert_frame_equal(table, cli.predict(run, "loans.csv", *OWN), atol=1e-6)


def test_an_own_calibrator_and_rule_plug_in_and_are_saved(cli, loans):
    run = cli.fit(*CLASSIFIER, "--model.calibrator=own_parts.Prior", "--model.rule=own_parts.Above")
    table = cli.predict(run, "loans.csv", "--model.rule.level=0.01", *OWN)
    assert table["probability_bad"].nunique() == 1 and set(table["prediction"]) == {"bad"}
    assert run.results["test/recall/bad"] == 0


@pytest.mark.parametrize("loss", [Focal(gamma=1), hinge, torch.nn.CrossEntropyLoss(torch.ones(2))])
def test_a_checkpoint_from_python_keeps_the_parts_that_predictions_need(loss, loans):
    data, run = TableDataModule(path=loans, target="status", id_column="id"), trainer(max_epochs=1)
    run.fit(task := Classifier(loss=loss, rule=Above(0.2), metrics={"f1": MulticlassF1Score(2)}), data)
    run.save_checkpoint("own.ckpt")
    x = data.splits.test.x
    loaded = lit_cs.load("own.ckpt", allow_modules=["own_parts"])
    pd.testing.assert_frame_equal(loaded.predict(x), task.model.table(task.eval()(x)))
    assert getattr(loaded.task.loss, "gamma", None) == getattr(loss, "gamma", None)


@pytest.mark.parametrize(
    "recipe", [["--config=configs/digits.yaml"], CLASSIFIER, REGRESSOR], ids=["constant", "rising", "falling"]
)
def test_a_new_learning_rate_on_resuming_takes_effect(recipe, cli, loans):
    run, new = cli.fit(*recipe, "--trainer.max_epochs=2"), ["--model.optimizer.lr=0.0001"]
    for epochs, flags in ((3, [*new, "--model.optimizer.weight_decay=0.5"]), (4, [])):
        cli("fit", f"--ckpt_path={run.last}", f"--trainer.max_epochs={epochs}", *flags)
        assert "scheduler" not in cli.err
    from_the_start = cli.fit(*recipe, *new, "--trainer.max_epochs=4")
    np.testing.assert_allclose(*(one.history["train/learning_rate"][2:] for one in (run, from_the_start)), rtol=1e-5)
    assert torch.load(run.last)["optimizer_states"][0]["param_groups"][0]["weight_decay"] == 0.5
