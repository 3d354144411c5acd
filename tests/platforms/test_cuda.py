import copy

import pandas as pd
import pytest
import torch
from helpers import CLASSIFIER, PROTOTYPES, REGRESSOR, TRAIN, Given, finish, only_run, start, trainer
from pytorch_lightning import Callback
from torch import nn
from torch.testing import assert_close

import lit_cs
from lit_cs.nn import convert_batchnorm
from lit_cs.tasks import Classifier, Regressor

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
CUDA = "--trainer.accelerator=cuda"


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float16, 1e-2), (torch.bfloat16, 5e-2)], ids=str
)
@pytest.mark.parametrize("layout", ["rows", "images", "channels last"])
def test_the_layer_gives_the_cpu_s_float64_result(layout, dtype, tolerance):
    x, weight = (torch.randn((128, 20) if layout == "rows" else (128, 20, 7, 9)) + 3).to(dtype), torch.rand(128) * 1000
    x = x.to(memory_format=torch.channels_last) if layout == "channels last" else x
    layer = convert_batchnorm(nn.BatchNorm1d(20) if layout == "rows" else nn.BatchNorm2d(20))
    upstream, results = torch.randn_like(x), []
    for network, rows in ((copy.deepcopy(layer).cuda(), x.cuda()), (layer.double(), x.double())):
        output = network(rows.requires_grad_(), weight.to(rows.device))
        gradients = torch.autograd.grad(output, [rows, network.weight], upstream.to(rows))
        results.append([value.cpu().double() for value in (output, *gradients, network.running_var)])
    assert_close(*results, rtol=tolerance, atol=tolerance)


class NoSynchronisation(Callback):
    steps = 0

    def on_train_batch_start(self, trainer, *args):
        if trainer.global_step:  # the first step moves constants to the device
            torch.cuda.set_sync_debug_mode("error")
            self.steps += 1

    def on_train_batch_end(self, *args):
        torch.cuda.set_sync_debug_mode("default")

    on_exception = on_train_batch_end


@pytest.mark.parametrize("folds", [0, 3])
@pytest.mark.parametrize("kind", [Classifier, Regressor])
@pytest.mark.parametrize("network", [lit_cs.nn.CNN, lit_cs.nn.TableNet, lit_cs.nn.TableEnsemble])
def test_a_training_step_never_waits_for_the_device(kind, network, folds):
    y, watch = torch.arange(256) % 2 if kind is Classifier else torch.randn(256, 1), NoSynchronisation()
    data = Given(torch.rand(256, 1, 8, 8), y, batch_size=32, folds=folds)
    trainer(accelerator="cuda", devices=1, max_epochs=1, callbacks=[watch]).fit(
        kind(network=network, averaging=0.9), data
    )
    assert watch.steps == 7


@pytest.mark.parametrize(
    "recipe",
    [[*CLASSIFIER, "--model.network.noise=0"], [*REGRESSOR, "--model.network.noise=0"], PROTOTYPES],
    ids=["classifier", "regressor", "mbb"],
)
def test_a_run_equals_the_cpu_s_and_its_checkpoint_predicts_on_either(recipe, cli, loans):
    on_cuda, on_cpu = (
        cli.fit(*recipe, "--trainer.precision=64-true", *flags) for flags in ([CUDA, "--report=true"], [])
    )
    assert on_cuda.results == pytest.approx(on_cpu.results, abs=1e-6)
    pd.testing.assert_frame_equal(cli.predict(on_cuda, "loans.csv", CUDA), lit_cs.load(on_cuda.best).predict(loans))


@pytest.mark.parametrize(
    "flag", ["--trainer.precision=16-mixed", "--trainer.precision=bf16-mixed", "--model.compile=true"]
)
def test_a_convolutional_network_learns_in_mixed_precision_and_compiled(flag, cli):
    assert cli.fit(CUDA, flag, "--model.network=lit_cs.nn.CNN").results["test/balanced_accuracy"] > 0.7


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_two_gpus_give_one_s_model(cli, loans):
    recipe = [*CLASSIFIER, CUDA, "--model.network.noise=0", "--trainer.precision=64-true"]
    two = ["--trainer.devices=2", "--data.batch_size=64", "--trainer.default_root_dir=two"]
    finish(start(*TRAIN, "fit", *recipe, *two))
    assert_close(only_run("two").state(), cli.fit(*recipe, "--data.batch_size=128").state(), rtol=0, atol=1e-6)
