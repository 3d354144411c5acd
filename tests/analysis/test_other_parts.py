"""The analysis loads another part only where a model needs it, and works when that part is deleted."""

import multiprocessing
import shutil
import sys
from pathlib import Path

from helpers import CLASSIFIER, QUIET, ROOT, only_run

OTHERS = ["tables", "learners", "images", "multilabel", "segmentation"]


def run_without(deleted, commands, *lines):
    """Run commands, and then lines of Python, in a copy of lit_cs that lacks these parts. Return what went wrong."""
    shutil.copytree(ROOT / "lit_cs", "pruned")
    for part in deleted:
        shutil.rmtree(Path("pruned", part), ignore_errors=True)
    start = f"""
import os, sys
os.chdir({str(Path.cwd())!r})
sys.stderr = open("errors.txt", "w", buffering=1)
import lit_cs.parts
from lit_cs.cli import main

# The process has imported the core already, from the whole package.
lit_cs.__path__ = [os.path.abspath("pruned")]
lit_cs.parts.__file__ = os.path.abspath("pruned/parts.py")
"""
    script = "\n".join([start, *(f"main({command})" for command in commands), *lines])
    # As in `forked`, but this process must not import the helpers, which load the parts.
    context = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
    context.set_forkserver_preload(["lit_cs.cli.fit"])
    process = context.Process(target=exec, args=(script, {}))
    process.start()
    process.join(240)
    process.kill()
    return "" if process.exitcode == 0 else f"status {process.exitcode}: {Path('errors.txt').read_text()}"


def test_the_digits_recipe_loads_no_other_part():
    none_is_loaded = f"assert not [part for part in {OTHERS} if f'lit_cs.{{part}}' in sys.modules]"
    fit = ["fit", *QUIET, "--trainer.max_epochs=1", "--trainer.limit_train_batches=2", "--intervals=false"]
    assert not run_without([], [fit], none_is_loaded)
    assert (only_run("runs").folder / "report.html").exists()


def test_a_model_with_an_encoding_gets_its_report_without_tables():
    fit = ["fit", *QUIET, "--config=configs/mbb_gmm300.yaml", "--model.estimator.steps=3", "--data.test_size=300"]
    fit += ["--model.estimator.prototypes=2"]
    assert "--by needs the part lit_cs/tables" in run_without(OTHERS, [fit, [*fit, "--by=x1"]])
    (report,) = Path("runs").glob("*/report.html")
    assert "Decision boundary" in report.read_text(encoding="utf-8")


def test_a_table_has_no_peers_without_learners(loans):
    assert not run_without(["learners"], [["fit", *QUIET, *CLASSIFIER, "--by=region", "--report=false"]])
    run = only_run("runs")
    assert (run.folder / "importance.csv").exists() and not any(key.startswith("peer/") for key in run.results)
