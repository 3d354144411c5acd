"""What the real wandb client holds of a table's run."""

import json
import os
import uuid
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from callbacks.test_tracking import fresh_client, logs, of_type  # noqa: F401
from helpers import CLASSIFIER, ROOT

TRACKED = [*CLASSIFIER, "--config=configs/overlays/wandb.yaml"]


def table(run, name):
    (file,) = run.folder.rglob(f"{name}*.table.json")
    return json.loads(file.read_text())["data"]


def test_an_offline_run_holds_the_config_figures_and_tables_in_its_own_folder(cli, loans):
    loans.assign(w=1 + loans.index % 5).to_csv("loans.csv", index=False)
    Path("a file").touch()
    os.environ["WANDB_DATA_DIR"] = "a file/cannot hold this"
    run = cli.fit(*TRACKED, "--data.weight_column=w", "--trainer.log_every_n_steps=1")
    assert "tracking failed" not in cli.err and os.environ["WANDB_DATA_DIR"] == "a file/cannot hold this"
    (log,) = logs(run.folder)
    assert any(change.get("update", {}).get("model") == run.config["model"] for change in of_type(log, "config"))

    history = pd.DataFrame(row["item"] for row in of_type(log, "history"))
    for name in ("train/loss", "val/loss"):
        assert history[name].dropna().tolist() == pytest.approx(run.history[name].tolist())
    steps = history.dropna(subset="train/loss_step")
    assert steps["trainer/global_step"].tolist() == list(range(run.history["step"].max()))
    assert steps.groupby("epoch")["train/loss_step"].mean().tolist() == pytest.approx(
        run.history["train/loss"].tolist()
    )
    assert history["epoch"].max() == 1
    assert history["test/recall/bad"].dropna().item() == pytest.approx(run.results["test/recall/bad"])
    assert history["best/loss"].dropna().item() == pytest.approx(run.results["val/loss"])
    assert history[yaml.safe_load((ROOT / "configs/sweep.yaml").read_text())["metric"]["name"]].count() == 1
    summary = {name: value for change in of_type(log, "summary") for name, value in change.get("update", {}).items()}
    assert {name: summary[name] for name in run.results} == pytest.approx(run.results)

    (_, bad, bad_weight), (_, good, good_weight) = table(run, "classes")
    assert bad + good == 240 and bad * bad_weight == pytest.approx(good * good_weight, rel=0.2)
    wrong = sum(count for true, predicted, count in table(run, "confusion_matrix") if true != predicted)
    assert wrong / 60 == pytest.approx(run.results["test/error"])
    artifacts = of_type(log, "artifact")
    assert "model" not in [artifact["type"] for artifact in artifacts]
    staged = [Path(file["local_path"]) for artifact in artifacts for file in artifact["manifest"]["contents"]]
    assert staged and all(path.is_file() and path.is_relative_to(run.folder / "wandb") for path in staged)


def test_it_gets_the_report_s_tables_and_curves(cli, loans):
    costs = "--model.costs={bad: {good: amount}, good: {bad: 100}}"
    ids = pa.array([uuid.UUID(int=2**127 + number).bytes for number in range(len(loans))], pa.uuid())
    pq.write_table(pa.Table.from_pandas(loans.drop(columns="id")).append_column("id", ids), "loans.parquet")
    analysed = ["--peers=true", "--importance=true", "--report=true", "--upload_rows=true"]
    run = cli.fit(*TRACKED, "--data.path=loans.parquet", costs, *analysed)
    importance = pd.read_csv(run.folder / "importance.csv")
    assert [name for name, _ in table(run, "importance_bars")] == importance["column"].tolist()
    assert table(run, "peers")[0][:2] == ["this model", pytest.approx(run.results["test/expected_cost"])]
    assert table(run, "cases_found")[-1][0] == 60 and table(run, "money_saved") and table(run, "mistakes")
    assert list((run.folder / "wandb").rglob("report*.html")) and "tracking failed" not in cli.err
