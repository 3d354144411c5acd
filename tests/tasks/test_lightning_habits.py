"""Lightning's own flags and ways do here what they do anywhere."""

import sys
import types
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml
from helpers import Given, doubts, forked, on_ranks, rare_rows, trainer
from pytorch_lightning import Callback
from torch import nn
from torch.nn.functional import cosine_similarity, cross_entropy
from torch.testing import assert_close

import lit_cs
from lit_cs import UserError
from lit_cs.data import VisionDataModule
from lit_cs.losses import LDAM
from lit_cs.nn import MLP
from lit_cs.tasks import Classifier

DIGITS = ["--config=configs/digits.yaml", "--trainer.max_epochs=1"]
SMALL = partial(MLP, hidden_sizes=[8])


def rare_data(rows=200, **options):
    return Given(*rare_rows(rows)[:2], **options)


def test_a_limit_on_held_out_batches_takes_each_class_s_share():
    task, data = Classifier(network=SMALL), VisionDataModule(val_fraction=0.3, batch_size=63)
    fit = trainer(max_epochs=1, limit_val_batches=0.5, limit_test_batches=2)
    fit.fit(task, data)
    fit.test(task, data, verbose=False)
    for split, expected in (("val", 18.9), ("test", 12.6)):
        assert (task.evaluations[split].rows.y.bincount() - expected).abs().max() < 2


class Batches(Callback):
    def on_fit_start(self, *_):
        self.indices = []

    def on_train_batch_start(self, trainer, module, batch, _):
        self.indices.append(batch.index.tolist())


def test_overfitting_repeats_one_batch():
    trainer(max_epochs=3, overfit_batches=1, callbacks=[seen := Batches()]).fit(Classifier(), rare_data(batch_size=16))
    assert seen.indices == seen.indices[:1] * 3


def test_a_development_run_warns_of_nothing_and_a_profiler_prints(cli, caplog, monkeypatch):
    monkeypatch.setattr(sys.modules["pytorch_lightning"]._logger, "propagate", True)
    cli.fit(*DIGITS, "--trainer.fast_dev_run=true", "--trainer.profiler=simple", "--data.imbalance=null")
    assert "warning" not in cli.err and "FIT Profiler Report" in caplog.text


@pytest.mark.parametrize(
    ("flags", "steps"),
    [(["--trainer.max_steps=13"], [9, 13]), (["--trainer.check_val_every_n_epoch=2"], [18, 27])],
    ids=["max_steps", "every other epoch"],
)
def test_the_last_step_is_validated(flags, steps, cli):
    run = cli.fit(*DIGITS, "--trainer.max_epochs=3", "--data.batch_size=60", *flags)
    assert run.history.dropna(subset="val/loss")["step"].tolist() == steps
    assert run.results["val/loss"] == pytest.approx(run.history["val/loss"].iloc[-1], rel=1e-4)
    assert run.results["best_epoch"] == run.history["epoch"].iloc[-1]


def test_any_logger_gets_the_config(cli):
    run = cli.fit(*DIGITS, "--trainer.logger=CSVLogger", "--trainer.logger.save_dir=logs")
    (saved,) = Path("logs").rglob("hparams.yaml")
    assert yaml.safe_load(saved.read_text()) == run.config


def warm_up(optimizer):
    schedulers = torch.optim.lr_scheduler
    stages = [schedulers.LinearLR(optimizer, 0.5, total_iters=1), schedulers.ExponentialLR(optimizer, 0.1)]
    return schedulers.SequentialLR(optimizer, stages, [1])


def test_sequential_lr_in_a_config_shows_a_way_that_works(cli):
    given = "{class_path: SequentialLR, init_args: {schedulers: [LinearLR, ExponentialLR], milestones: [1]}}"
    for scheduler in (given, "SequentialLR"):
        assert "--model.scheduler my_module.schedule" in cli.refusal("fit", *DIGITS, f"--model.scheduler={scheduler}")
    run = cli.fit(*DIGITS, "--trainer.max_epochs=2", f"--model.scheduler={__name__}.warm_up")
    cli("fit", f"--ckpt_path={run.last}", "--trainer.max_epochs=3", f"--allow_modules={__name__}")
    assert run.history["train/learning_rate"].tolist() == pytest.approx([0.001, 0.002, 0.0002])


class Pair(nn.Linear):
    def forward(self, x):
        return super().forward(x), x


def test_a_network_that_returns_a_tuple_is_shown_the_way():
    with pytest.raises(UserError, match=r"self\.model\.call"):
        trainer(max_epochs=1).fit(Classifier(network=lambda shape, outputs: Pair(*shape, outputs)), rare_data())


class TwoViews(Classifier):
    def training_step(self, batch, batch_idx):
        with self.model.joined_views(2):
            first, second = self(torch.cat([batch.x, batch.x.flip(1)])).chunk(2)
        return self.batch_loss(self.row_losses(first, batch.y) + (first - second).square().mean(1), batch)


class JoinedAnyway(Classifier):
    def training_step(self, batch, batch_idx):
        scores = self(torch.cat([batch.x, batch.x.flip(1)]))
        return self.batch_loss(self.row_losses(scores[: len(batch.y)], batch.y), batch)


def with_two_views(devices):
    found = []
    for kind, weighted, folds in ((TwoViews, True, 0), (TwoViews, True, 2), (JoinedAnyway, False, 0)):
        torch.manual_seed(0)
        task = kind(network=SMALL, weighted_batch_norm=weighted)
        fit = trainer(max_epochs=1, devices=devices, strategy="ddp" if devices > 1 else "auto", precision="64-true")
        with doubts() as said:
            fit.fit(task, rare_data(batch_size=64 // devices, folds=folds))
        assert not any("more rows than its batch" in one for one in said)
        found.append({name: value.detach() for name, value in task.named_parameters()})
    return found


def test_two_views_in_one_tensor_train_alike_on_one_device_and_on_two():
    Path("script.py").write_text(
        f"import torch, os, {__name__} as own\ntorch.save(own.with_two_views(2), os.environ['LOCAL_RANK'])"
    )
    on_ranks(2, Path("script.py"))
    assert_close(torch.load("0"), with_two_views(1), rtol=0, atol=1e-8)
    with pytest.raises(UserError, match="joined_views"):
        trainer(max_epochs=1).fit(JoinedAnyway(), rare_data())


def in_a_notebook():
    task, x = Classifier(costs={1: {0: 5}}), rare_rows(20)[0]
    keeper = sys.modules["pytorch_lightning"].callbacks.ModelCheckpoint(".", "saved")
    options = {"devices": 2, "strategy": "ddp_notebook", "callbacks": [keeper], "enable_checkpointing": True}
    trainer(max_epochs=1, **options).fit(task, rare_data(folds=2))
    pd.testing.assert_frame_equal(task.cost_sensitive.predict(x), lit_cs.load("saved.ckpt").predict(x))


@pytest.mark.skipif(sys.platform != "linux", reason="ddp_notebook forks")
def test_a_task_predicts_after_ddp_notebook():
    Path("script.py").write_text(f"import {__name__} as own\nown.in_a_notebook()")
    process = forked(Path("script.py"))
    process.join(120)
    assert process.exitcode == 0, Path("stderr.txt").read_text()


def test_a_checkpoint_loads_from_an_address_of_fsspec():
    task, fit, x = Classifier(), trainer(max_epochs=1), rare_rows(5)[0]
    fit.fit(task, rare_data())
    fit.save_checkpoint("memory://models/one.ckpt")
    assert lit_cs.load("memory://models/one.ckpt").predict(x).equals(task.cost_sensitive.predict(x))
    trainer(max_epochs=1).fit(Classifier(init_from="memory://models/one.ckpt"), rare_data())
    with pytest.raises(UserError, match="no checkpoint file memory://models/other"):
        lit_cs.load("memory://models/other.ckpt")


def test_beside_the_package_lightning_the_right_import_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "lightning.pytorch", types.ModuleType("lightning.pytorch"))
    with pytest.warns(lit_cs.DataWarning, match="Import those from pytorch_lightning"):
        Classifier()


def test_ldam_under_a_cosine_head_is_the_paper_s_loss_and_its_checkpoint_loads():
    x, y, _ = rare_rows(200)
    task, fit = Classifier(network=SMALL, cosine_head=30, loss=LDAM()), trainer(max_epochs=1)
    fit.fit(task, Given(x, y))
    *body, head = task.eval().model.network
    features = nn.Sequential(*body)(task.model.standardized(x))
    cosines = cosine_similarity(features[:, None], head.weight, dim=2)
    margins = 0.5 * (y.bincount().min() / y.bincount()) ** 0.25
    expected = cross_entropy(30 * (cosines - margins.diag()[y]), y, reduction="none")
    assert_close(task.row_losses(task(x), y), expected, rtol=1e-4, atol=1e-4)
    fit.save_checkpoint("cosine.ckpt")
    assert lit_cs.load("cosine.ckpt").predict(x).equals(task.cost_sensitive.predict(x))
    with pytest.raises(UserError, match="leave LDAM's scale at 1"):
        trainer(max_epochs=1).fit(Classifier(cosine_head=30, loss=LDAM(scale=30)), Given(x, y))


def test_a_second_stage_inherits_a_cosine_head_or_turns_a_linear_one_into_it(cli):
    flags = ["--config=configs/digits.yaml", "--trainer.max_epochs=1"]
    linear = cli.fit(*flags).best
    stage = [*flags, "--model.train_only=last", "--model.optimizer.lr=0"]
    cosine = cli.fit(*stage, f"--model.init_from={linear}", "--model.cosine_head=16").best
    inherited = cli.fit(*stage, f"--model.init_from={cosine}").best
    before, after = (list(lit_cs.load(path).model.network.modules())[-1] for path in (linear, inherited))
    assert after.scale == 16 and after.weight.equal(before.weight)


@pytest.mark.parametrize(("flag", "epoch"), [("--data.weights_from_epoch=2", 2), ("--checkpoints.monitor=null", 3)])
def test_the_best_epoch_is_a_weighted_one_and_with_no_monitor_the_last(flag, epoch, cli):
    flags = ["--config=configs/digits.yaml", "--trainer.max_epochs=4", "--checkpoints.monitor=val/loss"]
    run = cli.fit(*flags, "--checkpoints.mode=max", flag)
    assert run.results["best_epoch"] == epoch
