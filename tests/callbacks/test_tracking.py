"""The real wandb client, offline."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import wandb
from helpers import CLASSIFIER, finish, start

from lit_cs import DataWarning
from lit_cs.callbacks.tracking import wandb_mode

TRACKED = [*CLASSIFIER, "--config=configs/overlays/wandb.yaml"]


@pytest.fixture(autouse=True)
def fresh_client(monkeypatch, tmp_path):
    for name in ("HOME", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    wandb.teardown()
    yield
    wandb.teardown()


def logs(folder):
    """The records of each offline run under `folder`."""
    inspect = [sys.executable, "-m", "wandb", "leet", "inspect", "--json"]
    outputs = [finish(start(*inspect, file)) for file in sorted(Path(folder).rglob("*.wandb"))]
    return [[json.loads(line) for line in output.splitlines() if line.startswith("{")] for output in outputs]


def of_type(records, kind):
    return [record[kind] for record in records if record["type"] == kind]


def table(run, name):
    (file,) = run.folder.rglob(f"{name}*.table.json")
    return json.loads(file.read_text())["data"]


def test_an_offline_run_holds_the_config_figures_and_tables(cli, loans):
    loans.assign(w=1 + loans.index % 5).to_csv("loans.csv", index=False)
    run = cli.fit(*TRACKED, "--trainer.logger.log_model=true", "--data.weight_column=w")
    (log,) = logs(run.folder)
    assert any(change.get("update", {}).get("model") == run.config["model"] for change in of_type(log, "config"))
    history = pd.DataFrame(row["item"] for row in of_type(log, "history"))
    assert history["train/loss"].dropna().tolist() == pytest.approx(run.history["train/loss"].tolist())
    assert history["test/recall/bad"].dropna().item() == pytest.approx(run.results["test/recall/bad"])
    (_, bad, bad_weight), (_, good, good_weight) = table(run, "classes")
    assert bad + good == 240 and bad * bad_weight == pytest.approx(good * good_weight, rel=0.2)
    wrong = sum(count for true, predicted, count in table(run, "confusion_matrix") if true != predicted)
    assert wrong / 60 == pytest.approx(run.results["test/error"])
    assert "model" not in [artifact["type"] for artifact in of_type(log, "artifact")]


def test_it_gets_the_report_s_tables_and_curves(cli, loans):
    costs = "--model.costs={bad: {good: amount}, good: {bad: 100}}"
    run = cli.fit(*TRACKED, costs, "--peers=true", "--importance=true", "--report=true")
    importance = pd.read_csv(run.folder / "importance.csv")
    assert [name for name, _ in table(run, "importance_bars")] == importance["column"].tolist()
    assert table(run, "peers")[0][:2] == ["this model", pytest.approx(run.results["test/expected_cost"])]
    assert table(run, "cases_found")[-1][0] == 60 and table(run, "money_saved") and table(run, "mistakes")
    assert list((run.folder / "wandb").rglob("report*.html"))


def test_a_run_that_counts_as_online_logs_the_best_checkpoint(cli, loans, monkeypatch):
    monkeypatch.setattr(wandb.Run, "offline", False)  # the client itself stays offline
    (log,) = logs(cli.fit(*TRACKED).folder)
    (model,) = (artifact for artifact in of_type(log, "artifact") if artifact["type"] == "model")
    assert [file["path"] for file in model["manifest"]["contents"]] == ["best.ckpt"]


def test_a_resumed_run_keeps_its_id_and_a_new_run_gets_another(cli, loans):
    first, second = cli.fit(*TRACKED), cli.fit(*TRACKED)
    cli("fit", f"--ckpt_path={first.last}", "--trainer.max_epochs=4")
    ids = [[of_type(log, "run")[0]["run_id"] for log in logs(run.folder)] for run in (first, second)]
    assert len(ids[0]) == 2 and ids[0][0] == ids[0][1] != ids[1][0]


def test_compare_s_runs_form_a_group(cli, loans):
    cli(
        "compare",
        *TRACKED,
        "--variants=configs/ablation/weighted_bn.yaml",
        "--seeds=2",
        "--output=study",
        "--report=false",
    )
    runs = [of_type(log, "run")[0] for log in logs("study")]
    assert [(run["run_group"], run["display_name"]) for run in runs] == [
        ("study", f"weighted_bn-seed-{n}") for n in (0, 1)
    ]


def test_without_a_login_it_goes_offline_and_says_so(monkeypatch):
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    monkeypatch.setattr(wandb, "setup", lambda: SimpleNamespace(settings=SimpleNamespace(mode="online")))
    with pytest.warns(DataWarning, match="wandb login"):
        assert wandb_mode() == "offline"
