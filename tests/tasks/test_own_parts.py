"""A PyTorch user's own steps, metrics, loaders and Lightning tools."""

import pandas as pd
import pytest
import torch
from helpers import Given, trainer
from own_parts import AlwaysFocal, OwnSteps, Prior
from torch import nn
from torch.optim import lr_scheduler
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics.classification import BinaryAUROC, MulticlassAccuracy

import lit_cs
from lit_cs import UserError
from lit_cs.data import Chunk, Inputs
from lit_cs.metrics import BalancedAccuracy
from lit_cs.tasks import Classifier, Regressor

Y = (torch.arange(200) % 5 == 0).long()
X = torch.randn(200, 3, generator=torch.Generator().manual_seed(0)) + Y[:, None]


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


def test_the_learning_rate_monitor_needs_no_logger_and_an_own_checkpoint_callback_is_told_apart(cli):
    run = cli.fit("--trainer.max_epochs=2", "--trainer.callbacks=[LearningRateMonitor, ModelCheckpoint]")
    assert run.history["lr-AdamW"].tolist() == [0.002] * 2
    assert "best.ckpt (epoch 1), not for your ModelCheckpoint" in cli.err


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
