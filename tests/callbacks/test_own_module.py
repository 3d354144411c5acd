"""CostSensitive on a LightningModule that knows nothing of lit_cs."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import rare_rows, trainer
from own_parts import OwnModule
from pytorch_lightning.callbacks import ModelCheckpoint
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

import lit_cs
from lit_cs import DataWarning, UserError
from lit_cs.callbacks import CostSensitive
from lit_cs.data import DatasetModule
from lit_cs.nn import WeightedBatchNorm1d
from lit_cs.tasks import Classifier
from lit_cs.weighting import Uniform

Z, Y, TRUTH = rare_rows(6000)
X = 1000 + 50 * Z  # useless unless it is standardized
COSTS = {1: {0: 20}}


def rows(count=4000, **options):
    parts = {"train": TensorDataset(X[:count], Y[:count].float()), "test": TensorDataset(X[4000:], Y[4000:])}
    return DatasetModule(**parts, **{"val_fraction": 0.3, "batch_size": 256} | options)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    torch.manual_seed(0)
    callback, module, data = CostSensitive(costs=COSTS), OwnModule(), rows()
    run = trainer(max_epochs=4, callbacks=[callback], num_sanity_val_steps=2)
    run.fit(module, data)
    run.save_checkpoint(path := tmp_path_factory.mktemp("own") / "own.ckpt")
    return callback, module, data, run, path


def test_it_gets_true_probabilities_decisions_by_cost_and_figures(fitted):
    callback, module, data, run, _ = fitted
    (figures,), table = run.test(module, data, verbose=False), callback.predict(X[4000:])
    assert np.abs(table["probability_1"] - TRUTH[4000:].numpy()).mean() < 0.02
    assert (table["prediction"] == "1").equals(20 * table["probability_1"] > table["probability_0"])
    assert figures["test/auroc"] == pytest.approx(roc_auc_score(Y[4000:], table["probability_1"]))
    assert figures["test/savings"] > 0.2


def test_its_batch_norm_has_the_weighted_statistics_of_the_standardized_training_rows(fitted):
    _, module, data, _, _ = fitted
    x, weight = data.splits.train.x[torch.arange(len(data.splits.train))], data.train_weight
    z = (x - torch.tensor(np.average(x, 0, weight))) / torch.tensor(np.cov(x.T, aweights=weight).diagonal() ** 0.5)
    hidden = module.net[0](z.float()).detach()
    assert isinstance(module.net[1], WeightedBatchNorm1d)
    np.testing.assert_allclose(module.net[1].running_var, np.cov(hidden.T, aweights=weight).diagonal(), rtol=1e-3)


def test_its_checkpoint_predicts_tests_and_takes_new_costs(fitted):
    callback, _, _, _, path = fitted
    expected = callback.predict(X[4000:])
    pd.testing.assert_frame_equal(lit_cs.load(path, module=OwnModule()).predict(X[4000:]), expected)
    cheaper = lit_cs.load(path, module=OwnModule(), costs={1: {0: 2}}).predict(X[4000:])
    assert (cheaper["prediction"] == "1").equals(2 * expected["probability_1"] > expected["probability_0"])

    class Tested(OwnModule):
        def test_step(self, batch, batch_idx):
            pass

    (figures,) = trainer(callbacks=[CostSensitive(costs=COSTS)]).test(Tested(), rows(), path, verbose=False)
    assert figures["test/auroc"] == pytest.approx(roc_auc_score(Y[4000:], expected["probability_1"]))
    with pytest.raises(UserError, match="module=MyModule"):
        lit_cs.load(path)
    with pytest.raises(UserError, match="do not fit"):
        lit_cs.load(path, module=OwnModule(inputs=3))


def test_it_resumes_exactly_with_averaging_and_a_required_recall():
    start, tables = OwnModule(), []
    for stages in ([(3, None)], [(1, None), (3, "part.ckpt")]):
        for epochs, path in stages:
            callback = CostSensitive(required_recall={1: 0.8}, confidence=0, averaging=0.9)
            (run := trainer(max_epochs=epochs, callbacks=[callback])).fit(
                copy.deepcopy(start), rows(1000), ckpt_path=path
            )
            run.save_checkpoint("part.ckpt")
        assert run.callback_metrics["val/recall/1"] >= 0.8
        tables.append(callback.predict(X))
    pd.testing.assert_frame_equal(*tables, check_exact=True)


def test_what_the_module_logs_under_our_names_stays_its_own():
    class Logging(OwnModule):
        def training_step(self, batch, batch_idx):
            self.log("train/loss", 5.0)
            return super().training_step(batch, batch_idx)

        def validation_step(self, batch, batch_idx):
            self.log("val/loss", 6.0)

        def on_validation_epoch_end(self):
            self.log("val/auroc", 7.0)

    (run := trainer(max_epochs=2, callbacks=[CostSensitive()], num_sanity_val_steps=1)).fit(Logging(), rows(600))
    assert [run.callback_metrics[name] for name in ("train/loss", "val/loss", "val/auroc")] == [5, 6, 7]
    assert 0 < run.callback_metrics["val/brier"] < 1


def test_a_numeric_target_is_in_the_module_s_own_units():
    class Squared(OwnModule):
        def training_step(self, batch, batch_idx):
            return ((self(batch.x) - batch.y[:, 0]).square() * batch.weight).mean()

    y = 3 + 2 * Z[:, 0]
    data = DatasetModule(train=TensorDataset(X[:1000], y[:1000]), val_fraction=0.2, batch_size=64, weighting=Uniform())
    trainer(max_epochs=12, callbacks=[callback := CostSensitive()]).fit(Squared(), data)
    assert np.abs(callback.predict(X)["prediction"] - y.numpy()).mean() < 0.3


def test_without_held_out_rows_it_says_that_nothing_is_calibrated():
    with pytest.warns(DataWarning, match="not calibrated.*val_fraction"):
        trainer(max_epochs=1, callbacks=[CostSensitive()]).fit(OwnModule(), rows(600, val_fraction=None))


def test_what_would_go_wrong_unsaid_is_refused(fitted):
    def fit(module, data, *callbacks):
        trainer(max_epochs=1, callbacks=[CostSensitive(), *callbacks], enable_checkpointing=True).fit(module, data)

    plain = DataLoader(TensorDataset(X, Y), batch_size=100)
    with pytest.raises(UserError, match="val_fraction"):
        fit(OwnModule(), rows(600, val_fraction=None, folds=5))
    with pytest.raises(UserError, match="DatasetModule"):
        fit(OwnModule(), plain)
    with pytest.raises(UserError, match="save_weights_only"):
        fit(OwnModule(), rows(600), ModelCheckpoint(save_weights_only=True))
    with pytest.raises(UserError, match="Classifier attaches a CostSensitive of its own"):
        fit(Classifier(), rows(600))
    with pytest.raises(UserError, match="not trained"):
        CostSensitive().predict(X)
    _, module, _, run, _ = fitted
    with pytest.raises(UserError, match="callback's predict"):
        run.predict(module, plain)


def test_a_task_keeps_its_callback_whatever_its_hooks_do_and_a_trainer_can_go_on_to_another():
    class Bare(Classifier):
        def configure_callbacks(self):
            return []

        def on_train_batch_end(self, *args):
            pass

        def on_validation_epoch_end(self):
            pass

    run, states = trainer(max_epochs=1), []
    for kind in (Classifier, Bare):
        torch.manual_seed(0)
        run.fit_loop.epoch_progress.reset()
        run.fit(
            task := kind(network=lambda shape, outputs: nn.Sequential(nn.BatchNorm1d(6), nn.Linear(6, 2))), rows(600)
        )
        run.save_checkpoint("weights.ckpt", weights_only=True)
        assert "val" in task.evaluations and torch.load("weights.ckpt")["lit_cs"]["trained"]
        states.append(task.state_dict())
    assert_close(*states)


def test_a_calibrator_that_training_has_outrun_is_named_until_it_is_fitted_again(recwarn):
    callback, module, data = CostSensitive(), OwnModule(), rows(1000)
    run = trainer(max_epochs=3, check_val_every_n_epoch=2, callbacks=[callback])
    run.fit(module, data)
    with pytest.warns(DataWarning, match="3 steps after its calibration"):
        callback.predict(X[:5])
    run.validate(module, data, verbose=False)
    recwarn.clear()
    callback.predict(X[:5])
    assert not recwarn.list


def test_a_fresh_module_and_callback_take_the_checkpoint_s_costs(fitted):
    _, module, data, run, path = fitted
    expected = run.test(module, data, verbose=False)
    assert trainer(callbacks=[CostSensitive()]).test(OwnModule(), rows(), ckpt_path=path, verbose=False) == expected


def test_one_callback_takes_each_checkpoint_s_own_costs_and_keeps_them_beside_another_option(fitted):
    other = trainer(max_epochs=1, callbacks=[CostSensitive(costs={1: {0: 3}})])
    other.fit(OwnModule(), rows())
    other.save_checkpoint("other.ckpt")
    callback, module = CostSensitive(confidence=0.5), OwnModule()
    for path, cost in ((fitted[-1], 20), ("other.ckpt", 3)):
        trainer(callbacks=[callback]).test(module, rows(), ckpt_path=path, verbose=False)
        decisions = callback.model.target.decisions
        assert decisions.costs == {1: {0: cost}} and decisions.confidence == 0.5
