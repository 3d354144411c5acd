"""What released versions promised. The files under released/ were written by them, and are never written again."""

import importlib
import inspect
import json
import pickle
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import ROOT, blocks, make_loans, run_commands

import lit_cs
from lit_cs.cli import main
from lit_cs.model.checkpoints import FORMAT_VERSION

FORMAT_1 = ROOT / "tests/released/format-1"
FORMAT_2 = ROOT / "tests/released/format-2"
RUNS = sorted(path.parent for path in (ROOT / "tests/released").glob("format-*/*/checkpoints"))
FORMAT_3 = ROOT / "tests/released/format-3"
SURFACES = [json.loads(path.read_text()) for path in sorted((ROOT / "tests/released").glob("format-*/surface.json"))]
NAMES = sorted({name for surface in SURFACES for name in surface})

WITHDRAWN = {"lit_cs.model.DataDescription": {"revision": "0", "split_seed": "None"}}
"""Options and defaults whose change is in CHANGELOG.md."""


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
def test_a_public_name_keeps_its_options_and_defaults(path):
    module, name = importlib.import_module(path.rpartition(".")[0]), path.rpartition(".")[2]
    target = getattr(module, name)
    assert name in module.__all__
    for released in (surface[path] for surface in SURFACES if path in surface):
        options = options_of(target) | WITHDRAWN.get(path, {})
        # None means the released value, but for folds, a timm backbone, or rows that want large trees.
        for option in ("val_fraction", "image_size", "leaves"):
            if options.get(option) == "None" and option in released["options"]:
                options[option] = released["options"][option]
        assert {option: options.get(option) for option in released["options"]} == released["options"]


@pytest.mark.parametrize("command", [name for name in NAMES if "." not in name])
def test_a_command_keeps_its_flags(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    released = {flag for surface in SURFACES if command in surface for flag in surface[command]["flags"]}
    assert set(capsys.readouterr().out.replace(",", " ").replace("[", " ").split()) >= released


def test_today_s_format_has_a_fixture_of_each_task():
    assert {run.name for run in RUNS if run.parent.name == f"format-{FORMAT_VERSION}"} >= {
        "classifier",
        "regressor",
        "mbb",
    }


@pytest.mark.parametrize("run", RUNS, ids=lambda run: f"{run.parent.name}-{run.name}")
def test_a_released_run_predicts_as_it_did_and_resumes(run, cli, images):
    shutil.copy(FORMAT_1 / "loans.csv", ".")
    shutil.copytree(run, "run")
    predictions = lit_cs.load("run/checkpoints/best.ckpt").predict("images" if run.name == "images" else "loans.csv")
    pd.testing.assert_frame_equal(predictions, pd.read_csv(run / "predictions.csv", dtype={"id": str}), atol=1e-5)
    longer = "--model.estimator.steps=15" if run.name == "mbb" else "--trainer.max_epochs=3"
    if run == FORMAT_1 / "threshold":  # its classes were balanced without regard to its weight column
        assert "init_from" in cli.refusal("fit", "--ckpt_path=run/checkpoints/last.ckpt", longer)
        return
    cli("fit", "--ckpt_path=run/checkpoints/last.ckpt", longer)
    assert pd.read_csv("run/metrics.csv")["epoch"].tolist() == [0, 1, 2]
    assert "test/loss" in json.loads(Path("run/results.json").read_text())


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


def test_a_checkpoint_written_from_python_opens():
    loaded, expected = lit_cs.load(FORMAT_1 / "python.ckpt"), pd.read_csv(FORMAT_1 / "python.csv", dtype={"id": str})
    pd.testing.assert_frame_equal(loaded.predict(FORMAT_1 / "loans.csv"), expected, atol=1e-4)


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


@pytest.mark.parametrize("name", ["levels", "text", "totals", "mostly_zero"])
def test_a_model_of_many_levels_of_text_or_of_totals_predicts_as_it_did(name):
    """The first has gaps in its costs, and all have a column of zip codes that was read as a number."""
    found = lit_cs.load(FORMAT_3 / name / "best.ckpt").predict(pd.read_csv(FORMAT_3 / "shops.csv", dtype=str).head(60))
    expected = pd.read_csv(FORMAT_3 / name / "predictions.csv", dtype={"id": str})
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, atol=1e-5)


def test_a_model_of_images_keeps_its_white_ground():
    with pytest.warns(lit_cs.DataWarning, match="transparency erases"):
        found = lit_cs.load(FORMAT_3 / "images/best.ckpt").predict(FORMAT_3 / "images/clear")
    expected = pd.read_csv(FORMAT_3 / "images/predictions.csv")
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, atol=1e-5)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_estimators_that_were_pickled_with_their_model_s_objects_predict_as_they_did():
    """So were those whose task built its own network."""
    x = pd.read_csv(FORMAT_3 / "shops.csv")[["income", "region", "shop"]].head(60)
    estimators = pickle.loads((FORMAT_3 / "whole_estimators.pickle").read_bytes())
    found = {
        "classifier_bad": estimators["classifier"].predict_proba(x)[:, 0],
        "totals": estimators["totals"].predict(x),
    }
    pd.testing.assert_frame_equal(pd.DataFrame(found), pd.read_csv(FORMAT_3 / "estimators.csv")[list(found)], atol=1e-5)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_estimators_that_were_pickled_as_checkpoints_predict_as_they_did():
    x = pd.read_csv(FORMAT_3 / "shops.csv")[["income", "region", "shop"]].head(60)
    estimators = pickle.loads((FORMAT_3 / "estimators.pickle").read_bytes())
    for one in (estimators, pickle.loads(pickle.dumps(estimators))):
        found = {name: estimator.predict(x) for name, estimator in one.items()}
        found |= {f"{name}_bad": one[name].predict_proba(x)[:, 0] for name in ("classifier", "mbb")}
        pd.testing.assert_frame_equal(pd.DataFrame(found), pd.read_csv(FORMAT_3 / "estimators.csv"), atol=1e-5)
