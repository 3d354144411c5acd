"""Completing a command's options: the flags before LightningCLI parses them, and the config after."""

import argparse
import inspect
import json
import pkgutil
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml
from jsonargparse import Namespace

from lit_cs._util.files import RECIPES
from lit_cs._util.imports import importing_only_allowed
from lit_cs.cli.recipes import find_configs
from lit_cs.cli.repeated import joined_flags
from lit_cs.errors import UserError, note, require
from lit_cs.model.checkpoints import own_entry, read_checkpoint, task_config
from lit_cs.model.options import still_in_force

_DECISION_FLAG = re.compile(r"--model\.(?:init_args\.)?(required_\w+|costs(?==))")
_CONFIG_FLAGS = ("--config", "-c")
_COLUMN_FLAGS = [f"--data.{role}" for role in ("target", "id_column", "weight_column", "group_column", "time_column")]


def add_checkpoint_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--allow_modules",
        nargs="+",
        action="extend",
        default=[],
        metavar="MODULE",
        help="Modules of your own that the checkpoint may import.",
    )


@contextmanager
def completed(command: str, args: list[str]) -> Iterator[list[str]]:
    """`args`, with the shipped recipes found and a checkpoint's own config in front, so that the flags override it."""
    peek = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    peek.add_argument("--ckpt_path")
    add_checkpoint_options(peek)
    given, _ = peek.parse_known_args(args)
    flags = joined_flags(_rewritten(args))
    asks_help = any(flag in ("-h", "--help") or flag.partition("=")[0].endswith(".help") for flag in flags)
    if given.ckpt_path in (None, "null"):
        require(
            command == "fit" or asks_help,
            f"{command} needs a trained model: give --ckpt_path RUN/checkpoints/best.ckpt",
        )
        default = [] if asks_help or "--config" in flags else ["--config", str(RECIPES / "digits.yaml")]
        yield [*default, *flags]
        return
    entry = own_entry(read_checkpoint(given.ckpt_path))
    config = task_config(entry)
    decisions = [found[1] for flag in flags if (found := _DECISION_FLAG.match(flag))]
    config["model"]["init_args"] = still_in_force(config["model"]["init_args"], decisions, entry)
    config = config if command == "fit" else _for_scoring(config)
    with TemporaryDirectory() as folder, importing_only_allowed(config, given.allow_modules):
        saved = Path(folder, "checkpoint.yaml")
        # Quoting every value keeps a class named 1e3 a string.
        saved.write_text(yaml.safe_dump(config, default_style='"', sort_keys=False), encoding="utf-8")
        yield ["--config", str(saved), *flags]


def name_functions(options: Namespace) -> None:
    """The parser would call a function that stands under `class_path`, where its path alone means the function."""
    for name in ("network", "loss"):
        given = options.get(name)
        if isinstance(given, Namespace) and inspect.isfunction(function := pkgutil.resolve_name(given.class_path)):
            defaults = {key: one.default for key, one in inspect.signature(function).parameters.items()}
            require(
                all(value in (None, defaults.get(key)) for key, value in given.get("init_args", {}).items()),
                f"model.{name}: the function {given.class_path} takes no options from a config. Make it a class",
            )
            options[name] = function


def prefer_folds(config: Namespace, args: list[str]) -> None:
    """A `val_fraction` takes the place of folds, but a recipe's must not overrule a flag that asks for them."""
    flagged = {flag.partition("=")[0].replace(".init_args", "") for flag in args}
    options = config.get("data.init_args") or {}
    asks_for_folds = "--data.folds" in flagged and "--data.val_fraction" not in flagged and options.get("folds")
    if asks_for_folds and options.get("val_fraction") and not config.ckpt_path:
        note(f"--data.folds takes the place of the config's val_fraction of {options['val_fraction']}")
        options["val_fraction"] = 0.0


def complete_network(config: Namespace) -> None:
    """A network's class may have a `complete_config(config)`, which writes down what a later run could not look up."""
    network = config.model.init_args.get("network")
    kind = pkgutil.resolve_name(network.class_path) if isinstance(network, Namespace) else None
    if complete := getattr(kind, "complete_config", None):
        complete(config)


def _rewritten(flags: list[str]) -> list[str]:
    result = []
    given: dict[str, str] = {}
    remaining = iter(flags)
    for flag in remaining:
        name, joined, value = flag.partition("=")
        if name not in (*_CONFIG_FLAGS, *_COLUMN_FLAGS):
            result.append(flag)
            continue
        value = value if joined else next(remaining, "")
        require(value, f"{name} needs a value")
        if name in _CONFIG_FLAGS:
            for path in [value] if value.startswith("{") else find_configs(value):
                result += ["--config", path if isinstance(path, str) else _path_or_text(path)]
            continue
        if given.setdefault(name, value) != value:
            advice = ". For several, give a list such as '[a, b]'" if name == "--data.target" else ""
            note(f"{name} {value} replaces {name} {given[name]}, so that column has no role{advice}")
        if ":" in value and not value.startswith("["):  # YAML would take the column "Q1: risk" for a mapping
            result += ["--data", json.dumps({"init_args": {name.removeprefix("--data."): value}}, ensure_ascii=False)]
        else:
            result.append(f"{name}={value}")
    return result


def _path_or_text(config: Path) -> str:
    """The parser would read the file in the locale's encoding, so other letters than ASCII reach it as escapes."""
    if not config.is_file() or (content := config.read_bytes()).isascii():
        return str(config)
    try:
        return yaml.serialize_all(list(yaml.compose_all(content.decode("utf-8-sig")))) or "{}"
    except yaml.YAMLError as error:
        raise UserError(f"{config} is not valid YAML: {error}") from error
    except UnicodeError as error:
        raise UserError(f"{config} is not UTF-8 text: save it as that") from error


def _for_scoring(config: dict[str, Any]) -> dict[str, Any]:
    """Leave out the training machine's devices, loggers and callbacks. Of the precisions, keep only float64."""
    kept = {key: config[key] for key in ("seed_everything", "model", "data") if key in config}
    precision = config.get("trainer", {}).get("precision")
    return kept | ({"trainer": {"precision": precision}} if str(precision).startswith("64") else {})
