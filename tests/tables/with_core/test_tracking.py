"""The real wandb client, offline."""

import json
import os
from pathlib import Path

import pandas as pd
import pytest
import wandb
from helpers import CLASSIFIER, blocks, finish, refusing_port, run_commands, start
from pytorch_lightning.loggers import CSVLogger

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
    inspect = [wandb.util.get_core_path(), "leet", "inspect", "--no-observability", "--json"]
    outputs = [
        finish(start(*inspect, "--run-file", file, file.parents[1])) for file in sorted(Path(folder).rglob("*.wandb"))
    ]
    return [[json.loads(line) for line in output.splitlines() if line.startswith("{")] for output in outputs]


def of_type(records, kind):
    return [record[kind] for record in records if record["type"] == kind]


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
    run = cli.fit(*TRACKED, costs, "--peers=true", "--importance=true", "--report=true", "--upload_rows=true")
    importance = pd.read_csv(run.folder / "importance.csv")
    assert [name for name, _ in table(run, "importance_bars")] == importance["column"].tolist()
    assert table(run, "peers")[0][:2] == ["this model", pytest.approx(run.results["test/expected_cost"])]
    assert table(run, "cases_found")[-1][0] == 60 and table(run, "money_saved") and table(run, "mistakes")
    assert list((run.folder / "wandb").rglob("report*.html")) and "tracking failed" not in cli.err


@pytest.mark.parametrize("log_model", ["true", "all"])
def test_log_model_is_obeyed(log_model, cli, loans):
    """Without it there is none, as the test above shows."""
    run = cli.fit(*TRACKED, f"--trainer.logger.log_model={log_model}")
    (log,) = logs(run.folder)
    uploads = 1 + (log_model == "all") * run.history["val/loss"].cummin().nunique()
    models = [artifact for artifact in of_type(log, "artifact") if artifact["type"] == "model"]
    assert [[file["path"] for file in model["manifest"]["contents"]] for model in models] == [["best.ckpt"]] * uploads
    assert Path(models[-1]["manifest"]["contents"][0]["local_path"]).read_bytes() == run.best.read_bytes()


def test_a_resumed_run_keeps_its_id_and_a_new_run_gets_another(cli, loans):
    first = cli.fit(*TRACKED)
    second = run_commands(cli, blocks("docs/tracking.md", "bash")[0], "--trainer.max_epochs=1")
    cli("fit", f"--ckpt_path={first.last}", "--trainer.max_epochs=3")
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


@pytest.fixture
def unreachable(monkeypatch):
    """The client is online, and its server is a port of our own that refuses it."""
    with refusing_port() as port:
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{port}")
        monkeypatch.setenv("WANDB_MODE", "online")
        monkeypatch.setenv("WANDB_HTTP_TIMEOUT", "1")
        monkeypatch.setenv("NETRC", "no such file")
        for name in ("WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE"):
            monkeypatch.delenv(name, raising=False)
        yield
        wandb.teardown()


@pytest.mark.parametrize(("login", "said"), [({}, "`wandb login`"), ({"WANDB_API_KEY": "0" * 40}, "not start online")])
def test_without_a_login_or_a_network_it_goes_offline_and_says_so(login, said, unreachable, cli, loans):
    os.environ |= login
    run = cli.fit(*TRACKED)
    (folder,) = run.folder.glob("wandb/offline-run-*")
    assert said in cli.err and of_type(logs(folder)[0], "history")


def fail(*args, **kwargs):
    raise RuntimeError("it is broken")


def test_results_are_written_before_the_uploads_and_no_error_of_a_logger_stops_the_run(cli, loans, monkeypatch):
    had_results = []

    def failing_table(*args, **kwargs):
        had_results.append(any(Path("runs").glob("*/results.json")))
        fail()

    monkeypatch.setattr(wandb.Table, "__init__", failing_table)
    monkeypatch.setattr(wandb.Run, "log", fail)
    monkeypatch.setattr(wandb, "finish", lambda finish=wandb.finish, **_: fail(finish()))
    monkeypatch.setattr(CSVLogger, "save", fail)
    loggers = "--trainer.logger=[WandbLogger, {class_path: CSVLogger, init_args: {save_dir: logs}}]"
    assert cli.fit(*TRACKED, loggers).results["test/loss"] > 0 and had_results == [True]
    assert cli.err.count("warning: tracking failed, and the run goes on: it is broken") == 1


def test_a_run_that_fails_to_start_online_goes_offline(unreachable, cli, loans, monkeypatch):
    def init(init=wandb.init, **options):
        if options["mode"] == "online":
            raise wandb.errors.CommError("timed out")
        return init(**options)

    monkeypatch.setattr(wandb, "login", lambda **_: True)
    monkeypatch.setattr(wandb, "init", init)
    assert list(cli.fit(*TRACKED).folder.glob("wandb/offline-run-*")) and "timed out" in cli.err


def test_a_client_that_cannot_start_does_not_stop_the_run(cli, loans, monkeypatch):
    monkeypatch.setattr(wandb, "init", fail)
    assert cli.fit(*TRACKED).results["test/loss"] > 0 and "it is broken" in cli.err
