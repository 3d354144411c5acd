"""A task's constructor call as a config, so that a checkpoint can rebuild it."""

import inspect
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from jsonargparse import ArgumentError, ArgumentParser

from lit_cs.errors import UserError
from lit_cs.losses import Loss
from lit_cs.mbb import PosteriorEstimator
from lit_cs.model.imports import importing_only_allowed
from lit_cs.model.stage import Stage


def config_of(kind: type, options: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The config of `kind(**options)`, and the options that a config cannot hold, such as a lambda."""
    init_args, unsaved = {}, []
    for name, value in options.items():
        try:
            init_args[name] = _plain(value)
        except TypeError:
            unsaved.append(name)
    return {"class_path": _import_path(kind), "init_args": init_args}, unsaved


def _import_path(kind: type) -> str:
    """The shortest path to the class, which outlives a move within its package."""
    parts = kind.__module__.split(".")
    modules = (".".join(parts[:length]) for length in range(1, len(parts) + 1))
    public = (module for module in modules if getattr(sys.modules.get(module), kind.__name__, None) is kind)
    return f"{next(public, kind.__module__)}.{kind.__qualname__}"


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, PosteriorEstimator):
        return {"class_path": _import_path(type(value)), "init_args": _plain(vars(value))}
    # A loss of the user's is left out: predictions do not need it, and so need no leave to import its module.
    if isinstance(value, Stage) or (isinstance(value, Loss) and type(value).__module__.startswith("lit_cs.")):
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
        return {"class_path": _import_path(call.func), "init_args": _plain(call.keywords)}
    raise TypeError(f"a config cannot hold {value!r}")


def instantiate(base: type, saved: dict[str, Any], overrides: Mapping[str, Any], allow_modules: Sequence[str]) -> Any:
    """Build the subclass of `base` that a checkpoint's config describes, with some options changed."""
    saved = saved | {"init_args": {name: value for name, value in saved["init_args"].items() if name not in overrides}}
    parser = ArgumentParser(exit_on_error=False)
    parser.add_subclass_arguments(base, "model", fail_untyped=False)
    try:
        with importing_only_allowed(saved, allow_modules):
            config = parser.parse_object({"model": saved})
    except ArgumentError as error:
        raise UserError(f"the checkpoint's model cannot be rebuilt: {error}") from error
    task = parser.instantiate(config).model
    return type(task)(**{**task.given_options, **overrides}) if overrides else task
