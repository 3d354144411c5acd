import os
import signal
import sys
import time
from pathlib import Path

import pandas as pd
import pyarrow.csv
import pytest
from cli.test_crashes import DIGITS, assert_identical
from helpers import (
    ANALYSED,
    BLEND,
    CLASSIFIER,
    FROZEN,
    LABELS,
    MASKS,
    NO_ANALYSIS,
    PROTOTYPES,
    REGRESSOR,
    only_run,
)

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


def crashed(cli, *recipe):
    """The recipe must have three epochs or more."""
    Path("crash").touch()
    flags = ["--trainer.default_root_dir=broken", "--trainer.callbacks=[cli.test_crashes.Crash]"]
    cli.refusal("fit", *NO_ANALYSIS, *recipe, *flags)
    return only_run("broken")


@pytest.mark.parametrize(
    "recipe",
    [
        [
            *CLASSIFIER,
            "--data.batch_size=32",
            "--trainer.max_epochs=4",
            "--model.scheduler=StepLR",
            "--model.scheduler.step_size=1",
        ],
        [
            *REGRESSOR,
            "--trainer.max_epochs=8",
            "--model.optimizer.lr=0.1",
            "--model.scheduler=torch.optim.lr_scheduler.ReduceLROnPlateau",
            "--model.scheduler.patience=0",
        ],
        [*PROTOTYPES, "--model.estimator.steps=25"],
        [*DIGITS, "--data.augmentation=[torchvision.transforms.v2.RandomErasing]", "--data.val_fraction=0"],
        [*CLASSIFIER, "--trainer.max_epochs=3", "--data.max_rows=200", BLEND, *ANALYSED],
        [*FROZEN, "--trainer.max_epochs=4", "--checkpoints.every_n_epochs=1", "--checkpoints.patience=null"],
        [*LABELS, "--trainer.max_epochs=4", "--model.required_recall={late: 0.8}"],
        [*MASKS, "--trainer.max_epochs=4"],
    ],
    ids=["classifier", "regressor", "mbb", "augmented", "sampled", "frozen", "labels", "masks"],
)
def test_a_resumed_run_ends_bit_for_bit_where_an_unbroken_one_does(recipe, cli, tagged, images, scans):
    run = crashed(cli, *recipe)
    cli("fit", f"--ckpt_path={run.last}", "--allow_modules", "cli.test_crashes")
    assert_identical(only_run("broken"), cli.fit(*recipe))


@pytest.mark.parametrize("epochs", [5, 6])
def test_a_run_resumes_exactly_where_its_epochs_grow(epochs, cli, loans):
    recipe = [*CLASSIFIER, "--data.batch_size=32", "--checkpoints.patience=null"]
    run = cli.fit(*recipe, f"--trainer.max_epochs={epochs}")
    cli("fit", f"--ckpt_path={run.last}", "--trainer.max_epochs=8")
    assert_identical(run, cli.trained(*recipe, "--trainer.max_epochs=8"))


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--data.weighting=Uniform", "other weights"),
        ("--data.folds=3", "the folds"),
        ("--model.optimizer=SGD", "AdamW"),
    ],
)
def test_resuming_refuses_what_would_spoil_the_model(flag, message, cli, loans):
    run = cli.trained(*CLASSIFIER)
    assert message in cli.refusal("fit", f"--ckpt_path={run.last}", "--trainer.max_epochs=4", flag)


def test_resuming_refuses_changed_training_data(cli, loans):
    run = crashed(cli, *CLASSIFIER, "--trainer.max_epochs=3")
    before = {path: path.read_bytes() for path in run.folder.rglob("*.*")}
    loans.assign(income=loans["income"] + 0.01).to_csv("loans.csv", index=False)
    assert "training data has changed" in cli.refusal(
        "fit", f"--ckpt_path={run.last}", "--allow_modules", "cli.test_crashes"
    )
    assert before == {path: path.read_bytes() for path in run.folder.rglob("*.*")}


def drafts(processes):
    """Wait until each of these runs of `predict` has begun to write."""
    while len(found := list(Path().glob(".out.csv*"))) < len(processes):
        assert all(process.is_alive() for process in processes)
        time.sleep(0.002)
    return found


def test_two_predictions_into_one_file_keep_apart_and_a_stopped_one_leaves_nothing(cli, loans, launch):
    pd.concat([loans] * 400).to_csv("many.csv", index=False)
    flags = [f"--ckpt_path={cli.trained(*CLASSIFIER).best}", "--input=many.csv", "--output=out.csv"]
    stopped = launch(*flags, command=["predict"])
    drafts([stopped])
    os.kill(stopped.pid, signal.SIGSTOP)
    cli("predict", *flags)
    os.kill(stopped.pid, signal.SIGTERM)
    os.kill(stopped.pid, signal.SIGCONT)
    stopped.join(120)
    assert stopped.exitcode == 128 + signal.SIGTERM and not drafts([]) and len(pd.read_csv("out.csv")) == 120_000


def test_ctrl_c_while_a_table_loads_gives_no_traceback(cli, loans, monkeypatch):
    def interrupted(*args, read_csv=pyarrow.csv.read_csv):
        """It runs in a thread, which the main one waits for."""
        os.kill(os.getpid(), signal.SIGINT)
        return read_csv(*args)

    monkeypatch.setattr(pyarrow.csv, "read_csv", interrupted)
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores the signal
    try:
        with pytest.raises(SystemExit, match="130"):
            cli.fit(*CLASSIFIER)
    finally:
        signal.signal(signal.SIGINT, inherited)
    assert cli.err.strip() == "Stopped by Ctrl-C." and not Path("runs").exists()
