"""Running a recipe on a DataFrame, with no output and no file left behind."""

import logging
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from tempfile import TemporaryDirectory
from typing import Any

import torch
import yaml

from lit_cs._util.files import RECIPES
from lit_cs._util.nested import plain
from lit_cs.errors import DataWarning, UserError, listed, require
from lit_cs.model import TrainedModel
from lit_cs.model.checkpoints import KEY
from lit_cs.running.options import Options
from lit_cs.running.run import Run

_OWN_FLAGS = [
    "--trainer.accelerator=cpu",
    "--trainer.enable_progress_bar=false",
    "--seed_everything=false",  # the caller's random state is not ours to change
    "--data.path=(the DataFrame)",
    "--data.target=(y)",
]
_NO_FILE = "(an estimator's rows, which it does not keep: give --data.test_path)"
_ONE_AT_A_TIME = threading.RLock()


def trained(
    recipe: str, options: dict[str, Any], costs: Any, table: dict[str, Any], class_names: list[str], seed: int
) -> tuple[TrainedModel, dict[str, Any]]:
    """The model, and its checkpoint entry.

    `options` are flags of `fit`, and `table` the DataModule's own. Its target holds positions in `class_names`.
    """
    own = (*table, "test_fraction", "seed", "seed_everything")
    taken = [key for key in options if key.removeprefix("data.") in own]
    require(not taken, f"options: the estimator sets {listed(taken)} itself")
    with own_torch_state(), _quiet(), _naming_options(), TemporaryDirectory() as folder:
        parsed, model_config = _parsed(recipe, _flags(options))
        config = parsed.config.clone()
        config.trainer.default_root_dir = folder
        for name, value in (table | {"test_fraction": 0.0, "seed": seed}).items():
            config.data.init_args[name] = value
        if costs:
            config.model.init_args.costs = costs
        torch.manual_seed(seed)
        run = Run(parsed.parser, config)
        run.task.construction.configs = model_config | ({"costs": costs} if costs else {})
        run.data.configure(run.task.cost_sensitive.requirements())
        run.data.splits = replace(run.data.splits, class_names=class_names)
        run.fit()
        checkpoint: dict[str, Any] = {}
        run.task.on_save_checkpoint(checkpoint)
    entry = {key: checkpoint[KEY][key] for key in ("format_version", "blueprint", "description", "model", "seen")}
    entry["description"] = entry["description"] | {"split": None}  # an estimator never resumes
    # In float64, a row's prediction does not depend on the rows beside it.
    return run.task.model.cpu().double().eval(), entry


def config_of(recipe: str, options: dict[str, Any], costs: Any, targets: list[str]) -> dict[str, Any]:
    """The config that `fit` would store for such a model, but for a file to train on."""
    with own_torch_state(), _quiet():
        parsed = _parsed(recipe, _flags(options))[0]
        config = parsed.as_plain_values(parsed.config)
    config["model"]["init_args"]["costs"] = plain(costs)
    config["data"]["init_args"] |= {"path": _NO_FILE, "target": targets if len(targets) > 1 else targets[0]}
    return {name: config[name] for name in ("model", "data")}


def _flags(options: dict[str, Any]) -> tuple[str, ...]:
    return tuple(f"--{key}={_as_typed(value)}" for key, value in options.items())


def _as_typed(value: Any) -> str:
    """A value as YAML, which unlike JSON keeps a key such as True from becoming text. It may be NumPy's."""
    return value if isinstance(value, str) else yaml.safe_dump([plain(value)], default_flow_style=True).strip()[1:-1]


@lru_cache(maxsize=32)
def _parsed(recipe: str, flags: tuple[str, ...]) -> tuple[Options, dict[str, Any]]:
    """The options, and those of the task as plain values."""
    try:
        parsed = Options(["--config", str(RECIPES / f"{recipe}.yaml"), *_OWN_FLAGS, *flags], prog=recipe, fits=True)
    except UserError as error:
        raise UserError(f"options: {error}") from error
    return parsed, parsed.as_plain_values(parsed.config)["model"]["init_args"]


@contextmanager
def own_torch_state() -> Iterator[None]:
    """Hold a lock on torch's random state and default dtype, which threads share, and restore both after."""
    with _ONE_AT_A_TIME, torch.random.fork_rng(devices=[]):
        dtype = torch.get_default_dtype()
        torch.set_default_dtype(torch.float32)
        try:
            yield
        finally:
            torch.set_default_dtype(dtype)


@contextmanager
def _naming_options() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        if flags := re.findall(r"--((?:data|model)\.[\w.]*\w)", str(error)):
            error.args = (f"{error}. An estimator takes such a flag in `options`, under a key such as {flags[-1]!r}",)
        raise


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence all but warnings about the data, and notes on what a default has made of it."""
    disabled = logging.root.manager.disable
    logging.disable(logging.INFO)
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("ignore")
            warnings.simplefilter("always", DataWarning)
            yield
    finally:
        logging.disable(disabled)
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        warnings.warn(message, DataWarning, stacklevel=4)
