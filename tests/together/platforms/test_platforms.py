"""What clusters and other systems do differently, as far as one Linux machine can show it."""

import json
import os
import shutil
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import ROOT, Given, rare_rows, rare_table, trainer
from own_parts import OwnModule
from pytorch_lightning.accelerators import MPSAccelerator
from pytorch_lightning.loggers import CSVLogger
from pytorch_lightning.plugins import MixedPrecision
from pytorch_lightning.utilities import rank_zero_only
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

import lit_cs
from lit_cs import UserError
from lit_cs.callbacks import CostSensitive
from lit_cs.data import DatasetModule, TableDataModule
from lit_cs.estimators import NetClassifier
from lit_cs.tasks import Classifier, Regressor

SLURM = {"SLURM_NTASKS": "1", "SLURM_JOB_NAME": "job", "SLURM_JOB_ID": "7", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}


@pytest.fixture
def slurm(monkeypatch):
    for name, value in (SLURM | {"SLURM_NODEID": "0", "SLURM_NODELIST": "127.0.0.1"}).items():
        monkeypatch.setenv(name, value)


def test_after_a_requeue_the_best_checkpoint_is_still_the_one_scored(cli, slurm):
    run = cli.fit("--trainer.max_epochs=1")
    shutil.copy(run.last, run.folder / "hpc_ckpt_1.ckpt")
    cli("fit", f"--ckpt_path={run.last}", "--trainer.max_epochs=4")
    assert run.results == cli.fit("--trainer.max_epochs=4").results


def test_one_task_for_several_devices_is_refused(cli, slurm):
    assert "--ntasks-per-node" in cli.refusal("fit", "--trainer.devices=4")


def test_one_process_trains_in_a_job_of_many_tasks(cli, slurm, monkeypatch):
    os.environ |= {"SLURM_NTASKS": "8", "SLURM_STEP_NUM_TASKS": "8"}
    monkeypatch.setattr(rank_zero_only, "rank", 3)  # as Lightning sets it when the fourth task imports it
    assert cli.fit("--trainer.max_epochs=1").results and "8 tasks runs alone" in cli.err
    assert "--ntasks-per-node=4" in cli.refusal("fit", "--trainer.devices=4", "--trainer.num_nodes=2")
    table, _ = rare_table(200)
    y = table.pop("status")
    estimator = NetClassifier(options={"trainer.max_epochs": 1, "model.blend": [], "data.folds": 2})
    assert len(estimator.fit(table, y).predict(table)) == 200


def test_on_a_mac_float64_runs_on_the_cpu(cli, monkeypatch):
    monkeypatch.setattr(MPSAccelerator, "is_available", lambda: True)
    cli.fit("--trainer.max_epochs=1", "--trainer.precision=64-true", "--trainer.accelerator=auto")
    assert "1 x cpu, at precision 64-true" in cli.out


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
def test_a_fused_optimizer_clips_in_mixed_precision_as_a_plain_one_does(precision):
    x, y, _ = rare_rows(64)

    def parameters(*, fused, clip):
        torch.manual_seed(0)
        scaler = torch.amp.GradScaler("cpu", init_scale=64) if precision == "16-mixed" else None
        task = Classifier(optimizer=partial(torch.optim.SGD, lr=0.1, fused=fused))
        plugin = MixedPrecision(precision, "cpu", scaler)
        trainer(max_epochs=1, plugins=plugin, gradient_clip_val=clip).fit(task, Given(x, y))
        return torch.nn.utils.parameters_to_vector(task.parameters())

    clipped = parameters(fused=True, clip=0.1)
    assert_close(clipped, parameters(fused=False, clip=0.1))
    assert not clipped.allclose(parameters(fused=True, clip=None), atol=1e-4)


@pytest.mark.parametrize("kind", ["mbb", "classifier", "regressor"])
def test_a_model_predicts_in_half_precision(kind):
    """The prototypes have relevance, and a threshold."""
    released = ROOT / "tests/released"
    loaded = lit_cs.load(released / f"format-3/{kind}/checkpoints/best.ckpt")
    model = loaded.model.eval()
    (chunk,) = loaded.chunks(released / "format-1/loans.csv")
    expected = model.predictions(model(chunk.x), chunk.amounts)
    with torch.autocast("cpu", torch.float16):
        found = model.predictions(model(chunk.x).half(), chunk.amounts)
    name = "prediction" if kind == "regressor" else "probabilities"
    assert_close(found[name], expected[name], rtol=0.02, atol=0.02)


def test_a_table_loads_alike_under_true_half_precision(loans):
    options = {"path": loans, "target": "amount", "id_column": "id"}
    data = TableDataModule(**options)
    task = Regressor()
    trainer(max_epochs=1, precision="bf16-true").fit(task, data)
    expected = TableDataModule(**options)
    Regressor().prepare_for(expected)
    assert task.model.input_dtype == torch.bfloat16 and data.train_weight.equal(expected.train_weight)


def test_the_loss_at_a_step_covers_its_accumulated_batches():
    x, y, _ = rare_rows(100)
    losses = []

    class Recording(Classifier):
        def training_step(self, batch, batch_idx):
            loss = super().training_step(batch, batch_idx)
            losses.append(loss.item())
            return loss

    logger = CSVLogger("logs")
    options = {"max_epochs": 1, "logger": logger, "accumulate_grad_batches": 3, "log_every_n_steps": 2}
    trainer(**options).fit(Recording(), Given(x, y, batch_size=10))
    logged = pd.read_csv(Path(logger.log_dir, "metrics.csv")).dropna(subset="train/loss_step")
    assert logged["step"].tolist() == [1, 3]
    assert logged["train/loss_step"].tolist() == pytest.approx([sum(losses[3:6]) / 3, losses[9]])


def test_an_address_is_not_taken_for_a_folder(cli):
    released = ROOT / "tests/released"
    best = f"--ckpt_path={released}/format-3/mbb/checkpoints/best.ckpt"
    for command in (
        ["fit", "--trainer.default_root_dir=s3://bucket"],
        ["compare", "--variants=configs/ablation/weighted_bn.yaml", "--output=s3://bucket/study"],
        ["predict", best, f"--input={released}/format-1/loans.csv", "--output=s3://bucket/out.csv"],
        ["configs", "s3://bucket"],
    ):
        assert "s3://" in cli.refusal(*command)
    assert not os.listdir()


@pytest.mark.parametrize(
    ("flag", "form"),
    [
        ("costs={bad: 5}", "{bad: {good: 5}}"),
        ("required_recall=0.9", "{bad: 0.9}"),
        ("class_priors={bad: rare}", "{bad: 0.01}"),
        ("monotone=debt", "{debt: 1"),
        ("blend=boosting", "[boosting, linear]"),
    ],
)
def test_a_nested_option_of_the_wrong_form_is_shown_the_right_one(flag, form, cli):
    message = cli.refusal("fit", f"--model.{flag}")
    assert form in message and message.startswith(f"error: --model.{flag.partition('=')[0]} takes")


def test_several_loaders_are_refused():
    class TwoLoaders(DatasetModule):
        def val_dataloader(self):
            return [super().val_dataloader(), super().val_dataloader()]

    x, y, _ = rare_rows(100)
    rows = TensorDataset(x, y)
    task = Classifier()
    trainer(max_epochs=1).fit(task, Given(x, y))
    for call in (trainer().validate, trainer().test, trainer().predict):
        with pytest.raises(UserError, match="one loader"):
            call(task, [DataLoader(rows, 50), DataLoader(rows, 50)])
    with pytest.raises(UserError, match="one loader"):
        trainer(max_epochs=1, callbacks=[CostSensitive()]).fit(OwnModule(), TwoLoaders(train=rows, val_fraction=0.3))


def test_a_run_says_and_records_what_it_ran_on(cli):
    run = cli.fit("--trainer.max_epochs=1", "--trainer.precision=bf16-mixed")
    assert "1 x cpu, at precision bf16-mixed" in cli.out
    recorded = json.loads((run.folder / "devices.json").read_text())
    assert recorded == {"accelerator": "cpu", "processes": 1, "precision": "bf16-mixed"}


def test_a_metrics_file_that_another_program_holds_does_not_stop_the_run(cli, monkeypatch):
    replace, refusals = Path.replace, [PermissionError(13, "in use")] * 2

    def held(draft, path):
        if path.name == "metrics.csv" and refusals:
            raise refusals.pop()
        return replace(draft, path)

    monkeypatch.setattr(Path, "replace", held)
    assert len(cli.fit("--trainer.max_epochs=3").history) == 3 and "another program holds it" in cli.err
