"""Options that a resumed run cannot change, since what they made is restored from the checkpoint."""

import inspect
import os
import pkgutil
from collections.abc import Iterator, Mapping
from typing import Any

from lit_cs._util.nested import plain
from lit_cs.errors import listed, require
from lit_cs.parts import LEARNERS

_USED_IN_EACH_STEP = ("dropout", "noise")
_ONLY_FOR_SPEED = ("fused", "foreach", "capturable")


def refuse_changes(saved: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    """Of a task's options as plain values: the checkpoint's, and those that are given now."""
    changed = [f"model.{name}" for name in _changes(saved, now)]
    require(
        not changed,
        f"a resumed run cannot change {listed(changed)}. Give it as before, or start a new run from this model with "
        "--model.init_from",
    )


def _changes(saved: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[str]:
    for name in ("scheduler", "train_only"):
        if _differences(saved.get(name), now.get(name)):
            yield name
    if (saved.get("cosine_head") or 0) != (now.get("cosine_head") or 0):
        yield "cosine_head"
    if now.get("init_from") and os.path.abspath(now["init_from"]) != os.path.abspath(saved.get("init_from") or ""):
        yield "init_from"

    # The network's parameters are restored, whatever they would have started as.
    if saved.get("network") and now.get("network"):
        yield from (
            f"network.{name}".rstrip(".")
            for name in _differences(saved["network"], now["network"])
            if name not in _USED_IN_EACH_STEP
        )

    # OptimizerUpkeep puts new numbers in place, and refuses another class.
    for name, value in _differences(saved.get("optimizer"), now.get("optimizer")).items():
        if isinstance(value, bool) and name not in _ONLY_FOR_SPEED:
            yield f"optimizer.{name}"

    fitted = _by_class(saved.get("blend"))
    for kind, learner in _by_class(now.get("blend")).items():
        for name in _differences(fitted.get(kind, learner), learner):
            yield f"blend: {kind}.{name}"


def _by_class(learners: Any) -> dict[str, Any]:
    configs = [{"class_path": LEARNERS[one]} if isinstance(one, str) else one for one in learners or ()]
    return {_class_name(config): config for config in configs}


def _class_name(config: Any) -> str:
    return config.get("class_path", "").rpartition(".")[2] if isinstance(config, Mapping) else ""


def _differences(saved: Any, now: Any) -> dict[str, Any]:
    """The new values, by argument. From Python a config holds what was given, and from the CLI the defaults too."""
    if not _class_name(now) or _class_name(saved) != _class_name(now):
        return {} if saved == now else {"": now}
    arguments = inspect.signature(pkgutil.resolve_name(now["class_path"])).parameters.values()
    defaults = {one.name: plain(one.default) for one in arguments if one.default is not one.empty}
    before = defaults | saved.get("init_args", {})
    after = defaults | now.get("init_args", {})
    return {name: value for name, value in after.items() if name in before and _listed(before[name]) != _listed(value)}


def _listed(value: Any) -> Any:
    """A config holds a tuple as a list."""
    return [_listed(one) for one in value] if isinstance(value, list | tuple) else plain(value)
