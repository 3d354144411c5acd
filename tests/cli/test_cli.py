from pathlib import Path

import pytest
import torch
from helpers import (
    ROOT,
)

from lit_cs.cli import main
from lit_cs.parts import TOOLS, tool

CONFIGS = sorted(path.relative_to(ROOT).as_posix() for path in (ROOT / "configs").rglob("*.yaml"))


def test_a_bare_fit_learns_the_digits_and_prints_the_baseline(cli):
    run = cli.fit()
    assert run.results["test/balanced_accuracy"] > 0.8 and run.results["baseline/balanced_accuracy"] == pytest.approx(
        0.1
    )
    assert "always majority" in cli.out and "test/recall/9" in cli.out
    figures = ["loss", "recall/0", "balanced_accuracy", "g_mean", "macro_f1", "auroc", "average_precision"]
    assert {"train/loss", "train/effective_sample_size", *(f"val/{name}" for name in figures)} <= set(run.history)
    assert run.results["val/loss"] == pytest.approx(run.history["val/loss"].min())


def test_a_saved_config_repeats_the_run_in_a_new_folder(cli):
    first = cli.fit("--trainer.max_epochs=2", "--seed_everything=3")
    before = first.best.read_bytes()
    again, other = cli.fit(f"--config={first.folder / 'config.yaml'}"), cli.fit("--trainer.max_epochs=2")
    assert first.best.read_bytes() == before
    assert first.results == again.results != other.results


def test_no_default_leaks_into_another_class_or_recipe(cli):
    config = cli.parsed("--config=configs/mnist.yaml")
    assert config["model"]["init_args"]["optimizer"]["init_args"]["weight_decay"] == 0
    assert config["data"]["init_args"]["val_fraction"] is None


def test_gains_that_are_too_small_use_up_the_patience_but_are_kept(cli):
    run = cli.fit("--checkpoints.patience=2", "--checkpoints.min_gain=5")
    assert len(run.history) == 3 and torch.load(run.best, weights_only=True)["epoch"] == 2


def test_class_counts_5_0_3_give_a_finite_loss_and_a_warning(cli):
    run = cli.fit(
        "--data.imbalance=ClassCounts", "--data.imbalance.counts={0: 5, 1: 0, 2: 3}", "--trainer.max_epochs=2"
    )
    assert "warning: no training row counts for class '1'" in cli.err
    assert 0 < run.results["test/loss"] < 100 and run.history.notna().all(axis=None)


def test_divergence_is_an_error(cli):
    assert "learning rate" in cli.refusal("fit", "--model.optimizer=SGD", "--model.optimizer.lr=1e30")


def test_configs_copies_the_recipes_but_never_over_an_edit(cli):
    cli("configs", "configs")
    assert sorted(path.as_posix() for path in Path("configs").rglob("*.yaml")) == CONFIGS
    edited = Path("configs/digits.yaml")
    edited.write_text(edited.read_text().replace("max_epochs: 20", "max_epochs: 1"))
    assert "digits.yaml" in cli.refusal("configs", "configs")
    assert len(cli.fit("--config=configs/digits.yaml").history) == 1


@pytest.mark.parametrize("command", ["fit", "validate", "test", "predict", "export", "compare", "configs"])
def test_every_command_has_help(command, capsys):
    if command in TOOLS:
        tool(command, "this test")  # a fork without its part skips it
    with pytest.raises(SystemExit) as stop:
        main([command, "--help"])
    assert stop.value.code == 0 and "usage: lit-cs" in capsys.readouterr().out
