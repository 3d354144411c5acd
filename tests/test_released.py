"""What released versions promised. The files under released/ were written by them, and are never written again."""

import importlib
import inspect
import json
import pickle
import platform
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import ROOT, blocks, make_loans, make_mnist, run_commands

import lit_cs
from lit_cs.cli import main
from lit_cs.model.checkpoints import FORMAT_VERSION

FORMAT_1 = ROOT / "tests/released/format-1"
FORMAT_2 = ROOT / "tests/released/format-2"
RUNS = sorted(path.parent for path in (ROOT / "tests/released").glob("format-*/*/checkpoints"))
CONFIG_RESULTS = json.loads((FORMAT_1 / "config_results.json").read_text())
SURFACES = [json.loads(path.read_text()) for path in sorted((ROOT / "tests/released").glob("format-*/surface.json"))]
NAMES = sorted({name for surface in SURFACES for name in surface})
# Other processors draw other dropout masks from the same seed.
same_random_numbers = platform.machine() in ("x86_64", "AMD64")


def assert_holds(results, released, loss_tolerance=1e-4):
    if "test/savings" in results:  # with costs, format 1's baseline was wrongly the majority class
        released = {key: value for key, value in released.items() if not key.startswith("baseline/")}
    if same_random_numbers:
        assert {key: results.get(key) for key in released} == {
            key: pytest.approx(value, rel=loss_tolerance if key in ("val/loss", "test/loss") else 1e-4, abs=1e-5)
            for key, value in released.items()
        }
    assert set(results) >= set(released)


def options_of(target):
    """The defaults of a function, or of a class with those that it hands on to its bases."""
    classes = [kind for kind in getattr(target, "__mro__", [])[::-1] if kind.__module__.startswith("lit_cs")]
    functions = [vars(kind)["__init__"] for kind in classes if "__init__" in vars(kind)] if classes else [target]
    return {
        name: "required" if option.default is option.empty else repr(option.default)
        for function in functions
        for name, option in inspect.signature(function).parameters.items()
    }


@pytest.mark.parametrize("path", [name for name in NAMES if "." in name])
def test_a_public_name_keeps_its_options_defaults_and_members(path):
    module, name = importlib.import_module(path.rpartition(".")[0]), path.rpartition(".")[2]
    target = getattr(module, name)
    assert name in module.__all__
    for released in (surface[path] for surface in SURFACES if path in surface):
        options = options_of(target)
        for option in ("val_fraction", "image_size"):  # None means the released value, without folds or a timm backbone
            if options.get(option) == "None":
                options[option] = released["options"][option]
        assert {option: options.get(option) for option in released["options"]} == released["options"]
        assert [member for member in released["members"] if not hasattr(target, member)] == []


@pytest.mark.parametrize("command", [name for name in NAMES if "." not in name])
def test_a_command_keeps_its_flags(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    released = {flag for surface in SURFACES if command in surface for flag in surface[command]["flags"]}
    assert set(capsys.readouterr().out.replace(",", " ").replace("[", " ").split()) >= released


@pytest.mark.parametrize("name", CONFIG_RESULTS)
def test_a_released_config_gives_the_same_results(name, cli, images):
    shutil.copy(FORMAT_1 / "loans.csv", ".")
    make_mnist(Path("data"), {3: 5, 4: 5, 7: 5, 9: 5000})
    # last.ckpt is written at the end alone, since a ResNet's is large.
    run = cli.fit(
        f"--config={FORMAT_1}/configs/{name}.yaml", *CONFIG_RESULTS[name]["flags"], "--checkpoints.every_n_epochs=2"
    )
    # A ResNet on 26 images magnifies the rounding in which processors differ: its loss moves by 1% between them.
    assert_holds(run.results, CONFIG_RESULTS[name]["results"], 0.05 if name == "image_folder" else 1e-4)


def test_today_s_format_has_a_fixture_of_each_task():
    assert {run.name for run in RUNS if run.parent.name == f"format-{FORMAT_VERSION}"} >= {
        "classifier",
        "regressor",
        "mbb",
    }


@pytest.mark.parametrize("run", RUNS, ids=lambda run: f"{run.parent.name}-{run.name}")
def test_a_released_run_predicts_and_resumes_as_it_did(run, cli, images):
    shutil.copy(FORMAT_1 / "loans.csv", ".")
    shutil.copytree(run, "run")
    predictions = lit_cs.load("run/checkpoints/best.ckpt").predict("images" if run.name == "images" else "loans.csv")
    pd.testing.assert_frame_equal(predictions, pd.read_csv(run / "predictions.csv", dtype={"id": str}), atol=1e-4)
    longer = "--model.estimator.steps=15" if run.name == "mbb" else "--trainer.max_epochs=3"
    cli("fit", "--ckpt_path=run/checkpoints/last.ckpt", longer)
    assert pd.read_csv("run/metrics.csv")["epoch"].tolist() == [0, 1, 2]
    assert_holds(*(json.loads(path.read_text()) for path in (Path("run/results.json"), run / "resumed.json")))


def test_a_released_model_has_no_rows_to_tune_a_new_threshold_on():
    model = lit_cs.load(FORMAT_1 / "threshold/checkpoints/best.ckpt", required_recall={"bad": 0.55})
    with pytest.raises(lit_cs.UserError, match="is tuned by `fit`"):
        model.predict(FORMAT_1 / "loans.csv")


def test_the_callbacks_find_their_released_state(cli, images):
    shutil.copy(FORMAT_1 / "loans.csv", ".")
    run = cli.fit(f"--ckpt_path={FORMAT_1}/classifier/checkpoints/best.ckpt", "--trainer.max_epochs=3")
    released, own = (
        torch.load(path, weights_only=True)["callbacks"]
        for path in (FORMAT_1 / "classifier/checkpoints/best.ckpt", run.last)
    )
    assert set(own) >= set(released) == {"History", "BestAndLast"}


def test_a_checkpoint_written_from_python_opens_and_its_task_reads_as_it_did():
    loaded, expected = lit_cs.load(FORMAT_1 / "python.ckpt"), pd.read_csv(FORMAT_1 / "python.csv", dtype={"id": str})
    pd.testing.assert_frame_equal(loaded.predict(FORMAT_1 / "loans.csv"), expected, atol=1e-4)
    task, x = loaded.task, torch.randn(5, *loaded.task.description.input_shape)
    assert task(x).equal(task.model.network(task.model.standardizer(x)))
    pd.testing.assert_frame_equal(task.readout.table(task(x).detach()), loaded.predict(x))
    assert list(task.readout.predictions(task(x))) == ["prediction"]


def test_a_checkpoint_of_an_own_task_and_rule_opens():
    loaded = lit_cs.load(FORMAT_2 / "python.ckpt", allow_modules=["own_parts"])
    expected = pd.read_csv(FORMAT_2 / "python.csv", dtype={"id": str})
    pd.testing.assert_frame_equal(loaded.predict(FORMAT_1 / "loans.csv"), expected, atol=1e-5)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_pickled_estimators_predict_as_they_did_and_pickle_again():
    x = pd.read_csv(FORMAT_1 / "loans.csv")[["income", "age", "region"]]
    estimators = pickle.loads((FORMAT_2 / "estimators.pickle").read_bytes())
    for one in (estimators, pickle.loads(pickle.dumps(estimators))):
        found = {name: estimator.predict(x) for name, estimator in one.items()}
        found |= {f"{name}_bad": one[name].predict_proba(x)[:, 0] for name in ("classifier", "threshold", "mbb")}
        pd.testing.assert_frame_equal(pd.DataFrame(found), pd.read_csv(FORMAT_2 / "estimators.csv"), atol=1e-5)


def test_the_released_manual_s_scripts_run(loans):
    exec("\n".join(blocks(FORMAT_2 / "docs/from-pytorch.md", "python")), {"__name__": "script"})
    scripts = blocks(FORMAT_2 / "docs/tables.md", "python")
    scripts.append(blocks(FORMAT_2 / "docs/images-and-networks.md", "python")[-1])
    for script in scripts:
        assert "assert " in script
        exec(script, {})


def test_the_released_manual_s_own_parts_plug_in(cli, monkeypatch):
    page = FORMAT_2 / "docs/images-and-networks.md"
    Path("own.py").write_text(blocks(page, "python")[0])
    Path("own.yaml").write_text(blocks(page, "yaml")[0])
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.delitem(sys.modules, "own", raising=False)
    assert run_commands(cli, blocks(page, "bash")[-1]).results["test/balanced_accuracy"] > 0.9


@pytest.mark.parametrize("name", ["labels", "masks", "blend"])
def test_a_model_of_labels_of_masks_or_with_a_blend_predicts_as_it_did(name, scans):
    folder = ROOT / "tests/released/format-3" / name
    found = lit_cs.load(folder / "best.ckpt").predict(scans / "images" if name == "masks" else make_loans(20, 1))
    expected = pd.read_csv(folder / "predictions.csv", dtype={"id": str})
    pd.testing.assert_frame_equal(found[list(expected)], expected, check_dtype=False, atol=1e-5)
