"""Options as a config of plain values, so that a checkpoint can make them again."""

import inspect
import sys
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import PurePath
from typing import Any

import numpy as np

from lit_cs.decisions.stage import Stage
from lit_cs.losses import Loss
from lit_cs.mbb import PosteriorEstimator
from lit_cs.model.learner import Learner
from lit_cs.parts import with_public_paths

_REQUIREMENTS = {"required_recall", "required_precision"}


def config_of(options: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The options' config, and the names of those that a config cannot hold, such as a lambda."""
    config = {}
    unsaved = []
    for name, value in options.items():
        try:
            config[name] = _plain(value)
        except TypeError:
            unsaved.append(name)
    return config, unsaved


def still_in_force(saved: Mapping[str, Any], new: Collection[str], entry: Mapping[str, Any]) -> dict[str, Any]:
    """A checkpoint's options that no new one replaces. Any requirement replaces the classes' one threshold.

    New costs stand alone: a default that was given for the gaps of the saved ones may be in other units.
    """
    labels = "thresholds" in entry["model"]
    replaced = {*new, *(_REQUIREMENTS if not labels and _REQUIREMENTS & set(new) else ())}
    if "costs" in new:
        replaced.add("other_costs")
    return {name: value for name, value in saved.items() if name not in replaced}


def blueprint_config(options: Mapping[str, Any], known: Mapping[str, Any], *, made_by: str) -> dict[str, Any]:
    """A checkpoint's account of a Blueprint's `options`. `known` has the config that some of them were made from."""
    config, unsaved = config_of({name: value for name, value in options.items() if name not in {*known, "target"}})
    if "<locals>" in options["target"].__qualname__:
        unsaved.append("target")
    else:
        config["target"] = import_path(options["target"])
    return {"options": config | dict(known), "unsaved": unsaved, "made_by": made_by}


def import_path(kind: type) -> str:
    """The shortest path to the class, which outlives a move within its package."""
    parts = kind.__module__.split(".")
    modules = (".".join(parts[:length]) for length in range(1, len(parts) + 1))
    public = (module for module in modules if getattr(sys.modules.get(module), kind.__name__, None) is kind)
    return with_public_paths(f"{next(public, kind.__module__)}.{kind.__qualname__}")


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, PosteriorEstimator):
        return {"class_path": import_path(type(value)), "init_args": _plain(vars(value))}
    # A loss of the user's is left out: predictions do not need it, and so need no leave to import its module.
    if isinstance(value, Stage | Learner) or (isinstance(value, Loss) and type(value).__module__.startswith("lit_cs.")):
        arguments = inspect.signature(type(value)).parameters.values()
        names = [one.name for one in arguments if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
        if all(hasattr(value, name) for name in names):
            return _plain(partial(type(value), **{name: getattr(value, name) for name in names}))
    call = value if isinstance(value, partial) or not inspect.isclass(value) else partial(value)
    if (
        isinstance(call, partial)
        and inspect.isclass(call.func)
        and not call.args
        and "<locals>" not in call.func.__qualname__
    ):
        return {"class_path": import_path(call.func), "init_args": _plain(call.keywords)}
    raise TypeError(f"a config cannot hold {value!r}")
