"""Real processes, over gloo on loopback."""

import json
import os
import sys
from filecmp import cmpfiles
from pathlib import Path

import every_task
import pandas as pd
import pytest
import torch
from every_task import EXACT, RECIPES, on_each_of
from helpers import ANALYSED, QUIET, ROOT, free_port, make_loans, on_devices, on_ranks, only_run
from torch.testing import assert_close

# A recipe, and more flags for it.
VARIANTS = {
    "blend": ["blend", "--data.sampler=Proportional", "--trainer.max_epochs=2", *ANALYSED],
    "regressor": ["regressor", "--trainer.max_epochs=3"],
    "labels": ["labels", "--data.sampler=Proportional", "--data.sampler.min_steps=4"],
    "sampled": ["blend", "--data.max_rows=200", "--model.costs=null", "--model.blend=[]"],
}


@pytest.fixture(autouse=True)
def files():
    every_task.write_files()


def fit_flags(name, devices):
    recipe, *more = VARIANTS.get(name, [name])
    return [*on_each_of(devices, recipe), *EXACT, *more]


def assert_same(run, other):
    assert_close(run.state(), other.state(), rtol=0, atol=1e-6)
    assert run.results == pytest.approx(other.results, rel=0, abs=1e-5)  # some are in the units of a target near 1,000
    pd.testing.assert_frame_equal(run.history, other.history, atol=1e-5)


def assert_same_masks(run, other):
    """Each process samples its own crops for batch norm's inference statistics."""
    learned = ({name: value for name, value in one.state().items() if "running" not in name} for one in (run, other))
    assert_close(*learned, rtol=0, atol=1e-6)
    assert run.results == pytest.approx(other.results, abs=0.03)


def test_two_devices_do_what_one_does_and_as_nccl_would_have_it(cli):
    """It is one test, since starting the processes takes longer than any of its cases."""
    names = [name for name in RECIPES | VARIANTS if name not in ("monotone", "far from 0")]  # nothing new to share
    one = {name: cli.fit(*fit_flags(name, 1)) for name in names}
    make_loans(8193).to_csv("new.csv", index=False)  # one device gets no row of the last step
    predict_rows = ["predict", f"--ckpt_path={one['blend'].best}", "--input=new.csv", *QUIET]
    predict_masks = ["predict", f"--ckpt_path={one['masks'].best}", "--input=scans/images", *QUIET]
    endless = [*fit_flags("sampled", 2), "--trainer.max_epochs=9"]
    fits = {name: fit_flags(name, 2) for name in names} | {
        "monitor": [
            *endless,
            *[
                "--trainer.callbacks=[__main__.Disagreeing]",
                "--checkpoints.monitor=val/own",
                "--checkpoints.mode=min",
                "--checkpoints.patience=1",
            ],
        ],
        "stopped": [*endless, "--trainer.callbacks=[__main__.SecondStops]", "--checkpoints.every_n_epochs=5"],
    }
    fits["sampled"].append("--data=__main__.LoadsTogether")
    commands = [["fit", *flags, f"--trainer.default_root_dir=two/{name}"] for name, flags in fits.items()]
    commands += [[*predict_rows, "--output=two.csv"], [*predict_masks, "--output=of_two"]]
    Path("commands.json").write_text(json.dumps([[*command, "--trainer.devices=2"] for command in commands]))
    output = on_ranks(2, ROOT / "tests/two_ranks.py")
    assert output.count("13 checks passed") == 2 and output.count("Run folder") == len(fits) + len(os.listdir("device"))

    for name, run in one.items():
        print("comparing", name)
        (assert_same_masks if name == "masks" else assert_same)(only_run(f"two/{name}"), run)
    assert [one[name].results["data/training_rows"] for name in ("regressor", "blend")] == [259, 319]
    assert not list(Path("two").rglob("wandb"))
    for name in ("blend", "prototypes", "frozen backbone", "masks"):
        assert only_run(f"device/{name}").results["test/loss"] > 0

    monitored = only_run("two/monitor")
    assert monitored.history["val/own"].tolist() == [1, 0, 1] and torch.load(monitored.best)["epoch"] == 1
    assert torch.load(only_run("two/stopped").last)["epoch"] == 0

    cli(*predict_rows, "--output=one.csv")
    pd.testing.assert_frame_equal(pd.read_csv("two.csv"), pd.read_csv("one.csv"), atol=1e-5)
    cli(*predict_masks, "--output=of_one")
    assert len(cmpfiles("of_one", "of_two", os.listdir("scans/masks"), shallow=False)[0]) == 14


# The first node, which writes the files, starts a new interpreter in an ASCII locale. The second saves that time.
NODE = """
import json, os
from torch.distributed.run import main
node = int(os.environ.pop("LOCAL_RANK"))
os.environ |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
forking = ["--run-path", "--start-method=fork"] if node else []
main([f"--node-rank={node}", *forking, *json.loads(os.environ["FLAGS"])])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="torchrun needs libuv, which torch lacks on Windows")
def test_two_torchrun_nodes_give_one_device_s_model_and_analysis_and_read_utf_8_in_any_locale(cli):
    make_loans(399).replace("bad", "重大").to_csv("loans.csv", index=False)
    Path("costs.yaml").write_text("model: {init_args: {costs: {重大: {good: 5}}}}", encoding="utf-8-sig")
    meeting = ["--nnodes=2", "--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={free_port()}"]
    more = ["--model.network=lit_cs.nn.MLP", "--model.weighted_batch_norm=false", "--config=costs.yaml"]
    more += [*ANALYSED, "--by=region"]
    two = ["--trainer.default_root_dir=two", "--trainer.num_nodes=2", "--trainer.strategy=ddp", "--report=true"]
    os.environ["FLAGS"] = json.dumps([*meeting, str(ROOT / "train.py"), "fit", *fit_flags("sampled", 2), *more, *two])
    Path("node.py").write_text(NODE)
    on_ranks(2, Path("node.py"))
    run = only_run("two")
    assert_same(run, cli.fit(*fit_flags("sampled", 1), *more))
    assert {"test/savings", "test/recall/重大", "low/test/savings", "peer/boosting/savings"} <= set(run.results)
    assert {"report.html", "segments.csv", "importance.csv"} <= set(os.listdir(run.folder))


def test_three_devices_train_when_one_has_no_row_and_sync_batchnorm_keeps_the_weights(cli):
    recipe = [*RECIPES["regressor"], *EXACT, "--data.val_fraction=0.148"]
    three = ["--trainer.default_root_dir=three", "--data.batch_size=43", "--trainer.sync_batchnorm=true"]
    on_devices(3, "fit", *recipe, *three)
    one = cli.fit(*recipe, "--data.batch_size=129")
    assert one.results["data/training_rows"] % 129 == 2
    assert_close(only_run("three").state(), one.state(), rtol=0, atol=1e-6)


def test_a_strategy_that_would_lose_the_run_folder_is_refused(cli):
    assert "--trainer.strategy ddp" in cli.refusal("fit", "--trainer.strategy=ddp_spawn", "--trainer.devices=2")
    assert not Path("runs").exists()
