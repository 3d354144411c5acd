"""Steps, hooks, networks and weightings of the user's give the true numbers."""

from functools import partial

import numpy as np
import pytest
import torch
from helpers import Given, probabilities_of, rare_rows, trainer
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, one_hot
from torch.testing import assert_close
from torch.utils.data import TensorDataset
from torchvision.transforms import v2

import lit_cs
from lit_cs import DataWarning, UserError
from lit_cs.data import Batch, DatasetModule, Proportional
from lit_cs.losses import LDAM, Focal
from lit_cs.nn import CNN, MLP
from lit_cs.tasks import Classifier, Regressor
from lit_cs.weighting import Uniform, Weighting

FAST = partial(torch.optim.Adam, lr=0.02)
LINEAR = {"network": partial(MLP, hidden_sizes=[]), "optimizer": FAST}
X, Y, TRUTH = rare_rows(4000)


def mixup(batch):
    other = torch.randperm(len(batch.y))
    shares = one_hot(batch.y, 2).float()
    return batch._replace(x=(batch.x + batch.x[other]) / 2, y=(shares + shares[other]) / 2)


class MixesInItsStep(Classifier):
    def training_step(self, batch, batch_idx):
        batch = mixup(batch)
        return cross_entropy(self(batch.x), batch.y)


class CallsTheNetwork(Classifier):
    def training_step(self, batch, batch_idx):
        return cross_entropy(self.model.network(batch.x).mean(1), batch.y)


class DropsOurHooks(Classifier):
    def on_train_batch_start(self, *args):
        pass

    def on_validation_batch_start(self, *args):
        pass


@pytest.mark.parametrize("kind", [MixesInItsStep, CallsTheNetwork, DropsOurHooks])
def test_on_pure_noise_the_out_of_fold_auroc_is_a_half(kind):
    x, y = torch.randn(600, 40), (torch.arange(600) % 4 == 0).long()
    task = kind(network=partial(MLP, hidden_sizes=[128]), optimizer=FAST)
    trainer(max_epochs=10).fit(task, Given(x, y, folds=5, sampler=Proportional()))
    assert roc_auc_score(y, probabilities_of(task, x)[:, 1]) > 0.8  # the members have learned the noise
    assert task.evaluations["val"].figures["auroc"] == pytest.approx(0.5, abs=0.07)


def test_a_loader_that_mixes_folds_under_an_own_step_is_refused_and_a_shared_parameter_is_named():
    class Unsorted(Given):
        def train_dataloader(self):
            return iter([Batch(X, Y, torch.ones(4000), torch.arange(4000))])

    with pytest.raises(UserError, match="batches of one fold"):
        trainer(max_epochs=1).fit(MixesInItsStep(), Unsorted(X, Y, folds=2))
    task = Classifier(**LINEAR)
    task.shift = nn.Parameter(torch.zeros(2))
    with pytest.warns(DataWarning, match="share the parameter 'shift'"):
        trainer(max_steps=1).fit(task, Given(X, Y, folds=2))


class OneLogit(Classifier):
    def training_step(self, batch, batch_idx):
        logit = self(batch.x)
        return binary_cross_entropy_with_logits(logit, batch.y.float().view_as(logit), batch.weight.view_as(logit))


@pytest.mark.parametrize("kind", [Classifier, OneLogit])
@pytest.mark.parametrize("folds", [0, 2])
@pytest.mark.parametrize("end", [nn.Identity(), nn.Flatten(0)], ids=["column", "flat"])
def test_one_logit_is_that_of_class_1(kind, folds, end):
    def network(shape, outputs):
        return nn.Sequential(nn.Linear(6, 1), end)

    data = DatasetModule(
        train=TensorDataset(X, Y),
        test=TensorDataset(X, Y),
        folds=folds,
        val_fraction=0 if folds else 0.3,
        batch_size=256,
    )
    (run := trainer(max_epochs=6)).fit(task := kind(network=network, optimizer=partial(FAST, lr=0.05)), data)
    (figures,), logit = run.test(task, data, verbose=False), task(X).detach()
    assert logit.shape == network(None, None)(X).shape
    assert figures["test/auroc"] == pytest.approx(roc_auc_score(Y, logit), abs=1e-5) and figures["test/auroc"] > 0.8
    run.save_checkpoint("one.ckpt")
    assert np.abs(lit_cs.load("one.ckpt", network=network).predict(X)["probability_1"] - TRUTH.numpy()).mean() < 0.02


def test_one_logit_for_three_classes_is_refused():
    with pytest.raises(UserError, match=r"must return \(rows, 3\)"):
        trainer(max_epochs=1).fit(
            Classifier(network=lambda shape, outputs: nn.Linear(6, 1)), Given(X, torch.arange(4000) % 3)
        )


@pytest.mark.parametrize("loss", [None, Focal(), LDAM()], ids=["cross-entropy", "focal", "ldam"])
def test_a_mixed_row_has_both_rows_weighted_losses_by_their_shares(loss):
    x, y = torch.eye(8), torch.tensor([0, 0, 0, 0, 0, 1, 1, 2])
    data = Given(x, y, augmentation=[v2.MixUp(num_classes=3)], standardize=False)
    (task := Classifier(loss=loss, **LINEAR)).build(data.description)
    (batch,) = data.train_dataloader()
    scores = task(batch.x)
    each = torch.stack([task.loss(scores, label.repeat(8)) for label in y], 1)
    assert (batch.x.count_nonzero(1) == 2).all()  # and x holds each row's shares of the eight
    assert_close(task.training_step(batch, 0), (batch.x * data.train_weight * each).sum(1).mean())


def test_mixup_and_cutmix_train_on_images_and_the_probabilities_are_calibrated():
    images = X[:, :4, None, None].expand(-1, -1, 4, 4)
    either = v2.RandomChoice([v2.MixUp(num_classes=2), v2.CutMix(num_classes=2)])
    task = Classifier(network=partial(CNN, channels=[8]), optimizer=FAST)
    trainer(max_epochs=3).fit(task, Given(images, Y, folds=2, augmentation=[either], batch_size=256))
    assert (probabilities_of(task, images)[:, 1] - TRUTH).abs().mean() < 0.025
    with pytest.raises(UserError, match="CutMix needs images"):
        trainer(max_epochs=1).fit(Classifier(), Given(X, Y, augmentation=[v2.CutMix(num_classes=2)]))


def test_a_regressor_takes_mixup():
    (batch,) = Given(
        torch.eye(4), y := torch.randn(4, 1), weighting=Uniform(), augmentation=[v2.MixUp()]
    ).train_dataloader()
    assert_close(batch.y, batch.x @ y)
    trainer(max_epochs=1).fit(Regressor(), Given(X, X[:, :1], augmentation=[v2.MixUp()]))


class LowFirst(Weighting):
    def __init__(self, rare=1.0, where_low=1.0):
        super().__init__()
        self.rare, self.where_low = rare, where_low

    def raw_weights(self, x, y):
        low = x[:, 0] < 0
        return torch.where(low, 5.0, 1.0) * torch.where(y == 1, self.rare * torch.where(low, self.where_low, 1.0), 1.0)


@pytest.mark.parametrize("rare", [1.0, 4.0])
@pytest.mark.parametrize("lazy", [False, True])
def test_a_weighting_that_looks_at_x_leaves_the_probabilities_true(rare, lazy):
    x = torch.randn(3000, 1)
    y = torch.bernoulli((2 * x[:, 0]).sigmoid()).long()
    options = {"weighting": LowFirst(rare), "batch_size": 3000}
    data = DatasetModule(train=TensorDataset(x, y), **options) if lazy else Given(x, y, **options)
    task = Classifier(network=LINEAR["network"], optimizer=partial(torch.optim.LBFGS, line_search_fn="strong_wolfe"))
    trainer(max_epochs=2).fit(task, data)
    common_factor, rare_factor = data.description.class_weights
    assert rare_factor / common_factor == pytest.approx(rare) and not data.description.wants_calibration
    assert probabilities_of(task, torch.zeros(1, 1))[0, 1].item() == pytest.approx(0.5, abs=0.04)


def test_weights_that_no_factor_can_undo_are_calibrated():
    with pytest.warns(DataWarning, match="favours a class more for some inputs"):
        assert Given(X, Y, weighting=LowFirst(where_low=3.0)).description.wants_calibration

    class Listed(Weighting):
        def raw_weights(self, x, y):
            return (1 + 9 * Y) * torch.linspace(1, 2, 4000)

    assert Given(X, Y, weighting=Listed()).description.wants_calibration


def test_resuming_under_another_weighting_is_refused():
    (run := trainer(max_epochs=1)).fit(Classifier(**LINEAR), Given(X, Y, weighting=Uniform()))
    run.save_checkpoint("first.ckpt")
    with pytest.raises(UserError, match=r"other weights.*init_from"):
        trainer(max_epochs=2).fit(Classifier(**LINEAR), Given(X, Y), ckpt_path="first.ckpt")


class Remembering(nn.Linear):
    def __init__(self, shape, outputs):
        super().__init__(*shape, outputs)
        self.started_on = []

    def start_from(self, x, targets, weight):
        assert len(x) == len(targets) == len(weight) == weight.numel()
        self.started_on = x[:, 0].tolist()

    def get_extra_state(self):
        return {"started_on": self.started_on}

    def set_extra_state(self, state):
        self.started_on = state["started_on"]


def test_each_copy_starts_from_the_other_folds_rows_and_its_extra_state_loads():
    data = Given(torch.arange(30.0)[:, None], torch.arange(30) % 2, folds=3, standardize=False)
    (run := trainer(max_epochs=1)).fit(Classifier(network=Remembering), data)
    run.save_checkpoint("own.ckpt")
    loaded = lit_cs.load("own.ckpt", allow_modules=[__name__])
    for model in (loaded.model, loaded.task.model):
        assert [one.started_on for one in model.network] == [
            (data.cross_fit.fold != k).nonzero()[:, 0].tolist() for k in range(3)
        ]


def test_rows_from_outside_a_batch_get_a_warning_under_folds():
    class Remembers(Classifier):
        def training_step(self, batch, batch_idx):
            return cross_entropy(self(torch.cat([batch.x, X[:7]])), torch.cat([batch.y, Y[:7]]))

    with pytest.warns(DataWarning, match="more rows than its batch"):
        trainer(max_epochs=1).fit(Remembers(**LINEAR), Given(X[:300], Y[:300], folds=3))


def test_torch_s_binary_cross_entropy_trains_one_logit():
    task = Classifier(network=lambda shape, outputs: nn.Linear(6, 1), loss=nn.BCEWithLogitsLoss(), optimizer=FAST)
    trainer(max_epochs=5).fit(task, DatasetModule(train=TensorDataset(X, Y), val_fraction=0.3))
    assert (probabilities_of(task, X)[:, 1] - TRUTH).abs().mean() < 0.02


def test_another_method_of_the_network_reaches_no_copy_s_own_fold():
    class Calling(Classifier):
        def training_step(self, batch, batch_idx):
            scores = self.model.call("forward", batch.x)
            gradients = torch.autograd.grad(
                scores.sum(), [next(one.parameters()) for one in self.model.network], retain_graph=True
            )
            (fold,) = self.data.cross_fit.fold[batch.index].unique()
            assert not gradients[fold].any() and sum(bool(one.any()) for one in gradients) == 1
            return self.batch_loss(self.row_losses(scores, batch.y), batch)

    x, y, _ = rare_rows(600)
    (run := trainer(max_epochs=2)).fit(Calling(), Given(x, y, folds=3))
    assert run.global_step > 3
