import re
from pathlib import Path

import every_task
import pandas as pd
import pytest
from helpers import ROOT, Run, on_ranks, only_run, output_of


def test_each_task_runs_on_a_device_without_float64_and_no_step_waits_for_it(cli):
    every_task.write_files()
    output = on_ranks(1, ROOT / "tests/stand_in.py")
    on_cpu = {name: cli.fit(*recipe) for name, recipe in every_task.RECIPES.items()}
    assert int(re.search(r"(\d+) steps did not wait", output)[1]) >= 25
    assert output.count("1 x standin") == 2 * len(on_cpu) + 2

    for name, run in on_cpu.items():
        on_device = only_run(f"device/{name}")
        assert on_device.results["test/loss"] == pytest.approx(run.results["test/loss"], rel=0.02), name
        if name == "masks":
            assert len(list(Path("device/masks-masks").iterdir())) == 14
        else:
            assert_predicts(f"device/{name}.csv", on_device, every_task.value_of("data.path", name) or "images")
    for name, script in every_task.SCRIPTS.items():
        pd.testing.assert_frame_equal(pd.read_pickle(f"device/{name}.pickle"), script(), atol=1e-3)

    assert Run(Path("tested")).results["test/loss"] == pytest.approx(only_run("device/blend").results["test/loss"])
    assert_predicts("float64.csv", only_run("float64"), "loans.csv")
    assert "error: standin has no float64: give --trainer.precision 32" in output_of(0, "stderr")


def assert_predicts(file, run, source):
    expected = run.predict(source).select_dtypes("float")
    pd.testing.assert_frame_equal(pd.read_csv(file)[list(expected)], expected, rtol=1e-5, atol=1e-4)
