import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from helpers import ROOT, each_task

import lit_cs
from lit_cs.exporting.program import Program

RELEASED = ROOT / "tests/released/format-3"


def encoded(table, columns):
    """The inputs, built from the exported JSON alone, as docs/serving.md describes it."""
    inputs = []
    for column in columns:
        cells = table[column["name"]]
        if column["kind"] == "category":
            inputs += [cells == category for category in column["categories"]]
        else:
            cells = (pd.to_datetime(cells) - pd.Timestamp(0)).dt.days if column["kind"] == "date" else cells
            inputs.append(cells.astype(float).fillna(column["fill"]) - column["offset"])
        inputs += [cells.isna()] * column["flags_empty"]
    return np.stack(inputs, axis=1).astype(np.float32)


def opened(path):
    """An exported model of either format, as a function from an array to a list of them."""
    if path.endswith(".onnx"):
        session = onnxruntime.InferenceSession(path)
        return lambda x: session.run(None, {"x": x})
    module = torch.export.load(path).module()

    def run(x):
        outputs = module(torch.from_numpy(x))
        return [output.detach().numpy() for output in (outputs if isinstance(outputs, tuple) else [outputs])]

    return run


@each_task
def test_exported_models_match_predict_at_any_batch_size(recipe, cli, loans):
    loans["amount"] /= 100  # float32 cannot hold a prediction near 1,000 to 1e-4
    loans.to_csv("loans.csv", index=False)
    run = cli.fit(*recipe)
    expected = run.predict()
    for path in ("model.onnx", "model.pt2"):
        cli("export", f"--ckpt_path={run.best}", f"--output={path}")
        manual = json.loads(Path("model.json").read_text())
        exported = opened(path)
        x = encoded(loans[:4], manual["columns"])
        x[:3, 0] = np.nan, np.inf, -np.inf
        *probabilities, prediction = exported(x)
        assert all(np.isnan(values[:3]).all() and np.isfinite(values[3]).all() for values in probabilities)
        assert (prediction == -1 if probabilities else np.isnan(prediction[:, 0])).tolist() == [True] * 3 + [False]
        for rows in (1, 300):
            outputs = exported(encoded(loans[:rows], manual["columns"]))
            if "targets" in manual:
                np.testing.assert_allclose(outputs[0][:, 0], expected["prediction"][:rows], rtol=0, atol=1e-4)
                continue
            np.testing.assert_allclose(outputs[0], expected.filter(like="probability_")[:rows], atol=1e-4)
            assert [manual["classes"][number] for number in outputs[1]] == expected["prediction"][:rows].tolist()


@pytest.mark.parametrize("run", ["classifier", "labels", "masks"])
def test_one_nan_in_a_row_s_inputs_or_costs_leaves_it_no_answer(run):
    (checkpoint,) = (RELEASED / run).rglob("best.ckpt")
    program = Program(lit_cs.load(checkpoint).task)
    for name in program.example():
        inputs = program.example()
        _, before = program(**inputs)
        inputs[name].view(2, -1)[0, -1] = np.nan
        probabilities, prediction = program(**inputs)
        assert (prediction[0] == -1).all() and probabilities[0].isnan().all() and prediction[1].equal(before[1])


def test_a_convolutional_model_exports_with_its_costs(cli):
    run, x = cli.fit("--model.network=lit_cs.nn.CNN", "--trainer.max_epochs=1"), torch.rand(50, 1, 8, 8).numpy()
    cli(
        "export",
        f"--ckpt_path={run.best}",
        "--model.costs={9: {0: 300, 1: 300, 2: 300, 3: 300, 4: 300}}",
        "--model.other_costs=2",
    )
    expected = lit_cs.load(run.best, costs={9: dict.fromkeys(range(5), 300)}, other_costs=2).predict(x)
    probabilities, prediction = opened("model.onnx")(x)
    np.testing.assert_allclose(probabilities, expected.iloc[:, 1:], atol=1e-4)
    assert prediction.astype(str).tolist() == expected["prediction"].tolist()


@pytest.mark.parametrize(("output", "message"), [("model.txt", ".onnx or .pt2"), ("notes.onnx", "would overwrite")])
def test_export_refuses_an_unknown_format_and_spares_your_json(output, message, cli):
    Path("notes.json").write_text("{}")
    assert message in cli.refusal("export", f"--ckpt_path={RELEASED / 'labels/best.ckpt'}", f"--output={output}")


def test_weights_that_one_file_cannot_hold_go_into_a_second(cli, monkeypatch):
    monkeypatch.setattr("lit_cs.exporting.command.MOST_BYTES_IN_ONE_FILE", 10_000)
    run = cli.fit("--trainer.max_epochs=1")
    Path("model.onnx.data").write_text("someone's own")
    assert "model.onnx.data" in cli.refusal("export", f"--ckpt_path={run.best}")
    cli("export", f"--ckpt_path={run.best}", "--output=out/model.onnx")
    assert Path("out/model.onnx").stat().st_size < 40_000 < Path("out/model.onnx.data").stat().st_size
    x = np.random.default_rng(0).random((3, 1, 8, 8), np.float32)
    assert opened("out/model.onnx")(x)[0] == pytest.approx(run.predict(x).iloc[:, 1:].to_numpy(), abs=1e-4)
