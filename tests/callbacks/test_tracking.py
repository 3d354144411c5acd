"""The real wandb client, offline."""

import json
import os
from pathlib import Path

import pytest
import wandb
from helpers import blocks, finish, refusing_port, run_commands, start
from pytorch_lightning.loggers import CSVLogger

TRACKED = ["--config=configs/digits.yaml", "--trainer.max_epochs=2", "--config=configs/overlays/wandb.yaml"]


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


@pytest.mark.parametrize("log_model", ["true", "all"])
def test_log_model_is_obeyed(log_model, cli):
    run = cli.fit(*TRACKED, f"--trainer.logger.log_model={log_model}")
    (log,) = logs(run.folder)
    uploads = 1 + (log_model == "all") * run.history["val/loss"].cummin().nunique()
    models = [artifact for artifact in of_type(log, "artifact") if artifact["type"] == "model"]
    assert [[file["path"] for file in model["manifest"]["contents"]] for model in models] == [["best.ckpt"]] * uploads
    assert Path(models[-1]["manifest"]["contents"][0]["local_path"]).read_bytes() == run.best.read_bytes()


def test_a_resumed_run_keeps_its_id_and_a_new_run_gets_another(cli):
    first = cli.fit(*TRACKED)
    second = run_commands(cli, blocks("docs/tracking.md", "bash")[0], "--trainer.max_epochs=1")
    cli("fit", f"--ckpt_path={first.last}", "--trainer.max_epochs=3")
    ids = [[of_type(log, "run")[0]["run_id"] for log in logs(run.folder)] for run in (first, second)]
    assert len(ids[0]) == 2 and ids[0][0] == ids[0][1] != ids[1][0]


def test_compare_s_runs_form_a_group(cli):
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
def test_without_a_login_or_a_network_it_goes_offline_and_says_so(login, said, unreachable, cli):
    os.environ |= login
    run = cli.fit(*TRACKED)
    (folder,) = run.folder.glob("wandb/offline-run-*")
    assert said in cli.err and of_type(logs(folder)[0], "history")


def fail(*args, **kwargs):
    raise RuntimeError("it is broken")


def test_results_are_written_before_the_uploads_and_no_error_of_a_logger_stops_the_run(cli, monkeypatch):
    had_results = []

    def failing_table(*args, **kwargs):
        had_results.append(any(Path("runs").glob("*/results.json")))
        fail()

    monkeypatch.setattr(wandb.Table, "__init__", failing_table)
    monkeypatch.setattr(wandb.Run, "log", fail)
    monkeypatch.setattr(wandb, "finish", lambda finish=wandb.finish, **_: fail(finish()))
    monkeypatch.setattr(CSVLogger, "save", fail)
    loggers = "--trainer.logger=[WandbLogger, {class_path: CSVLogger, init_args: {save_dir: logs}}]"
    assert cli.fit(*TRACKED, loggers).results["test/loss"] > 0 and set(had_results) == {True}
    assert cli.err.count("warning: tracking failed, and the run goes on: it is broken") == 1


def test_a_run_that_fails_to_start_online_goes_offline(unreachable, cli, monkeypatch):
    def init(init=wandb.init, **options):
        if options["mode"] == "online":
            raise wandb.errors.CommError("timed out")
        return init(**options)

    monkeypatch.setattr(wandb, "login", lambda **_: True)
    monkeypatch.setattr(wandb, "init", init)
    assert list(cli.fit(*TRACKED).folder.glob("wandb/offline-run-*")) and "timed out" in cli.err


def test_a_client_that_cannot_start_does_not_stop_the_run(cli, monkeypatch):
    monkeypatch.setattr(wandb, "init", fail)
    assert cli.fit(*TRACKED).results["test/loss"] > 0 and "it is broken" in cli.err


def test_an_upload_that_fails_takes_no_other_with_it(cli, monkeypatch):
    monkeypatch.setattr(wandb, "plot_table", fail)
    run = cli.fit(*TRACKED, "--trainer.max_epochs=1", "--trainer.logger.log_model=true")
    assert "it is broken" in cli.err and list(run.folder.rglob("classes*.table.json"))
    assert "model" in [artifact["type"] for artifact in of_type(logs(run.folder)[0], "artifact")]
