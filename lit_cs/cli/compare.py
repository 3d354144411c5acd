"""compare: train each variant of a recipe with each seed, in parallel, going on where an earlier call stopped."""

import argparse
import hashlib
import json
import multiprocessing
import os
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, fields
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

from lit_cs._util.files import RECIPES, require_local
from lit_cs.cli import main
from lit_cs.cli.comparison import check_folder, write_comparison
from lit_cs.cli.recipes import find_configs
from lit_cs.decisions.options import Decisions
from lit_cs.errors import UserError, listed, require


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


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="lit-cs compare", description=__doc__, epilog="Other flags go to every `fit`.", allow_abbrev=False
    )
    parser.add_argument("-c", "--config", action="append", default=[], help="the recipe; may be given several times")
    parser.add_argument(
        "--variants", nargs="+", action="extend", required=True, help="configs that each stack on the recipe"
    )
    parser.add_argument("--seeds", type=int, default=5, help="how many seeds (default: 5)")
    parser.add_argument("--seed_everything", type=int, default=0, help="the first seed (default: 0)")
    parser.add_argument(
        "--jobs", type=int, default=min(4, _cores()), help="runs at a time (default: one a core, up to 4)"
    )
    parser.add_argument(
        "--metric", help="a key of results.json (default: test/dice, test/balanced_accuracy or test/balanced_mae)"
    )
    parser.add_argument("--baseline", help="the variant that differences are taken from (default: the first)")
    parser.add_argument("--output", type=Path, help="the comparison's folder (default: one named after the settings)")
    parser.add_argument(
        "--trainer.default_root_dir", dest="root", type=Path, help="where that folder goes (default: runs)"
    )
    parser.add_argument("--trainer.devices", dest="devices", default="1", help="one device for each run, such as [1]")
    return parser


def run(args: list[str]) -> None:
    options, flags = _parser().parse_known_args(args[1:])
    require(min(options.seeds, options.jobs) > 0, "--seeds and --jobs must be positive")
    require(
        options.devices == "1" or (options.devices.startswith("[") and "," not in options.devices),
        "compare gives each run one device: use --jobs",
    )
    configs = [path for name in options.config for path in find_configs(name)] or [RECIPES / "digits.yaml"]
    paths = [path for name in options.variants for path in find_configs(name)]
    variants = {path.stem: path for path in paths}
    require(len(variants) == len(paths), f"variants are named after their files, so these must differ: {listed(paths)}")
    baseline = options.baseline or paths[0].stem
    require(baseline in variants, f"--baseline {baseline} is not among the variants {listed(variants)}")

    folder = options.output or (options.root or Path("runs")) / f"compare-{_digest(configs, flags)}"
    require_local(folder)
    check_folder(folder)
    trials = [
        Trial(
            name,
            seed,
            [
                *(f"--config={config}" for config in (*configs, path)),
                *flags,
                f"--seed_everything={seed}",
                f"--trainer.devices={options.devices}",
            ],
            # The digest keeps the results of other settings or data from being taken for these.
            folder / f"{name}-{_digest([*configs, path], flags)}" / f"seed-{seed}",
        )
        for seed in range(options.seed_everything, options.seed_everything + options.seeds)
        for name, path in variants.items()
    ]
    waiting = [trial for trial in trials if trial.results() is None]
    print(f"{len(trials) - len(waiting)} of {len(trials)} runs are already in {folder}", flush=True)
    if waiting:
        _run_trials(waiting, options.jobs, group=folder.name)
    rows = [{"variant": trial.variant, "seed": trial.seed, **(trial.results() or {})} for trial in trials]
    last_of_each = {trial.variant: trial for trial in trials}
    decisions = {variant: trial.decisions() for variant, trial in last_of_each.items()}
    write_comparison(rows, decisions, options.metric, baseline, folder)


def _digest(configs: list[Path], flags: list[str]) -> str:
    """Of the settings, and of the content of every file that they name."""
    try:
        settings = [yaml.safe_load(path.read_bytes()) for path in configs]
    except yaml.YAMLError as error:
        raise UserError(f"one of {listed(configs)} is not valid YAML: {error}") from error
    digest = hashlib.sha256(repr([settings, flags]).encode())
    for option, word in pairwise(["", *_words([settings, [flag.split("=", 1) for flag in flags]])]):
        path = Path(os.path.expanduser(word))
        # Only a table's folder is entered. Others hold runs, downloads, or too many images to read.
        for one in sorted(path.rglob("*")) if option.endswith("path") and os.path.isdir(path) else [path]:
            if os.path.isfile(one):
                with open(one, "rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
                digest.update(b"" if one == path else os.fsencode(one))  # a subfolder's name may give a column
    return digest.hexdigest()[:8]


def _words(value: Any) -> list[str]:
    if isinstance(value, dict | list | tuple):
        return [word for inner in (value.items() if isinstance(value, dict) else value) for word in _words(inner)]
    return [value] if isinstance(value, str) else []


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _run_trials(trials: list[Trial], jobs: int, group: str) -> None:
    # Each run gets a fresh process. A fork server spares it the seconds that importing torch takes.
    context: Any = multiprocessing.get_context("spawn" if sys.platform in ("win32", "darwin") else "forkserver")
    context.set_forkserver_preload(["lit_cs.cli.fit"])
    with ProcessPoolExecutor(jobs, mp_context=context, max_tasks_per_child=1) as pool:
        futures = {pool.submit(_fit, trial, group, jobs): trial for trial in trials}
        try:
            for done, future in enumerate(as_completed(futures), start=1):
                trial = futures[future]
                if not future.result():
                    output = (trial.folder / "log.txt").read_text(encoding="utf-8", errors="replace")
                    reason = (
                        output.rpartition("error: ")[2] if "error: " in output else "".join(output.splitlines()[-1:])
                    )
                    raise UserError(
                        f"{trial.variant}, seed {trial.seed}: {reason.strip()} (see {trial.folder / 'log.txt'})"
                    )
                print(f"[{done}/{len(trials)}] {trial.variant}, seed {trial.seed}", flush=True)
        except BrokenProcessPool as error:
            raise UserError(
                "a run was killed, perhaps for lack of memory. Lower --jobs and run the command again"
            ) from error
        finally:
            pool.shutdown(cancel_futures=True)


def _fit(trial: Trial, group: str, jobs: int) -> bool:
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
            for word in _words(yaml.safe_load((unfinished[-1].parents[1] / "config.yaml").read_bytes()))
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
