"""compare: train each variant of a recipe with each seed, in parallel, going on where an earlier call stopped."""

import argparse
import hashlib
import os
from itertools import pairwise
from pathlib import Path

import yaml

from lit_cs._util.files import RECIPES, require_local
from lit_cs.cli.comparison import check_folder, write_comparison
from lit_cs.cli.recipes import find_configs
from lit_cs.cli.trials import Trial, gpus_for, run_trials, words_in
from lit_cs.errors import UserError, listed, require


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
    parser.add_argument("--jobs", type=int, help="runs at a time (default: one a GPU; or one a core, up to 4)")
    parser.add_argument(
        "--metric", help="a key of results.json (default: test/dice, test/balanced_accuracy or test/balanced_mae)"
    )
    parser.add_argument("--baseline", help="the variant that differences are taken from (default: the first)")
    parser.add_argument("--output", type=Path, help="the comparison's folder (default: one named after the settings)")
    parser.add_argument(
        "--trainer.default_root_dir", dest="root", type=Path, help="where that folder goes (default: runs)"
    )
    parser.add_argument("--trainer.devices", dest="devices", default="1", help="the GPUs to use, such as [0,2]")
    return parser


def run(args: list[str]) -> None:
    options, flags = _parser().parse_known_args(args[1:])
    require(options.seeds > 0 and (options.jobs is None or options.jobs > 0), "--seeds and --jobs must be positive")
    configs = [path for name in options.config for path in find_configs(name)] or [RECIPES / "digits.yaml"]
    paths = [path for name in options.variants for path in find_configs(name)]
    variants = {path.stem: path for path in paths}
    require(len(variants) == len(paths), f"variants are named after their files, so these must differ: {listed(paths)}")
    baseline = options.baseline or paths[0].stem
    require(baseline in variants, f"--baseline {baseline} is not among the variants {listed(variants)}")

    gpus = gpus_for(options.devices, configs, flags)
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
                "--trainer.devices=1",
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
        run_trials(waiting, options.jobs or len(gpus) or min(4, _cores()), gpus, group=folder.name)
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
    for option, word in pairwise(["", *words_in([settings, [flag.split("=", 1) for flag in flags]])]):
        path = Path(os.path.expanduser(word))
        # Only a table's folder is entered. Others hold runs, downloads, or too many images to read.
        for one in sorted(path.rglob("*")) if option.endswith("path") and os.path.isdir(path) else [path]:
            if os.path.isfile(one):
                with open(one, "rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
                digest.update(b"" if one == path else os.fsencode(one))  # a subfolder's name may give a column
    return digest.hexdigest()[:8]


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
