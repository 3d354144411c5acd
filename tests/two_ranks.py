"""Run by test_distributed.py in each of two processes: the layers and loaders against one process's results."""

import copy
import os
from functools import partial
from unittest import mock

import pandas as pd
import torch
import torch.distributed as dist
from helpers import Given, rare_rows, trainer
from own_parts import OwnModule, OwnSteps
from torch import nn
from torch.testing import assert_close
from torch.utils.data import TensorDataset

from lit_cs import metrics
from lit_cs.callbacks import CostSensitive
from lit_cs.data import DatasetModule, Sampler
from lit_cs.losses import DiceCrossEntropy
from lit_cs.nn import CNN, MLP, convert_batchnorm, recalibrate, sample_weights
from lit_cs.tasks import Classifier


def backward(network, x, weight):
    with sample_weights(network, weight):
        (network(x).sin().sum(1) @ weight).backward()
    return [parameter.grad for parameter in network.parameters()]


def layer_case(network, x):
    network, weight = convert_batchnorm(network).double(), torch.tensor([100, 1, 1, 1, 0, 3, 1], dtype=torch.float64)
    alone, recalibrated = copy.deepcopy(network), copy.deepcopy(network)
    gradients = backward(alone, x, weight)
    recalibrate(recalibrated, x, weight)

    def check():
        for cut in (3, 1, 0):  # uneven; the heavy row alone; a rank with no row
            shared, own = copy.deepcopy(network), slice(cut, None) if dist.get_rank() else slice(cut)
            with mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce) as collective:
                parts = backward(shared, x[own], weight[own])
            assert collective.call_count == 2 * 2  # two layers, two directions
            for part in parts:
                dist.all_reduce(part)
            assert_close(parts, gradients, rtol=1e-10, atol=1e-10)
            assert_close(shared.state_dict(), alone.state_dict(), rtol=1e-10, atol=1e-10)
            recalibrate(shared, x[own], weight[own])
            assert_close(dict(shared.named_buffers()), dict(recalibrated.named_buffers()) | counts(shared))

    return check


def positions_case():
    """With a 0/1 mask, against nn.BatchNorm1d on the unmasked positions of both processes."""
    x, upstream = torch.randn(2, 5, 3, 6, dtype=torch.float64)
    mask = torch.rand(5, 6) < 0.6
    mask[0] = False
    plain = nn.BatchNorm1d(3).double()
    layer = convert_batchnorm(copy.deepcopy(plain), unbiased=False)
    kept = x.mT[mask].requires_grad_()
    expected = plain(kept)
    expected.backward(upstream.mT[mask])

    def check():
        for cut in (3, 1, 0):  # uneven; a process with no unmasked position; one with no row
            own = slice(cut, None) if dist.get_rank() else slice(cut)
            shared, part = copy.deepcopy(layer), x[own].clone().requires_grad_()
            with sample_weights(shared, torch.ones(len(part)), positions=mask[own]):
                output = shared(part)
            output.backward(upstream[own] * mask[own, None])
            place = slice(mask[:cut].sum(), None) if dist.get_rank() else slice(mask[:cut].sum())
            assert_close([output.mT[mask[own]], part.grad.mT[mask[own]]], [expected[place], kept.grad[place]])
            dist.all_reduce(shared.weight.grad)
            assert_close([shared.weight.grad, shared.running_var], [plain.weight.grad, plain.running_var])

    return check


def dice_case():
    scores, y = torch.randn(4, 2, 5, 5, requires_grad=True), torch.randint(2, (4, 5, 5))
    loss = DiceCrossEntropy()
    loss.commonest = 0
    (expected,) = torch.autograd.grad(loss(scores, y).mean(), scores)

    def check():
        own = slice(dist.get_rank(), None, 2)
        (gradient,) = torch.autograd.grad(loss(scores[own], y[own]).mean(), scores)
        assert_close(gradient[own] / 2, expected[own])

    return check


def parts_case(layers):
    x, weight = torch.randn(301, 3, dtype=torch.float64), torch.rand(301, dtype=torch.float64)
    network = convert_batchnorm(MLP([3], 2, hidden_sizes=[4] * layers)).double()
    recalibrate(expected := copy.deepcopy(network), x, weight)

    def check():
        own = slice(dist.get_rank(), None, 2)
        recalibrate(network, x[own], weight[own], batch_size=10)
        assert_close(network.state_dict(), expected.state_dict(), rtol=0, atol=1e-9 if layers < 5 else 0.1)

    return check


def own_module_case():
    x, y, _ = rare_rows(400)
    module = OwnModule()

    def predictions(batch_size, **options):
        data = DatasetModule(train=TensorDataset(x, y), val_fraction=0.25, batch_size=batch_size)
        callback = CostSensitive(costs={1: {0: 20}})
        trainer(max_epochs=2, callbacks=[callback], precision="64-true", **options).fit(copy.deepcopy(module), data)
        return callback.predict(x)

    expected = predictions(100)
    return lambda: pd.testing.assert_frame_equal(predictions(50, devices=2, strategy="ddp"), expected, atol=1e-6)


def own_step_case():
    """Folds of 11 rows in steps of at most 2, so that the second process is sometimes left without a row."""
    x, y = torch.randn(33, 3), torch.arange(33) % 2
    fold = Given(x, y, folds=3).fold

    def check():
        members = []
        for change in (0, 9):
            torch.manual_seed(0)
            data = Given(x + change * (fold == 0)[:, None], y, folds=3, batch_size=1, standardize=False)
            task = OwnSteps(network=partial(MLP, hidden_sizes=[]))
            trainer(max_epochs=1, devices=2, strategy="ddp").fit(task, data)
            members.append(task.model.network[0].state_dict())
            assert task.evaluations["val"].rows.index.tolist() == list(range(33))
        assert_close(*members)

    return check


def counts(network):
    return {name: value for name, value in network.named_buffers() if name.endswith("num_batches_tracked")}


def metric_case():
    y, weight, probabilities = torch.arange(9) % 3, torch.rand(9), torch.rand(9, 3).softmax(1)
    kinds = [partial(metrics.BalancedAccuracy, num_classes=3), metrics.Brier, metrics.AUROC]
    expected = [kind()(probabilities, y, weight) for kind in kinds]

    def check():
        own = slice(2, None) if dist.get_rank() else slice(2)
        for kind, value in zip(kinds, expected, strict=True):
            (metric := kind()).update(probabilities[own], y[own], weight[own])
            assert_close(metric.compute(), value)

    return check


class Backwards(Sampler):
    def epoch(self, y, batch_size, generator):
        return torch.arange(len(y)).flip(0), None


def check_a_custom_sampler_is_shared_out():
    (batch,) = Given(torch.randn(8, 2), torch.arange(8) % 2, sampler=Backwards(), batch_size=4).train_dataloader()
    assert batch.index.tolist() == [[7, 5, 3, 1], [6, 4, 2, 0]][dist.get_rank()]


def loss_case():
    data = Given(torch.randn(4, 2), torch.tensor([0, 1, 0, 1]), torch.tensor([100.0, 1, 1, 1]), batch_size=4)
    task = Classifier(network=lambda shape, outputs: nn.Linear(2, 2))
    task.build(data.description)
    expected = task.training_step(next(iter(data.train_dataloader())), 0).detach()

    def check():
        loss = task.training_step(next(iter(data.train_dataloader())), 0).detach()
        dist.all_reduce(loss)
        assert_close(loss / 2, expected)

    return check


if __name__ == "__main__":
    torch.manual_seed(0)
    launched = {name: os.environ.pop(name) for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE")}
    # Each case works out its expected values now, before there is a process group.
    checks = [
        layer_case(MLP([3], 2, hidden_sizes=[5, 4]), torch.randn(7, 3, dtype=torch.float64)),
        layer_case(CNN([2, 6, 6], 2, channels=[3, 4]), torch.randn(7, 2, 6, 6, dtype=torch.float64)),
        positions_case(),
        dice_case(),
        parts_case(2),
        parts_case(6),
        own_module_case(),
        own_step_case(),
        loss_case(),
        metric_case(),
        check_a_custom_sampler_is_shared_out,
    ]
    os.environ |= launched
    dist.init_process_group("gloo")
    for check in checks:
        check()
    dist.destroy_process_group()
    print(f"{len(checks)} checks passed")
