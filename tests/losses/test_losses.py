from functools import partial

import numpy as np
import pytest
import torch
from helpers import Given, trainer
from scipy.special import softmax
from scipy.stats import norm
from torch import nn
from torch.testing import assert_close
from torch.utils.data import TensorDataset
from torchvision.ops import sigmoid_focal_loss

from lit_cs import DataWarning, UserError
from lit_cs.data import DatasetModule
from lit_cs.losses import LDAM, Absolute, BalancedMSE, BalancedSoftmax, CrossEntropy, Focal, Huber, Squared
from lit_cs.nn import MLP
from lit_cs.tasks import Classifier, Regressor
from lit_cs.weighting import InverseClassFrequency, Uniform

COUNTS = np.array([81, 16, 1])
Y = torch.from_numpy(np.repeat(range(3), COUNTS))
LINEAR = {"network": partial(MLP, hidden_sizes=[]), "optimizer": partial(torch.optim.Adam, lr=0.05)}


def at_truth(values):
    return values[np.arange(len(Y)), Y]


@pytest.mark.parametrize(
    ("loss", "closed_form"),
    [
        (CrossEntropy(), lambda s: -np.log(at_truth(softmax(s, 1)))),
        (CrossEntropy(label_smoothing=0.3), lambda s: -((0.7 * np.eye(3)[Y] + 0.1) * np.log(softmax(s, 1))).sum(1)),
        (Focal(), lambda s: -((1 - at_truth(softmax(s, 1))) ** 2) * np.log(at_truth(softmax(s, 1)))),
        (LDAM(), lambda s: -np.log(at_truth(softmax(s - np.diag([0.5 / 3, 0.25, 0.5])[Y], 1)))),
        (LDAM(scale=30), lambda s: -np.log(at_truth(softmax(30 * (s - np.diag([0.5 / 3, 0.25, 0.5])[Y]), 1)))),
        (BalancedSoftmax(), lambda s: -np.log(at_truth(COUNTS * np.exp(s)) / (COUNTS * np.exp(s)).sum(1))),
    ],
)
def test_each_class_loss_is_its_closed_form(loss, closed_form):
    loss.setup(Given(torch.zeros(98, 1), Y, weighting=Uniform()).description)
    scores = torch.randn(98, 3, dtype=torch.float64)
    np.testing.assert_allclose(loss(scores, Y), closed_form(scores.numpy()), atol=1e-5)


def test_focal_loss_is_torchvision_s_and_has_a_gradient_at_certainty():
    z, y = torch.tensor([-2.0, 0.3, 200.0], requires_grad=True), torch.tensor([1, 0, 1])
    losses = Focal(gamma=0.5)(torch.stack([0 * z, z], 1), y)
    assert_close(losses, sigmoid_focal_loss(z, y.float(), alpha=-1, gamma=0.5))
    assert torch.autograd.grad(losses.sum(), z)[0].isfinite().all()


def test_the_plain_regression_losses_by_hand():
    scores, y = torch.tensor([[0.0, 3.0]]), torch.tensor([[0.5, 0.0]])
    assert [loss(scores, y).item() for loss in (Squared(), Absolute(), Huber())] == [4.625, 1.75, (0.125 + 2.5) / 2]


def test_balanced_mse_is_its_closed_form_for_normal_targets():
    y, loss = torch.from_numpy(norm.ppf(np.arange(0.5, 20_000) / 20_000)).float()[:, None], BalancedMSE()
    loss.setup(Given(torch.zeros(20_000, 1), 7 + 3 * y, weighting=Uniform()).description)
    scores, variance = torch.linspace(-2, 2, 9)[:, None], 0.25
    convolved = norm.logpdf(scores[:, 0], scale=np.sqrt(1 + variance)) + np.log(2 * np.pi * variance) / 2
    np.testing.assert_allclose(
        loss(scores, torch.ones(9, 1)), (scores[:, 0] - 1).square().numpy() + 2 * variance * convolved, atol=2e-3
    )


def test_balanced_mse_does_not_let_the_lowest_targets_run_away():
    y, loss = torch.cat([torch.zeros(30), 80 + 5 * torch.randn(970)])[:, None], BalancedMSE()
    loss.setup(data := Given(y, y, weighting=Uniform()).description)
    edge = torch.full((5, 1), -data.target_mean[0] / data.target_std[0])
    assert (loss(edge - torch.arange(5)[:, None], edge).diff() > 0).all()


def test_balanced_mse_undoes_the_shrinking_towards_common_targets():
    y = torch.randn(4000, 1)
    data = Given(y + 0.5 * torch.randn(4000, 1), y, weighting=Uniform(), batch_size=4000)
    for loss, slope in ((Squared(), 0.8), (BalancedMSE(), 1.0)):
        trainer(max_epochs=100).fit(task := Regressor(loss=loss, **LINEAR), data)
        assert task.model.table(task(torch.tensor([[1.0], [0.0]]))).diff(-1).iloc[0, 0] == pytest.approx(slope, 0.05)


def gaussians(rows):
    """One row in ten is rare. The true log-odds are 2x - 2 - ln 9, so the balanced boundary is at x = 1."""
    y = (torch.arange(rows) % 10 == 0).long()
    return TensorDataset(torch.randn(rows, 1) + 2 * y[:, None], y)


class Unweighted(Classifier):
    def training_step(self, batch, batch_idx):
        return nn.functional.cross_entropy(self(batch.x), batch.y)


@pytest.mark.filterwarnings("ignore:the weighting already balances")
@pytest.mark.parametrize(
    ("make", "options"),
    [
        (Classifier, {}),
        (partial(Classifier, loss=Focal()), {}),
        (partial(Classifier, loss=LDAM(max_margin=3)), {}),
        (partial(Classifier, loss=CrossEntropy(label_smoothing=0.1)), {}),
        (partial(Classifier, loss=BalancedSoftmax()), {}),
        (partial(Classifier, loss=BalancedSoftmax()), {"weighting": Uniform()}),
        (partial(Classifier, loss=BalancedSoftmax()), {"weighting": InverseClassFrequency(power=0.5), "val": None}),
        (partial(Classifier, loss=lambda scores, y: (scores.softmax(1)[:, 1] - y).square()), {}),
        (partial(Classifier, loss=nn.CrossEntropyLoss(torch.tensor([1.0, 9.0]))), {"weighting": Uniform()}),
        (partial(Classifier, loss=nn.functional.multi_margin_loss), {}),
        (Unweighted, {}),
        (Classifier, {"weights_from_epoch": 100}),
    ],
)
def test_probabilities_are_right_and_classes_are_balanced_once_under_any_loss(make, options, recwarn):
    data = DatasetModule(**{"train": gaussians(3000), "val": gaussians(3000), "batch_size": 3000} | options)
    tensors = data.splits
    data.splits = type(tensors)(
        **vars(tensors) | {name: in_memory(getattr(tensors, name)) for name in ("train", "val")}
    )
    trainer(max_epochs=80, check_val_every_n_epoch=80).fit(task := make(**LINEAR), data)
    x = torch.linspace(0, 3, 31)[:, None]
    probabilities, answers = task.model.predictions(task(x).detach()).values()
    assert_close(probabilities[:, 1], (2 * x[:, 0] - 2 - np.log(9)).sigmoid(), atol=0.08, rtol=0)
    assert x[answers.argmax()].item() == pytest.approx(1, abs=0.21)
    assert any("not calibrated" in str(warning.message) for warning in recwarn) == ("val" in options)


def in_memory(rows):
    return rows and type(rows)(rows.x[torch.arange(len(rows))], rows.y)


def test_balanced_softmax_says_when_the_weighting_leaves_it_nothing_to_do():
    with pytest.warns(DataWarning, match="already balances"):
        BalancedSoftmax().setup(Given(torch.zeros(98, 1), Y).description)


def test_deferred_reweighting_uses_the_weight_column_alone_until_its_epoch():
    column = torch.rand(98)
    loader = Given(torch.zeros(98, 1), Y, column, weights_from_epoch=2).train_dataloader()
    for epoch, weight in ((1, column), (2, column / Y.bincount(column)[Y])):
        loader.set_epoch(epoch)
        (batch,) = loader
        assert_close(batch.weight, (weight / weight.mean())[batch.index])


def test_a_loss_by_name_reaches_the_checkpoint(cli):
    run = cli.fit("--model.loss=Focal", "--model.loss.gamma=1", "--trainer.max_epochs=2")
    assert run.config["model"]["init_args"]["loss"] == {"class_path": "lit_cs.losses.Focal", "init_args": {"gamma": 1}}
    cli("test", f"--ckpt_path={run.best}")
    assert f"{run.results['test/loss']:.4f}" in cli.out


@pytest.mark.parametrize(
    ("loss", "message"),
    [(lambda scores, y: scores.mean(), "one value for each row"), (Huber(), "numeric target"), (Focal, "an object")],
)
def test_a_loss_that_cannot_serve_is_refused(loss, message):
    with pytest.raises(UserError, match=message):
        trainer(max_epochs=1).fit(Classifier(loss=loss), Given(torch.zeros(98, 1), Y))
