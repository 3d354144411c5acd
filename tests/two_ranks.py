"""Run by test_distributed.py in each of two processes, with every collective under NCCL's rules.

The layers and loaders are set against one process's results here, and the commands' files by the test.
"""

import copy
import json
import os
import time
from functools import partial
from pathlib import Path
from unittest import mock

import every_task
import pandas as pd
import stand_in
import torch
import torch.distributed as dist
from helpers import Given, trainer
from nccl import rules_of_nccl
from own_parts import OwnSteps
from pytorch_lightning import Callback
from pytorch_lightning.strategies import DDPStrategy
from torch import nn
from torch.testing import assert_close

from lit_cs import metrics
from lit_cs._util import distributed
from lit_cs.cli import main
from lit_cs.data import Sampler, TableDataModule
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


def script_case(script):
    expected = script(100, precision="64-true")
    two = {"devices": 2, "strategy": "ddp", "precision": "64-true"}
    return lambda: pd.testing.assert_frame_equal(script(50, **two), expected, atol=1e-6)


def own_step_case():
    """Folds of 11 rows in steps of at most 2, so that the second process is sometimes left without a row."""
    x, y = torch.randn(33, 3), torch.arange(33) % 2
    fold = Given(x, y, folds=3).cross_fit.fold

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


def check_tensors_that_are_not_contiguous():
    """Such as the statistics of images whose channels came last."""
    values = torch.arange(6.0).view(2, 3).T
    own = values * (1 + dist.get_rank())
    assert not own.is_contiguous()
    assert_close(distributed.summed(own), 3 * values)
    distributed.copy_from_first(own)
    assert_close(own, values)


class Disagreeing(Callback):
    """The first process's figure is best in epoch 1. The other's improves for ever."""

    def on_validation_epoch_end(self, trainer, module):
        epoch = trainer.current_epoch
        module.log("val/own", float(abs(epoch - 1) if trainer.is_global_zero else -epoch))


class SecondStops(Callback):
    def on_train_epoch_end(self, trainer, module):
        trainer.should_stop = not trainer.is_global_zero


class LoadsTogether(TableDataModule):
    """It loads only if the other process is loading too, and after `prepare_data`."""

    def prepare_data(self):
        Path("prepared").touch(exist_ok=self.trainer.state.fn != "fit")

    def load_splits(self):
        assert Path("prepared").exists()
        Path(f"loading-{dist.get_rank()}").touch()
        deadline = time.monotonic() + 100
        while not Path(f"loading-{1 - dist.get_rank()}").exists():
            assert time.monotonic() < deadline, "the other process waits for this one to load"
            time.sleep(0.01)
        return super().load_splits()


def average_gradients(strategy, loss):
    for parameter in strategy.lightning_module.parameters():
        if parameter.grad is not None:
            parameter.grad.copy_(distributed.summed(parameter.grad) / 2)


def check_collectives_on_a_device():
    """DDP's own code cannot run on the stand-in, so `average_gradients` takes its place."""
    flags = [*stand_in.FLAGS, *every_task.NO_ANALYSIS, "--trainer.devices=2"]
    without_ddp = mock.patch.multiple(DDPStrategy, configure_ddp=lambda _: None, post_backward=average_gradients)
    with without_ddp, stand_in.Factories():
        for name in ("blend", "prototypes", "frozen backbone", "masks"):  # the others add no collective
            main(["fit", *every_task.on_each_of(2, name), *flags, f"--trainer.default_root_dir=device/{name}"])
        for script in every_task.SCRIPTS.values():
            script(50, accelerator="standin", devices=2, strategy="ddp", inference_mode=False)


if __name__ == "__main__":
    torch.manual_seed(0)
    rank = os.environ.pop("LOCAL_RANK")
    # Each case works out its expected values now, before there is a process group.
    checks = [
        layer_case(MLP([3], 2, hidden_sizes=[5, 4]), torch.randn(7, 3, dtype=torch.float64)),
        layer_case(CNN([2, 6, 6], 2, channels=[3, 4]), torch.randn(7, 2, 6, 6, dtype=torch.float64)),
        positions_case(),
        dice_case(),
        parts_case(2),
        parts_case(6),
        *map(script_case, every_task.SCRIPTS.values()),
        own_step_case(),
        loss_case(),
        metric_case(),
        check_a_custom_sampler_is_shared_out,
        check_tensors_that_are_not_contiguous,
    ]
    os.environ["LOCAL_RANK"] = rank
    dist.init_process_group("gloo", rank=int(rank), world_size=2)
    for check in [*checks, *(partial(main, command) for command in json.loads(Path("commands.json").read_bytes()))]:
        with rules_of_nccl("cpu"):
            check()
    with rules_of_nccl(stand_in.DEVICE.type):
        check_collectives_on_a_device()
    dist.destroy_process_group()
    print(f"{len(checks)} checks passed", flush=True)
