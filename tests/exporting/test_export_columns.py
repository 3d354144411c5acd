"""`export --columns true` takes a table's own columns, and agrees with `predict`."""

import ast
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from every_kind import make_orders, orders_checkpoint
from helpers import ROOT, Run, blocks, finish, fitted_table, make_loans, start, trainer

import lit_cs
from lit_cs.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::lit_cs.DataWarning")

RELEASED = ROOT / "tests/released"
PAGE = "docs/serving.md"


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "orders.onnx"
    main(["export", f"--ckpt_path={orders_checkpoint()}", f"--output={path}", "--columns=true"])
    return path


def answers(path, inputs):
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {one.name: inputs[one.name] for one in session.get_inputs()})


def as_objects(inputs):
    """So that a longer string fits in."""
    return {name: values.astype(object) if values.dtype.kind == "U" else values for name, values in inputs.items()}


def test_it_agrees_with_predict_on_every_kind_of_column(exported):
    table, inputs = make_orders(300, seed=1)
    inputs = as_objects(inputs)
    table = table.astype(object)
    changes = [(name, "", "" if values.dtype == object else np.nan) for name, values in inputs.items()]
    changes = [change for change in changes if change[0] not in ("fee", "order value")]
    changes += [
        (name, cell, cell) for name in ("lit_cs/cells", "garage", "zip") for cell in ("new", "?", "NULL", "nan")
    ]
    changes += [("zip", "01037", "1037"), ("val_0", "3", "3.0"), ("größe", "-999", -999), ("größe", "1e20", 1e20)]
    changes += [("placed", "1900-01-01", -25567), ("placed", "1969-12-30 12:00:00", -1.5)]
    for row, (name, cell, value) in enumerate(changes):
        table.loc[row, name] = cell
        inputs[name][row] = value
    table.to_csv("new.csv", index=False)
    model = lit_cs.load(orders_checkpoint())
    expected = model.predict("new.csv")
    assert "cycles" in model.model.description.standardizer and expected["prediction"].nunique() == 3
    assert any(column["effects"] for column in model.model.description.encoding["columns"])
    for rows in (1, 300):
        probabilities, prediction = answers(exported, {name: values[:rows] for name, values in inputs.items()})
        np.testing.assert_allclose(probabilities, expected.filter(like="probability_")[:rows], atol=1e-4)
        assert prediction.tolist() == expected["prediction"][:rows].tolist()


def test_it_is_valid_onnx_that_describes_itself(exported):
    onnx.checker.check_model(exported, full_check=True)
    session = onnxruntime.InferenceSession(exported)
    kinds = {"U": "tensor(string)", "f": "tensor(double)"}
    expected = {name: (kinds[values.dtype.kind], ["batch"]) for name, values in make_orders(1)[1].items()}
    assert {one.name: (one.type, one.shape) for one in session.get_inputs()} == expected
    about = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    assert about == json.loads(exported.with_suffix(".json").read_text(encoding="utf-8"))
    assert about["classes"] == ["kept", "late", "lost"]
    assert {"name": "discount", "kind": "number", "unit": "%"} in about["input_columns"]


def test_a_row_that_predict_would_refuse_gets_no_answer(exported):
    _, inputs = make_orders(12, seed=1)
    bad = [("größe", np.inf), ("größe", -1e31), ("member", 0.5), ("placed", 1.6e9), ("placed", -np.inf)]
    bad += [("fee", np.nan), ("fee", -999), ("fee", np.inf), ("order value", np.nan)]
    _, before = answers(exported, inputs)
    for row, (name, value) in enumerate(bad):
        inputs[name][row] = value
    probabilities, prediction = answers(exported, inputs)
    assert prediction.tolist() == [""] * len(bad) + before[len(bad) :].tolist()
    assert np.isnan(probabilities[: len(bad)]).all() and np.isfinite(probabilities[len(bad) :]).all()
    with pytest.raises(Exception, match="Concat"):
        answers(exported, inputs | {"fee": inputs["fee"][:1]})


def test_a_released_model_of_a_number(cli):
    run = Run(RELEASED / "format-1/regressor")
    cli("export", f"--ckpt_path={run.best}", "--columns=true")
    table = pd.read_csv(RELEASED / "format-1/loans.csv", parse_dates=["opened"])
    table["opened"] = (table["opened"] - pd.Timestamp(0)).dt.days
    table.loc[0, "income"] = np.inf
    inputs = {name: cells.to_numpy(object if cells.dtype == "str" else float) for name, cells in table.items()}
    expected = pd.read_csv(run.folder / "predictions.csv")[["prediction"]]
    expected.loc[0] = np.nan
    np.testing.assert_allclose(answers("model.onnx", inputs)[0], expected, rtol=1e-5)


def test_the_manual_s_service_needs_no_torch(cli):
    shutil.copytree(RELEASED / "format-1/classifier", "RUN")  # a small network, in place of the page's fit
    cli(*blocks(PAGE, "bash")[0].splitlines()[1].split()[2:])
    service, call, in_python = blocks(PAGE, "python")
    assert len([line for line in service.splitlines() if line]) <= 10
    barred = "import sys\nsys.modules.update(dict.fromkeys(['torch', 'lit_cs', 'pandas', 'onnx']))\n"
    printed = finish(start(sys.executable, "-c", barred + service + call))
    exec(in_python, made := {})
    expected = made["answer"].iloc[0]
    found = ast.literal_eval(printed.splitlines()[-1])
    assert found["prediction"] == expected["prediction"]
    assert found["probabilities"] == pytest.approx(expected.filter(like="probability_").tolist(), abs=1e-4)


@pytest.mark.parametrize(
    ("run", "flag", "message"),
    [
        ("images", "--output=model.onnx", "trained on a table"),
        ("classifier", "--output=model.pt2", "ends in .onnx"),
        ("classifier", "--model.costs={bad: {good: region}, good: {bad: 1}}", "'region' is both a cost and a category"),
    ],
)
def test_what_has_no_such_form_is_refused(run, flag, message, cli):
    checkpoint = RELEASED / "format-1" / run / "checkpoints/best.ckpt"
    assert message in cli.refusal("export", f"--ckpt_path={checkpoint}", "--columns=true", flag)
    assert not list(Path().glob("model.*"))


def test_a_column_with_an_output_s_name_is_refused(cli):
    task, data = fitted_table(make_loans(60)[["income", "status"]].rename(columns={"income": "prediction"}), epochs=1)
    (run := trainer()).validate(task, data, verbose=False)
    run.save_checkpoint("named.ckpt")
    assert "'prediction' has the name of an output" in cli.refusal("export", "--ckpt_path=named.ckpt", "--columns=true")
