"""Held-out rows calibrate under any step and loss, and the network's own metrics stand beside the calibrated ones."""

import pytest
import torch
from helpers import probabilities_of, trainer
from sklearn.metrics import balanced_accuracy_score

from lit_cs import UserError
from lit_cs.data import Step, VisionDataModule
from lit_cs.losses import BalancedSoftmax, Loss
from lit_cs.model import TemperatureAndBias
from lit_cs.tasks import Classifier
from lit_cs.weighting import Uniform


class CallsOurStep(Classifier):
    def training_step(self, batch, batch_idx):
        return super().training_step(batch, batch_idx)


class LogitAdjusted(Loss):
    def setup(self, data):
        priors = torch.tensor(data.class_priors)
        self.register_buffer("log_priors", (priors / priors.max()).log())

    def forward(self, scores, y):
        return torch.nn.functional.cross_entropy(scores + self.log_priors, y, reduction="none")


class Balancing(LogitAdjusted):
    balances = True


def scored(task):
    torch.manual_seed(0)
    data = VisionDataModule(dataset="digits", imbalance=Step(ratio=10), val_fraction=0.2, weighting=Uniform())
    run = trainer(max_epochs=3)
    run.fit(task, data)
    return run.test(task, data, verbose=False)[0], data.splits.test


def test_a_subclass_that_only_calls_our_step_has_the_same_metrics():
    assert scored(CallsOurStep())[0] == scored(Classifier())[0]


def test_argmax_metrics_are_those_of_the_network_s_scores_whatever_the_costs():
    task = Classifier(costs={0: {1: 50}}, other_costs=1)
    results, rows = scored(task)
    answers = task.eval()(rows.x).argmax(1)
    assert results["test/argmax_error"] == pytest.approx((answers != rows.y).double().mean())
    assert results["test/argmax_balanced_accuracy"] == pytest.approx(balanced_accuracy_score(rows.y, answers))
    assert results["test/argmax_error"] != results["test/error"]


def test_an_own_loss_has_the_argmax_metrics_of_ours_and_its_decisions_too_if_it_says_that_it_balances():
    ours, plain, balancing = (
        scored(Classifier(loss=loss()))[0] for loss in (BalancedSoftmax, LogitAdjusted, Balancing)
    )
    assert plain["test/argmax_balanced_accuracy"] == pytest.approx(ours["test/argmax_balanced_accuracy"])
    assert balancing == pytest.approx(ours, rel=1e-4)


def test_two_models_that_were_given_one_calibrator_share_nothing():
    calibrator = TemperatureAndBias()
    first = Classifier(calibrator=calibrator)
    _, rows = scored(first)
    before = probabilities_of(first, rows.x)
    scored(Classifier(calibrator=calibrator, loss=BalancedSoftmax()))
    assert probabilities_of(first, rows.x).equal(before)


def test_a_datamodule_s_test_rows_cannot_be_taken_for_its_validation_rows():
    task = Classifier()
    scored(task)
    with pytest.raises(UserError, match="loader of its test rows"):
        task.trainer.validate(task, task.data.test_dataloader())
    with pytest.raises(UserError, match="loader of its val rows"):
        task.trainer.test(task, task.data.val_dataloader())
