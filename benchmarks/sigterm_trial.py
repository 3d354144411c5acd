"""SIGTERM at random moments of a run of two CPU processes. Each run resumes the one before. It needs Linux."""

import argparse
import contextlib
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

PATIENCE_SECONDS = 60
RECIPE = ["--config=configs/digits.yaml", "--trainer.max_epochs=100000", "--checkpoints.patience=null"]
TWO = ["--trainer.accelerator=cpu", "--trainer.devices=2", "--trainer.enable_progress_bar=false"]


def living(group: int) -> list[int]:
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, _, its_group = path.read_text().rpartition(")")[2].split()[:3]
            found += [int(path.parent.name)] * (int(its_group) == group and state != "Z")
    return found


def stamps(root: Path) -> list[int]:
    return [path.stat().st_mtime_ns for path in root.glob("*/checkpoints/last.ckpt")]


def seconds_to_stop(root: Path, whom: str, delay: float) -> float:
    last = [f"--ckpt_path={path}" for path in root.glob("*/checkpoints/last.ckpt")]
    command = [sys.executable, "train.py", "fit", *(last or [*RECIPE, *TWO, f"--trainer.default_root_dir={root}"])]
    before = stamps(root)
    with (root / "log").open("w") as log:
        first = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
    try:
        while stamps(root) == before:
            assert first.poll() is None, (root / "log").read_text()
            time.sleep(0.01)
        time.sleep(delay)
        (second,) = set(living(first.pid)) - {first.pid}
        os.kill({"both": -first.pid, "the first": first.pid, "the second": second}[whom], signal.SIGTERM)
        start = time.monotonic()
        while living(first.pid) and time.monotonic() - start < PATIENCE_SECONDS:
            time.sleep(0.01)
        return time.monotonic() - start
    finally:
        for process in living(first.pid):
            os.kill(process, signal.SIGKILL)
        assert first.wait() != 0, "a stopped run must not look finished"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=50)
    runs = parser.parse_args().runs
    moments = random.Random(0)
    times = []
    with TemporaryDirectory() as root:
        for number in range(runs):
            whom = ("both", "the first", "both", "the second")[number % 4]
            times.append(seconds_to_stop(Path(root), whom, moments.uniform(0, 1)))
            print(f"signal to {whom}: {times[-1]:.1f} s", flush=True)
    print(f"{sum(took >= PATIENCE_SECONDS for took in times)} of {runs} hung; the slowest took {max(times):.1f} s")


if __name__ == "__main__":
    main()
