"""Real processes, over gloo on loopback."""

import os
import shutil
import sys
from filecmp import cmpfiles
from pathlib import Path

import pandas as pd
import pytest
from helpers import (
    BLEND,
    CLASSIFIER,
    FROZEN,
    LABELS,
    MASKS,
    PROTOTYPES,
    QUIET,
    REGRESSOR,
    ROOT,
    TRAIN,
    finish,
    free_port,
    make_loans,
    on_devices,
    only_run,
    start,
    with_tags,
)
from torch.testing import assert_close

HOLDOUT = ["--data.val_fraction=0.15", "--data.sampler=Shuffled"]
EXACT = ["--trainer.precision=64-true", "--report=false", "--peers=true", "--importance=true"]
NO_NOISE = "--model.network.noise=0"
TWO = [*QUIET, "--trainer.default_root_dir=two", "--data.batch_size=64"]


@pytest.fixture(autouse=True)
def table():
    """With a holdout, 259 training rows: two steps of 128, and one that the processes share unevenly."""
    make_loans(399).to_csv("loans.csv", index=False)


def assert_same(run, other):
    assert_close(run.state(), other.state(), rtol=0, atol=1e-6)
    assert run.results == pytest.approx(other.results, rel=0, abs=1e-6)
    assert run.results["data/training_rows"] in (259, 319)
    pd.testing.assert_frame_equal(run.history, other.history, atol=1e-5)


def test_layers_loss_samplers_and_own_code_are_global():
    port = str(free_port())
    ranks = [
        start(sys.executable, ROOT / "tests/two_ranks.py", RANK=rank, LOCAL_RANK=rank, WORLD_SIZE="2", MASTER_PORT=port)
        for rank in "01"
    ]
    assert all("11 checks passed" in finish(process) for process in ranks)


def test_train_py_starts_two_devices_with_one_run_folder_and_one_tracked_run(cli):
    recipe = [
        *CLASSIFIER,
        BLEND,
        NO_NOISE,
        "--config=configs/overlays/ddp.yaml",
        "--config=configs/overlays/wandb.yaml",
    ]
    output = finish(start(*TRAIN, "fit", *recipe, *EXACT, *TWO, "--trainer.devices=2"))
    two = only_run("two")
    assert_same(
        two, cli.fit(*recipe, *EXACT, "--data.batch_size=128", "--trainer.strategy=auto", "--trainer.logger=false")
    )
    assert output.count("Run folder") == len(list(two.folder.glob("wandb/offline-run-*"))) == 1


@pytest.mark.parametrize(
    "recipe", [[*REGRESSOR, NO_NOISE, *HOLDOUT], [*PROTOTYPES, "--model.loss=weighted"]], ids=["regressor", "mbb"]
)
def test_two_devices_at_batch_64_give_one_device_s_model_at_128(recipe, cli):
    output, two = on_devices(2, "fit", *recipe, *EXACT, *TWO), only_run("two")
    assert_same(two, cli.fit(*recipe, *EXACT, "--data.batch_size=128"))
    assert output.count("Run folder") == 1 and not list(two.folder.glob("wandb/offline-run-*"))


def test_two_torchrun_nodes_give_one_device_s_model(cli):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    meeting = ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={free_port()}"]
    recipe = [*CLASSIFIER, "--model.network=lit_cs.nn.MLP", "--model.weighted_batch_norm=false", *EXACT]
    flags = [TRAIN[1], "fit", *recipe, *TWO, "--trainer.num_nodes=2", "--trainer.strategy=ddp"]
    for node in [start(*torchrun, *meeting, f"--node-rank={rank}", *flags) for rank in (0, 1)]:
        finish(node)
    assert_same(only_run("two"), cli.fit(*recipe, "--data.batch_size=128"))


def test_two_devices_predict_each_row_once_in_order_though_one_gets_no_row_of_the_last_step(cli):
    run = cli.fit(*CLASSIFIER)
    make_loans(8193).to_csv("new.csv", index=False)
    on_devices(2, "predict", f"--ckpt_path={run.best}", "--input=new.csv", "--output=two.csv", *QUIET)
    pd.testing.assert_frame_equal(pd.read_csv("two.csv", dtype={"id": str}), cli.predict(run, "new.csv"), atol=1e-5)


def test_three_devices_train_when_one_has_no_row_and_sync_batchnorm_keeps_the_weights(cli):
    recipe = [*CLASSIFIER, NO_NOISE, *EXACT, *HOLDOUT, "--data.val_fraction=0.148", "--trainer.max_epochs=1"]
    on_devices(3, "fit", *recipe, *TWO, "--data.batch_size=43", "--trainer.sync_batchnorm=true")
    three, one = only_run("two"), cli.fit(*recipe, "--data.batch_size=129")
    assert one.results["data/training_rows"] % 129 == 2
    assert_close(three.state(), one.state(), rtol=0, atol=1e-6)


def test_two_devices_give_one_device_s_model_on_a_sampled_table_and_on_a_frozen_backbone(cli, images):
    for recipe in ([*CLASSIFIER, NO_NOISE, "--data.max_rows=200"], [*FROZEN, NO_NOISE, "--trainer.max_epochs=2"]):
        shutil.rmtree("two", ignore_errors=True)
        on_devices(2, "fit", *recipe, *EXACT, *TWO)
        assert_close(
            only_run("two").state(), cli.fit(*recipe, *EXACT, "--data.batch_size=128").state(), rtol=0, atol=1e-6
        )


def test_two_devices_give_one_device_s_labels_and_masks(cli, scans):
    with_tags(make_loans(399)).to_csv("tagged.csv", index=False)
    labels = [*LABELS, NO_NOISE, "--model.network.dropout=0"]
    masks = [
        *MASKS,
        "--data.augmentation=[]",
        "--data.crop_size=40",
    ]  # whole images, as crops are drawn by each process
    for recipe, batch_size in ((labels, 64), (masks, 2)):
        shutil.rmtree("two", ignore_errors=True)
        on_devices(2, "fit", *recipe, *EXACT, *TWO, f"--data.batch_size={batch_size}")
        two, one = only_run("two"), cli.fit(*recipe, *EXACT, f"--data.batch_size={2 * batch_size}")
        # Each process samples its own crops for batch norm's inference statistics, too.
        learned = [name for name in one.state() if recipe is labels or "running" not in name]
        assert_close(*([run.state()[name] for name in learned] for run in (two, one)), rtol=0, atol=1e-6)
        assert two.results == pytest.approx(one.results, abs=1e-5 if recipe is labels else 0.03)
    predict = ["predict", f"--ckpt_path={one.best}", "--input=scans/images"]
    on_devices(2, *predict, "--output=of_two", *QUIET)
    cli(*predict, "--output=of_one")
    assert len(cmpfiles("of_one", "of_two", os.listdir("scans/masks"), shallow=False)[0]) == 14


def test_a_strategy_that_would_lose_the_run_folder_is_refused(cli):
    assert "--trainer.strategy ddp" in cli.refusal("fit", "--trainer.strategy=ddp_spawn", "--trainer.devices=2")
    assert not Path("runs").exists()
