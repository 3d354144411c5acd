"""With LIT_CS_TEST_DEVICE=cpu these run on the CPU, which checks only the tests themselves."""

import copy
import os
from filecmp import cmpfiles

import every_task
import pandas as pd
import pytest
import torch
from every_task import RECIPES, SCRIPTS
from helpers import TRAIN, finish, only_run, start, trainer
from pytorch_lightning import Callback
from torch import nn
from torch.testing import assert_close
from torch.utils.data import TensorDataset

import lit_cs
from lit_cs.data import DatasetModule
from lit_cs.nn import convert_batchnorm
from lit_cs.tasks import Classifier, MultiLabelClassifier, Regressor, TotalsRegressor

DEVICE = os.environ.get("LIT_CS_TEST_DEVICE", "cuda")
ON_CPU = DEVICE == "cpu"
ON_DEVICE = f"--trainer.accelerator={DEVICE}"
FLOAT64 = "--trainer.precision=64-true"
pytestmark = pytest.mark.skipif(not (ON_CPU or torch.cuda.is_available()), reason="needs a CUDA device")


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float16, 1e-2), (torch.bfloat16, 5e-2)], ids=str
)
@pytest.mark.parametrize("layout", ["rows", "images", "channels last"])
def test_the_layer_gives_the_cpu_s_float64_result(layout, dtype, tolerance):
    x, weight = (torch.randn((128, 20) if layout == "rows" else (128, 20, 7, 9)) + 3).to(dtype), torch.rand(128) * 1000
    x = x.to(memory_format=torch.channels_last) if layout == "channels last" else x
    layer = convert_batchnorm(nn.BatchNorm1d(20) if layout == "rows" else nn.BatchNorm2d(20))
    upstream, results = torch.randn_like(x), []
    for network, rows in ((copy.deepcopy(layer).to(DEVICE), x.to(DEVICE, copy=True)), (layer.double(), x.double())):
        output = network(rows.requires_grad_(), weight.to(rows.device))
        gradients = torch.autograd.grad(output, [rows, network.weight], upstream.to(rows))
        results.append([value.cpu().double() for value in (output, *gradients, network.running_var)])
    assert_close(*results, rtol=tolerance, atol=tolerance)


class NoSynchronisation(Callback):
    """From the second step, as the first moves constants, to the last. A batch's transfer may wait."""

    steps = 0

    def setup(self, trainer, *args, **kwargs):
        transfer = trainer.strategy.batch_to_device

        def unwatched(*args, **kwargs):
            self.watch(False)
            batch = transfer(*args, **kwargs)
            self.watch(trainer.training and trainer.global_step > 0)
            return batch

        trainer.strategy.batch_to_device = unwatched

    def watch(self, is_on):
        self.steps += is_on
        if not ON_CPU:
            torch.cuda.set_sync_debug_mode("error" if is_on else "default")

    def on_train_batch_end(self, *args):
        self.watch(False)

    on_exception = on_train_batch_end


@pytest.mark.parametrize("folds", [0, 3])
@pytest.mark.parametrize("kind", [Classifier, Regressor, TotalsRegressor, MultiLabelClassifier])
@pytest.mark.parametrize("network", [lit_cs.nn.CNN, lit_cs.nn.TableNet, lit_cs.nn.TableEnsemble])
def test_a_training_step_never_waits_for_the_device(kind, network, folds):
    y = {
        Classifier: torch.arange(256) % 2,
        Regressor: torch.randn(256, 1),
        TotalsRegressor: torch.randn(256, 1).relu(),
        MultiLabelClassifier: torch.rand(256, 2).round(),
    }[kind]
    data = DatasetModule(train=TensorDataset(torch.rand(256, 1, 8, 8), y), batch_size=32, folds=folds, val_fraction=0)
    watch = NoSynchronisation()
    trainer(accelerator=DEVICE, devices=1, max_epochs=1, callbacks=[watch]).fit(
        kind(network=network, averaging=0.9), data
    )
    assert watch.steps == 7


@pytest.mark.parametrize("name", RECIPES)
def test_a_run_equals_the_cpu_s_and_its_checkpoint_predicts_on_either(name, cli):
    every_task.write_files()
    on_device = cli.fit(*RECIPES[name], FLOAT64, ON_DEVICE, "--report=true")
    assert on_device.results == pytest.approx(cli.fit(*RECIPES[name], FLOAT64).results, abs=1e-6)
    predict = ["predict", f"--ckpt_path={on_device.best}"]
    cli(*predict, *every_task.files_for(name, "device"), ON_DEVICE)
    cli(*predict, *every_task.files_for(name, "host"))
    if name == "masks":
        assert len(cmpfiles("device-masks", "host-masks", os.listdir("scans/masks"), shallow=False)[0]) == 14
    else:
        pd.testing.assert_frame_equal(pd.read_csv("device.csv"), pd.read_csv("host.csv"))


@pytest.mark.parametrize("name", SCRIPTS)
def test_own_code_predicts_what_it_does_on_the_cpu(name):
    on_device = SCRIPTS[name](accelerator=DEVICE, devices=1, precision="64-true")
    pd.testing.assert_frame_equal(on_device, SCRIPTS[name](precision="64-true"), atol=1e-6)


@pytest.mark.parametrize("precision", ["16-mixed", "bf16-mixed"])
@pytest.mark.parametrize("name", [name for name in RECIPES if name != "prototypes"])
def test_each_recipe_trains_in_mixed_precision_with_clipping(name, precision, cli):
    every_task.write_files()
    run = cli.fit(*RECIPES[name], ON_DEVICE, f"--trainer.precision={precision}", "--trainer.gradient_clip_val=1")
    assert run.results["test/loss"] > 0


@pytest.mark.parametrize(
    "flag", ["--trainer.precision=16-mixed", "--trainer.precision=bf16-mixed", "--model.compile=true"]
)
def test_a_convolutional_network_learns_in_mixed_precision_and_compiled(flag, cli):
    assert cli.fit(ON_DEVICE, flag, "--model.network=lit_cs.nn.CNN").results["test/balanced_accuracy"] > 0.7


@pytest.mark.skipif(not ON_CPU and torch.cuda.device_count() < 2, reason="needs two CUDA devices")
@pytest.mark.parametrize("name", ["blend", "totals", "labels", "prototypes", "frozen backbone", "masks"])
def test_two_gpus_give_one_s_model(name, cli):
    every_task.write_files()
    two = [*every_task.on_each_of(2, name), "--trainer.devices=2", "--trainer.default_root_dir=two"]
    finish(start(*TRAIN, "fit", *two, *every_task.EXACT, ON_DEVICE))
    one = cli.fit(*RECIPES[name], FLOAT64, ON_DEVICE)
    # Each process samples its own crops for batch norm's inference statistics.
    compared = [key for key in one.state() if name != "masks" or "running" not in key]
    assert_close(*([run.state()[key] for key in compared] for run in (only_run("two"), one)), rtol=0, atol=1e-6)
