"""The core, with all eight parts deleted; and the files that one step goes through."""

import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from forks import fork_without, in_fork
from helpers import NO_ANALYSIS, QUIET, ROOT, finish, only_run, start
from pytorch_lightning.loops import _TrainingEpochLoop
from sklearn.datasets import load_digits

from lit_cs.parts import RESTS_ON

ON_A_DATASET = """
import torch
from pytorch_lightning import Trainer
from torch.utils.data import TensorDataset
from lit_cs.data import DatasetModule
from lit_cs.tasks import Classifier

torch.manual_seed(0)
x = torch.randn(600, 2)
trainer = Trainer(max_epochs=8, logger=False, enable_checkpointing=False)
trainer.fit(Classifier(), DatasetModule(train=TensorDataset(x, (x[:, 0] > 1).long()), val_fraction=0.2, batch_size=64))
trainer.save_checkpoint("dataset.ckpt")
found = lit_cs.load("dataset.ckpt").predict(torch.tensor([[-1.0, 0.0], [2.0, 0.0]]))
assert found["prediction"].astype(str).tolist() == ["0", "1"]
"""


@pytest.fixture
def core():
    fork_without(*RESTS_ON)
    assert not set(RESTS_ON) & {path.name for path in Path("lit_cs").iterdir()}


def test_the_digits_fit_on_two_processes_with_wandb_and_then_resume_test_and_predict(core):
    recipe = ["--config=configs/digits.yaml", "--config=configs/overlays/wandb.yaml", *QUIET]
    homes = {name: str(Path("home").resolve()) for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR")}
    two = ["--config=configs/overlays/ddp.yaml", "--trainer.devices=2", "--trainer.max_epochs=3"]
    assert finish(start(sys.executable, "train.py", "fit", *recipe, *two, **homes)).count("Run folder") == 1
    run = only_run("runs")
    assert len(list(run.folder.glob("wandb/offline-run-*/*.wandb"))) == 1 and len(run.history) == 3

    digits = load_digits()
    np.save("digits.npy", digits.images[:200, None].astype("float32") / 16)
    alone = [*QUIET, "--trainer.devices=1", "--trainer.strategy=auto", "--trainer.logger=false"]
    assert not in_fork(
        ["fit", f"--ckpt_path={run.last}", "--trainer.max_epochs=10", *alone],
        ["test", f"--ckpt_path={run.best}", "--output=tested", *alone],
        ["predict", f"--ckpt_path={run.best}", "--input=digits.npy", "--output=predictions.csv", *alone],
    )
    assert len(run.history) == 10 and run.results["test/balanced_accuracy"] > 0.7
    tested = pd.read_json("tested/results.json", typ="series")
    assert tested["test/error"] == pytest.approx(run.results["test/error"])
    assert (pd.read_csv("predictions.csv")["prediction"] == digits.target[:200]).mean() > 0.7


def test_the_prototypes_and_a_dataset_train(core):
    smaller = ["--model.estimator.steps=10", "--model.estimator.prototypes=4", "--data.test_size=600"]
    assert not in_fork(["fit", "--config=configs/mbb_gmm300.yaml", *smaller, *QUIET], ON_A_DATASET)
    assert only_run("runs").results["test/error"] < 0.3


@pytest.mark.parametrize(
    ("command", "part"),
    [
        (["fit", "--config=configs/table.yaml"], "tables"),
        (["fit", "--config=configs/segmentation.yaml"], "segmentation"),
        (["fit", "--by=region"], "analysis"),
        (["export"], "exporting"),
        (["test", f"--ckpt_path={ROOT}/tests/released/format-3/classifier/checkpoints/best.ckpt"], "tables"),
    ],
)
def test_what_needs_a_missing_part_says_which(command, part, core):
    said = in_fork(command)
    assert re.search(rf"error: .*needs the parts? .*lit_cs/{part}", said) and "Traceback" not in said


def test_the_manual_lists_the_files_of_one_step(cli, monkeypatch):
    package = ROOT / "lit_cs"
    called = set()
    advance = _TrainingEpochLoop.advance

    def traced(loop, *args):
        """The second step, from fetching its batch to the last hook."""
        if loop.batch_progress.total.ready == 1:
            sys.setprofile(lambda frame, *_: called.add(Path(frame.f_code.co_filename)))
        try:
            return advance(loop, *args)
        finally:
            sys.setprofile(None)

    monkeypatch.setattr(_TrainingEpochLoop, "advance", traced)
    cli("fit", "--config=configs/digits.yaml", "--trainer.max_epochs=1", *NO_ANALYSIS)
    files = {path.relative_to(package).as_posix() for path in called if path.is_relative_to(package)}
    files = {name for name in files if not name.startswith(("errors.py", "_util/"))}

    manual = (ROOT / "docs/forking.md").read_text(encoding="utf-8")
    section = manual.partition("## One training step")[2].partition("\n## ")[0]
    assert set(re.findall(r"^\| \[.*?\]\(\.\./lit_cs/(.*?)\)", section, re.MULTILINE)) == files
    assert len(files) <= 15
