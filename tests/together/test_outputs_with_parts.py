"""No command destroys a file that is not its own earlier output."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from cli.test_outputs import assert_spared
from helpers import CLASSIFIER


@pytest.fixture
def run(cli, loans):
    return cli.trained(*CLASSIFIER)


def test_predict_replaces_its_own_kind_of_file_alone(run, cli, loans):
    loans.to_csv("new.csv", index=False)
    predict = ["predict", f"--ckpt_path={run.best}", "--input=new.csv"]
    for name in ("out.csv", "out.parquet"):
        cli(*predict, f"--output={name}", "--top=5", "--reasons=1", "--contributions=true")
        cli(*predict, f"--output={name}")
    assert len(pd.read_csv("out.csv")) == len(pd.read_parquet("out.parquet")) == 300
    pd.read_csv("out.csv").assign(reviewed="yes").to_csv("out.csv", index=False)
    loans.to_parquet("out.parquet")
    Path("old.tsv").write_bytes("größe\t1".encode("utf-16"))
    pd.read_csv("new.csv")[["id"]].assign(prediction_other=1).to_csv("theirs.csv", index=False)
    assert_spared("theirs.csv", cli, *predict, "--output=theirs.csv")
    for path in (
        run.config["data"]["init_args"]["path"],
        run.folder / "held_out.csv",
        "out.csv",
        "out.parquet",
        "old.tsv",
    ):
        assert_spared(path, cli, *predict, f"--output={path}")


def test_predict_writes_nothing_into_its_input_folder(run, cli):
    Path("parts").mkdir()
    shutil.copy("loans.csv", "parts/a.csv")
    for name in ("a.csv", "b.csv"):
        assert_spared(
            "parts/a.csv", cli, "predict", f"--ckpt_path={run.best}", "--input=parts", f"--output=parts/{name}"
        )


def test_test_replaces_its_own_results_alone(run, cli):
    test = ["test", f"--ckpt_path={run.best}", "--intervals=false", "--by=region"]
    for _ in range(2):
        cli(*test, "--output=own")
    names = [path.name for path in Path("own").iterdir()]
    assert len(names) == 5
    for name in names:
        Path(folder := name.partition(".")[0]).mkdir()
        Path(folder, name).write_text('{"test/accuracy": 1}')
        assert_spared(Path(folder, name), cli, *test, f"--output={folder}")


@pytest.mark.parametrize("name", ["model.onnx", "model.pt2"])
def test_export_spares_another_model(name, run, cli):
    Path(name).write_bytes(b"my own lit_cs.nn.MLP")
    Path("model.json").write_text('{"input_shape": [1]}')
    assert_spared(name, cli, "export", f"--ckpt_path={run.best}", f"--output={name}")
