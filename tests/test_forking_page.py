"""The page's own classes plug in as it prints them, with no part."""

import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import NO_ANALYSIS, blocks, on_devices, only_run, run_commands

PAGE = "docs/forking.md"


@pytest.fixture
def example(monkeypatch):
    """Saves the page's module and config of that number, and gives its commands."""
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def save(number, name):
        Path(f"{name}.py").write_text(blocks(PAGE, "python")[number])
        Path(f"{name}.yaml").write_text(blocks(PAGE, "yaml")[number])
        monkeypatch.delitem(sys.modules, name, raising=False)
        return blocks(PAGE, "bash")[number]

    return save


@pytest.mark.parametrize("flags", [[], ["--data.folds=2"]], ids=["holdout", "folds"])
def test_a_second_head_learns_beside_the_first(flags, example, cli):
    run = run_commands(cli, example(0, "two_heads"), "--trainer.max_epochs=10", *flags)
    assert run.results["model/one_fold_batches"] == bool(flags)
    errors = run.history["train/reconstruction"]
    assert errors.iloc[-1] < 0.8 * errors.iloc[0] and run.results["test/balanced_accuracy"] > 0.6


def test_on_two_processes_its_synced_log_and_the_progress_bar_do_not_hang(example):
    example(0, "two_heads")
    flags = ["--config=configs/digits.yaml", "--config=two_heads.yaml", "--data.folds=2", "--trainer.max_epochs=2"]
    on_devices(2, "fit", *flags, *NO_ANALYSIS)
    assert only_run("runs").history["train/reconstruction"].notna().sum() == 2


def test_an_own_network_weighting_and_datamodule_plug_in(example, cli):
    run = run_commands(cli, example(1, "own"))
    assert run.results["test/balanced_accuracy"] > 0.9 and "test/recall/malignant" in cli.out


def test_the_way_from_a_new_loss_to_a_paper_s_table(cli, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    page = "docs/long-tail.md"
    Path("my_loss.py").write_text(blocks(page, "python")[0])
    Path("variants").mkdir()
    for block in blocks(page, "yaml")[:4]:
        Path(block.partition("\n")[0].removeprefix("# ")).write_text(block)
    run_commands(
        cli, blocks(page, "bash")[0].replace("--seeds 5", "--seeds 2 --trainer.max_epochs 2 " + " ".join(NO_ANALYSIS))
    )
    runs = pd.read_csv("table/runs.csv")
    few = 100 * runs.query("variant == 'ours'")["test/argmax_recall_few"]
    markdown, latex = (Path(f"table/summary.{suffix}").read_text(encoding="utf-8") for suffix in ("md", "tex"))
    assert len(runs) == 6 and "| Variant | Many | Medium | Few | All | ECE |" in markdown
    assert f"{few.mean():.1f}" in markdown.partition("| ours |")[2] and f"{few.std():.1f}" in latex
