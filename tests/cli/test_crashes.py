import contextlib
import os
import random
import signal
import sys
import threading
import time
import types
from pathlib import Path

import pytest
import torch
from helpers import (
    QUIET,
    forked,
    only_run,
)
from pytorch_lightning import Callback
from torch.testing import assert_close

from lit_cs.cli import main, stopping
from lit_cs.model.checkpoints import read_checkpoint

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")
DIGITS = ["--config=configs/digits.yaml", "--trainer.max_epochs=5"]


class Crash(Callback):
    """Fails in the middle of the third epoch while the file `crash` exists."""

    def on_train_batch_end(self, trainer, *args):
        if trainer.current_epoch == 2 and Path("crash").exists():
            Path("crash").unlink()
            raise ConnectionError("pre-empted")


def assert_identical(run, unbroken):
    for name in ("best", "last"):
        assert_close(run.state(name), unbroken.state(name), rtol=0, atol=0)
    assert run.results == unbroken.results and run.history.equals(unbroken.history)


def test_a_finished_run_can_be_extended_and_best_starts_a_new_folder(cli):
    run = cli.fit(*DIGITS, "--trainer.max_epochs=2")
    cli("fit", f"--ckpt_path={run.last}", "--trainer.max_epochs=5")
    assert_identical(run, cli.fit(*DIGITS))
    before = run.last.read_bytes()
    assert (
        cli.fit(f"--ckpt_path={run.best}", "--trainer.max_epochs=6").last.exists() and run.last.read_bytes() == before
    )


def wait_for_a_new_checkpoint(process):
    def stamps():
        return [path.stat().st_mtime_ns for path in Path().glob("killed/*/checkpoints/last.ckpt")]

    before, deadline = stamps(), time.monotonic() + 120
    while stamps() == before:
        assert process.is_alive() and time.monotonic() < deadline, Path("stderr.txt").read_text()
        time.sleep(0.002)


# With one step an epoch, most of the time goes to writing checkpoints.
MOSTLY_SAVING = [*DIGITS, "--data.batch_size=1000", "--trainer.max_epochs=100000"]


def test_kill_9_at_any_moment_leaves_whole_checkpoints_that_resume_exactly(cli, launch):
    flags, moments = [*MOSTLY_SAVING, "--trainer.default_root_dir=killed"], random.Random(0)
    for _ in range(4):
        process = launch(*flags)
        wait_for_a_new_checkpoint(process)
        time.sleep(moments.uniform(0, 0.15))
        process.kill()
        process.join()
        run = only_run("killed")
        flags, epochs = (
            [f"--ckpt_path={run.last}"],
            max(read_checkpoint(path)["epoch"] for path in (run.best, run.last)),
        )
    cli("fit", *flags, f"--trainer.max_epochs={epochs + 3}")
    assert_identical(run, cli.fit(*MOSTLY_SAVING, f"--trainer.max_epochs={epochs + 3}"))


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_stopped_fit_says_how_to_resume_and_writes_no_results(stop, launch):
    process = launch(*MOSTLY_SAVING, "--trainer.default_root_dir=killed")
    wait_for_a_new_checkpoint(process)
    os.kill(process.pid, stop)
    process.join(120)
    run = only_run("killed")
    said = Path("stderr.txt").read_text()
    assert process.exitcode == 128 + stop and f"fit --ckpt_path {run.last}" in said and "Traceback" not in said
    assert read_checkpoint(run.last)["epoch"] >= 0 and not (run.folder / "results.json").exists()


class Deaf(Callback):
    """Swallows the first SIGTERM, and gets another while it clears up."""

    def on_train_start(self, *args):
        with contextlib.suppress(BaseException):
            signal.raise_signal(signal.SIGTERM)
        try:
            for _ in range(1000):
                time.sleep(0.01)
            Path("went on").touch()
        finally:
            signal.raise_signal(signal.SIGTERM)
            Path("cleared up").touch()


def test_a_swallowed_sigterm_still_stops_a_run_and_a_second_lets_it_clear_up(launch):
    process = launch(*DIGITS, "--trainer.callbacks=[cli.test_crashes.Deaf]")
    process.join(120)
    assert process.exitcode == 128 + signal.SIGTERM and Path("cleared up").exists() and not Path("went on").exists()


class Stuck(Callback):
    """Gets a SIGTERM while it clears up after Ctrl-C."""

    def on_train_start(self, *args):
        try:
            signal.raise_signal(signal.SIGINT)
        finally:
            signal.raise_signal(signal.SIGTERM)


def test_sigterm_ends_the_clearing_up_after_ctrl_c(launch):
    process = launch(*DIGITS, "--trainer.callbacks=[cli.test_crashes.Stuck]")
    process.join(120)
    assert process.exitcode == 128 + signal.SIGTERM


def test_a_write_that_fails_half_way_is_an_error_and_keeps_the_last_checkpoint(cli, launch):
    run = cli.fit(*DIGITS, "--trainer.max_epochs=1")
    before = run.last.read_bytes()
    process = launch(f"--ckpt_path={run.last}", "--trainer.max_epochs=3", file_size_limit=len(before) // 2)
    process.join(120)
    assert process.exitcode == 1 and "could not write" in Path("stderr.txt").read_text()
    assert run.last.read_bytes() == before and sorted(path.name for path in run.last.parent.iterdir()) == [
        "best.ckpt",
        "last.ckpt",
    ]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_named(cli):
    run = cli.fit(*DIGITS, "--trainer.max_epochs=1")
    run.last.with_name(".last.ckpt.part").symlink_to("/dev/full")
    assert "No space left on device" in cli.refusal("fit", f"--ckpt_path={run.last}", "--trainer.max_epochs=2")
    assert read_checkpoint(run.last)["epoch"] == 0


class SecondIsDeaf(Callback):
    """The second process waits in a collective that the first never joins. The first fails, or waits as well."""

    def on_train_start(self, trainer, module):
        Path(f"{trainer.global_rank}.pid").write_text(str(os.getpid()))
        trainer.strategy.barrier()
        if trainer.global_rank:
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
            while True:  # under NCCL, a collective does not notice that the other process has gone
                time.sleep(1)
        if Path("fail").exists():
            raise ConnectionError("the first alone")
        stopping._SECONDS_TO_CLEAR_UP = 0.2
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGTERM]).start()
        torch.distributed.barrier()


def start_the_second(*args, **options):
    """In place of Lightning's Popen, since a new interpreter takes ten seconds."""
    if (pid := os.fork()) == 0:
        os.environ |= options["env"]
        main(TWO_PROCESSES)
    return types.SimpleNamespace(pid=pid, poll=lambda: None, kill=lambda: os.kill(pid, signal.SIGKILL))


TWO_PROCESSES = ["fit", *DIGITS, *QUIET, "--trainer.devices=2", "--trainer.callbacks=[cli.test_crashes.SecondIsDeaf]"]


def is_running(pid):
    status = Path(f"/proc/{pid}/status")
    with contextlib.suppress(OSError):
        return "zombie" not in status.read_text()
    return False


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("fails", "status"), [(True, 1), (False, 128 + signal.SIGTERM)], ids=["error", "blocked"])
def test_the_first_process_ends_the_others(fails, status):
    if fails:
        Path("fail").touch()
    Path("script.py").write_text(
        "import types, cli.test_crashes as own\n"
        "from pytorch_lightning.strategies.launchers import subprocess_script\n"
        "subprocess_script.subprocess = types.SimpleNamespace(Popen=own.start_the_second)\n"
        "own.main(own.TWO_PROCESSES)\n"
    )
    first = forked(Path("script.py"))
    first.join(60)
    second = int(Path("1.pid").read_text())
    deadline = time.monotonic() + 10
    while is_running(second) and time.monotonic() < deadline:
        time.sleep(0.02)
    lived_on = is_running(second)
    first.kill()
    if lived_on:
        os.kill(second, signal.SIGKILL)
    assert first.exitcode == status and not lived_on, Path("stderr.txt").read_text()
