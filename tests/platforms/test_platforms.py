"""What clusters and other systems do differently, as far as one Linux machine can show it."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import CLASSIFIER, QUIET, TRAIN, finish, only_run, start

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


def test_a_run_says_and_records_what_it_ran_on(cli):
    run = cli.fit("--trainer.max_epochs=1", "--trainer.precision=bf16-mixed")
    assert "1 x cpu, at precision bf16-mixed" in cli.out
    recorded = json.loads((run.folder / "devices.json").read_text())
    assert recorded == {"accelerator": "cpu", "processes": 1, "precision": "bf16-mixed"}


def test_a_config_is_utf_8_under_any_locale(loans):
    loans.replace("bad", "重大").to_csv("loans.csv", index=False)
    Path("costs.yaml").write_text("model: {init_args: {costs: {重大: {good: 5}}}}", encoding="utf-8-sig")
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    finish(start(*TRAIN, "fit", *CLASSIFIER, *QUIET, "--config=costs.yaml", "--peers=false", **ascii_locale))
    assert {"test/savings", "test/recall/重大"} <= set(only_run("runs").results)


def test_a_metrics_file_that_another_program_holds_does_not_stop_the_run(cli, monkeypatch):
    replace, refusals = Path.replace, [PermissionError(13, "in use")] * 2

    def held(draft, path):
        if path.name == "metrics.csv" and refusals:
            raise refusals.pop()
        return replace(draft, path)

    monkeypatch.setattr(Path, "replace", held)
    assert len(cli.fit("--trainer.max_epochs=3").history) == 3 and "another program holds it" in cli.err
