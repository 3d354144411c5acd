"""Running a recipe on a DataFrame, with no output and no file left behind."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
import yaml
from jsonargparse import ArgumentError, Namespace
from pytorch_lightning import Trainer
from pytorch_lightning.cli import LightningArgumentParser

from lit_cs.callbacks.checkpointing import BestAndLast
from lit_cs.data import TableDataModule
from lit_cs.errors import DataWarning, UserError, listed, require
from lit_cs.files import RECIPES
from lit_cs.model import TrainedModel
from lit_cs.tasks import WeightedTask

_TRAINER_DEFAULTS = {
    "accelerator": "cpu",
    "devices": 1,
    "logger": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
}


def trained(
    recipe: str, options: dict[str, Any], costs: Any, table: dict[str, Any], class_names: list[str], seed: int
) -> TrainedModel:
    """`options` are flags of `fit`, and `table` the DataModule's own. Its target holds positions in `class_names`."""
    taken = [key for key in options if key.removeprefix("data.") in (*table, "test_fraction", "seed")]
    require(not taken, f"options: the estimator sets {listed(taken)} itself")
    flags = [f"--{key}={_as_typed(value)}" for key, value in options.items()]
    with _quiet(), torch.random.fork_rng(devices=[]), TemporaryDirectory() as folder:
        parser, config = _parsed(recipe, tuple(flags))
        torch.manual_seed(seed)
        made = parser.instantiate(config)
        task = type(made.model)(**made.model.given_options | {"costs": costs}) if costs else made.model
        data = TableDataModule(**{**made.data.init_args, **table, "test_fraction": 0.0, "seed": seed})
        data.serve(task.needs)
        data.splits = replace(data.splits, class_names=class_names)
        task.build(data.description)
        own = made.trainer.callbacks or []
        callbacks = [*(own if isinstance(own, list) else [own]), made.checkpoints]
        trainer = Trainer(**{**made.trainer, "callbacks": callbacks, "default_root_dir": folder})
        trainer.fit(task, data)
        made.checkpoints.restore_best(trainer, task)
    # In float64, a row's prediction does not depend on the rows beside it.
    return task.model.cpu().double().eval()


def _as_typed(value: Any) -> str:
    """YAML, which unlike JSON keeps a key such as True from becoming text. A grid's values may be NumPy's."""

    def plain(one: Any) -> Any:
        if isinstance(one, dict):
            return {plain(key): plain(inner) for key, inner in one.items()}
        if isinstance(one, list | tuple | np.ndarray):
            return list(map(plain, one))
        return one.item() if isinstance(one, np.generic) else one

    return value if isinstance(value, str) else yaml.safe_dump([plain(value)], default_flow_style=True).strip()[1:-1]


@lru_cache(maxsize=32)
def _parsed(recipe: str, flags: tuple[str, ...]) -> tuple[LightningArgumentParser, Namespace]:
    parser = LightningArgumentParser(exit_on_error=False)
    parser.add_argument("--config", action="config")
    parser.add_lightning_class_args(Trainer, "trainer")
    parser.set_defaults({f"trainer.{name}": value for name, value in _TRAINER_DEFAULTS.items()})
    parser.add_subclass_arguments(WeightedTask, "model", fail_untyped=False)
    parser.add_subclass_arguments(TableDataModule, "data", skip={"path", "target"}, instantiate=False)
    parser.add_class_arguments(BestAndLast, "checkpoints")
    try:
        return parser, parser.parse_args(["--config", str(RECIPES / f"{recipe}.yaml"), *flags])
    except ArgumentError as error:
        raise UserError(f"options: {error}") from error


@contextmanager
def _quiet() -> Iterator[None]:
    """Only doubts about the data get through, as warnings."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("ignore")
            warnings.simplefilter("always", DataWarning)
            yield
    finally:
        logging.disable(disabled)
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        warnings.warn(message, DataWarning, stacklevel=4)
