"""The runs of a comparison, each in a process of its own."""

import argparse
import json
import multiprocessing
import os
import sys
import threading
from collections import deque
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, fields
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import yaml

from lit_cs.cli import main
from lit_cs.decisions.options import Decisions
from lit_cs.errors import UserError, require


@dataclass(frozen=True)
class Trial:
    variant: str
    seed: int
    flags: list[str]
    folder: Path
    """The trial's own root for run folders."""

    def finished_run(self) -> Path | None:
        """The latest run folder that has its results."""
        return max((path.parent for path in self.folder.glob("*/results.json")), default=None)

    def results(self) -> dict[str, float] | None:
        run = self.finished_run()
        return json.loads((run / "results.json").read_text(encoding="utf-8")) if run else None

    def decisions(self) -> dict[str, Any]:
        """A finished run's options for turning scores into answers."""
        run = self.finished_run()
        assert run is not None
        options = yaml.safe_load((run / "config.yaml").read_bytes())["model"].get("init_args", {})
        return {field.name: options.get(field.name) for field in fields(Decisions)}


def gpus_for(devices: str, configs: list[Path], flags: list[str]) -> list[str]:
    """Those that the runs share, as CUDA_VISIBLE_DEVICES names them. There are none where the runs are on the CPU."""
    import torch

    chosen = yaml.safe_load(devices)
    require(chosen == 1 or isinstance(chosen, list), "compare gives each run one device: use --jobs")
    peek = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    peek.add_argument("--trainer.accelerator", dest="accelerator")
    in_configs = [(yaml.safe_load(path.read_bytes()) or {}).get("trainer", {}).get("accelerator") for path in configs]
    accelerator = [None, *filter(None, [*in_configs, peek.parse_known_args(flags)[0].accelerator])][-1]
    count = torch.cuda.device_count() if accelerator in (None, "auto", "gpu", "cuda") else 0
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = named.split(",")[:count] if named else [str(number) for number in range(count)]
    if chosen == 1:
        return gpus
    require(set(chosen) <= set(range(count)), f"--trainer.devices {devices}: the runs can use {count} GPUs")
    return [gpus[number] for number in chosen]


def words_in(value: Any) -> list[str]:
    if isinstance(value, dict | list | tuple):
        return [word for inner in (value.items() if isinstance(value, dict) else value) for word in words_in(inner)]
    return [value] if isinstance(value, str) else []


def run_trials(trials: list[Trial], jobs: int, gpus: list[str], group: str) -> None:
    # Each run gets a fresh process. A fork server spares it the seconds that importing torch takes.
    context: Any = multiprocessing.get_context("spawn" if sys.platform in ("win32", "darwin") else "forkserver")
    context.set_forkserver_preload(["lit_cs.cli.preload"])
    waiting = deque(trials)
    free = deque(islice(cycle(gpus or [None]), jobs))  # a job passes its GPU on to the next
    running: dict[Future[bool], tuple[Trial, str | None]] = {}
    with ProcessPoolExecutor(jobs, mp_context=context, max_tasks_per_child=1) as pool:
        try:
            for done in range(1, len(trials) + 1):
                while waiting and free:
                    trial = waiting.popleft()
                    gpu = free.popleft()
                    running[pool.submit(_fit, trial, group, jobs, gpu)] = trial, gpu
                ended = wait(running, return_when=FIRST_COMPLETED).done.pop()
                trial, gpu = running.pop(ended)
                free.append(gpu)
                if not ended.result():
                    raise _failure_of(trial)
                print(f"[{done}/{len(trials)}] {trial.variant}, seed {trial.seed}", flush=True)
        except BrokenProcessPool as error:
            raise UserError(
                "a run was killed, perhaps for lack of memory. Lower --jobs and run the command again"
            ) from error
        finally:
            pool.shutdown(cancel_futures=True)


def _failure_of(trial: Trial) -> UserError:
    output = (trial.folder / "log.txt").read_text(encoding="utf-8", errors="replace")
    reason = output.rpartition("error: ")[2] if "error: " in output else "".join(output.splitlines()[-1:])
    return UserError(f"{trial.variant}, seed {trial.seed}: {reason.strip()} (see {trial.folder / 'log.txt'})")


def _fit(trial: Trial, group: str, jobs: int, gpu: str | None) -> bool:
    if gpu is not None:  # CUDA reads this when it is first used
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu
    import threadpoolctl
    import torch

    threading.Thread(target=_exit_with_parent, daemon=True).start()
    threads = max(1, torch.get_num_threads() // jobs)
    torch.set_num_threads(threads)
    threadpoolctl.threadpool_limits(threads)
    os.environ.setdefault("WANDB_RUN_GROUP", group)
    os.environ |= {"WANDB_JOB_TYPE": trial.variant, "WANDB_NAME": f"{trial.variant}-seed-{trial.seed}"}
    trial.folder.mkdir(parents=True, exist_ok=True)
    sys.stdout = sys.stderr = (trial.folder / "log.txt").open("w", buffering=1, encoding="utf-8")
    flags = [*trial.flags, f"--trainer.default_root_dir={trial.folder}", "--trainer.enable_progress_bar=false"]
    if unfinished := sorted(trial.folder.glob("*/checkpoints/last.ckpt")):
        # The checkpoint is this comparison's own, so it may import what the configs name.
        modules = {
            word.rpartition(".")[0]
            for word in words_in(yaml.safe_load((unfinished[-1].parents[1] / "config.yaml").read_bytes()))
        }
        flags += [
            f"--ckpt_path={unfinished[-1]}",
            "--allow_modules",
            *(module for module in modules if module[:1].isidentifier()),
        ]
    try:
        main(["fit", *flags])
    except SystemExit:
        return False
    return True


def _exit_with_parent() -> None:
    """A run that outlived a killed `compare` would race the next one for its folder."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
