"""A PyTorch user's own steps, metrics, loaders and Lightning tools."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import CLASSIFIER, REGRESSOR, Given, make_loans, trainer
from own_parts import Above, AlwaysFocal, OwnSteps, Prior, hinge
from pytorch_lightning.tuner import Tuner
from sklearn.metrics import matthews_corrcoef, r2_score, roc_auc_score
from torch import nn
from torch.optim import lr_scheduler
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics.classification import BinaryAUROC, MulticlassAccuracy, MulticlassF1Score

import lit_cs
from lit_cs import UserError
from lit_cs.data import Chunk, Inputs, TableDataModule
from lit_cs.losses import Focal
from lit_cs.metrics import BalancedAccuracy
from lit_cs.nn import TableNet
from lit_cs.tasks import Classifier, Regressor

Y = (torch.arange(200) % 5 == 0).long()
X = torch.randn(200, 3, generator=torch.Generator().manual_seed(0)) + Y[:, None]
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


def test_a_metric_that_takes_a_weight_gets_the_weight_column(recwarn):
    task, data = Classifier(metrics={"own": BalancedAccuracy(num_classes=2)}), Given(X, Y, torch.rand(200))
    trainer(max_epochs=1).fit(task, data)
    (scores,) = trainer().test(task, data, verbose=False)
    assert scores["test/own"] == scores["test/balanced_accuracy"]
    assert not any("takes no weight" in str(warning.message) for warning in recwarn)


@pytest.mark.parametrize(
    "options",
    [
        {"metrics": {"own": BinaryAUROC}},
        {"metrics": [BinaryAUROC()]},
        {"probability_metrics": {"own": MulticlassAccuracy(5)}},
    ],
)
def test_a_metric_that_cannot_serve_is_named(options):
    def score():
        trainer(max_epochs=1).fit(task := Classifier(**options), Given(X, Y))
        trainer().test(task, Given(X, Y))

    with pytest.raises(UserError, match=f"model.{next(iter(options))}"):
        score()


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


@pytest.mark.parametrize(("kind", "y"), [(Classifier, Y), (Regressor, X.sum(1, keepdim=True))])
def test_a_plain_dataloader_scores_and_predicts_as_the_datamodule_does(kind, y):
    data, run = Given(X, y, weight := torch.rand(200)), trainer(max_epochs=1)
    run.fit(task := kind(), data)
    (expected,) = run.test(task, data, verbose=False)
    loader = DataLoader(TensorDataset(X.double(), y.squeeze(), weight), batch_size=64)
    assert run.test(task, loader, verbose=False)[0] == pytest.approx(expected, rel=1e-5)
    for rows in (loader, DataLoader(X, batch_size=64)):
        found = pd.concat(trainer().predict(task, rows), ignore_index=True)
        pd.testing.assert_frame_equal(found, task.model.table(task.eval()(X)), atol=1e-5)
    with pytest.raises(UserError, match=r"must give \(x, y\)"):
        trainer().test(task, DataLoader(X))
    with pytest.raises(UserError, match="DatasetModule"):
        trainer().fit(kind(), loader)


def test_the_learning_rate_finder_sets_the_rate_that_training_uses(loans):
    task, run = Classifier(), trainer(max_epochs=30)
    data = TableDataModule(path=loans, target="status", id_column="id", batch_size=32)
    found = Tuner(run).lr_find(task, datamodule=data, num_training=40).suggestion()
    assert not task.cost_sensitive.trained
    run.fit_loop.max_epochs = 2
    run.fit(task, data)
    assert run.callback_metrics["train/learning_rate"].item() == pytest.approx(found)


def test_the_learning_rate_monitor_needs_no_logger_and_an_own_checkpoint_callback_is_told_apart(cli):
    run = cli.fit("--trainer.max_epochs=2", "--trainer.callbacks=[LearningRateMonitor, ModelCheckpoint]")
    assert run.history["lr-AdamW"].tolist() == [0.002] * 2
    assert "best.ckpt (epoch 1), not for your ModelCheckpoint" in cli.err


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


def test_a_calibrator_that_no_config_can_name_is_asked_for():
    class Local(Prior):
        pass

    (run := trainer(max_epochs=1)).fit(Classifier(calibrator=Local()), Given(X, Y))
    run.save_checkpoint("own.ckpt")
    with pytest.raises(UserError, match="calibrator="):
        lit_cs.load("own.ckpt")


def test_own_inputs_predict():
    class Halves(Inputs):
        def chunks(self, model):
            return (Chunk(x, pd.Series(range(100), name="key")) for x in X.chunk(2))

    (run := trainer(max_epochs=1)).fit(Classifier(), Given(X, Y))
    run.save_checkpoint("own.ckpt")
    loaded = lit_cs.load("own.ckpt")
    pd.testing.assert_frame_equal(loaded.predict(Halves()).drop(columns="key"), loaded.predict(X), atol=1e-6)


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


def test_a_new_learning_rate_reaches_every_group_and_every_part_of_a_schedule():
    class Grouped(Classifier):
        def configure_optimizers(self):
            first, *rest = self.parameters()
            optimizer = torch.optim.SGD([{"params": first, "lr": self.rate}, {"params": rest, "lr": 0.01}])
            parts = [lr_scheduler.ConstantLR(optimizer, 0.5), lr_scheduler.ExponentialLR(optimizer, 0.9)]
            return [optimizer], [lr_scheduler.SequentialLR(optimizer, parts, [2])]

    for Grouped.rate, epochs, saved in ((0.1, 1, None), (0.001, 3, "own.ckpt")):
        (run := trainer(max_epochs=epochs)).fit(Grouped(), Given(X, Y), ckpt_path=saved)
        run.save_checkpoint("own.ckpt")
    assert [group["lr"] for group in run.optimizers[0].param_groups] == pytest.approx([0.0009, 0.009])


def test_batch_norm_s_statistics_follow_an_overridden_forward_and_spare_a_frozen_layer():
    class Shifted(Classifier):
        def forward(self, x):
            return super().forward(x + 5)

    network = nn.Sequential(nn.BatchNorm1d(3).eval(), nn.BatchNorm1d(3), nn.Linear(3, 2))
    network[0].requires_grad_(False)
    trainer(max_epochs=1).fit(Shifted(network=lambda shape, outputs: network), data := Given(X, Y))
    assert not network[0].running_mean.any()
    assert_close(network[1].running_mean, 5 / data.description.standardizer["scale"], atol=1e-3, rtol=1e-3)


def test_a_subclass_that_fixes_an_option_loads_and_trains_on_in_training_mode():
    (run := trainer(max_epochs=1)).fit(AlwaysFocal(gamma=3), Given(X, Y, folds=2))
    run.save_checkpoint("own.ckpt")
    task = lit_cs.load("own.ckpt", allow_modules=["own_parts"], costs={1: {0: 5}}).task
    trainer(max_epochs=1).fit(task, Given(X, Y, folds=2))
    assert task.loss.gamma == 3 and task.model.network.training


def test_an_overridden_test_step_gets_a_batch_from_a_plain_loader_and_a_dataset_predicts():
    (run := trainer(max_epochs=1)).fit(task := OwnSteps(), Given(X, Y, folds=2))
    assert run.test(task, DataLoader(TensorDataset(X, Y), batch_size=50), verbose=False)[0]["own_rows"] == 50
    run.save_checkpoint("own.ckpt")
    loaded = lit_cs.load("own.ckpt", allow_modules=["own_parts"])
    pd.testing.assert_frame_equal(loaded.predict(TensorDataset(X, Y)), loaded.predict(X))
