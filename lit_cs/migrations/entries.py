"""A checkpoint's lit_cs entry, from each earlier format to the next."""

from collections.abc import Iterator
from dataclasses import fields
from typing import Any

from lit_cs._util.imports import TRUSTED_MODULES
from lit_cs.decisions.formulas import costs_in, odd_names_among
from lit_cs.decisions.options import Decisions
from lit_cs.decisions.priors import real_priors
from lit_cs.description import DataDescription

_TARGETS = {"Classifier": "Classes", "Regressor": "Numbers", "PrototypeClassifier": "Classes"}


def migrated(entry: dict[str, Any]) -> dict[str, Any]:
    for version, migrate in ((1, _from_format_1), (2, _from_format_2), (3, _from_format_3)):
        if entry["format_version"] == version:
            entry = migrate(entry)
    return entry


def _from_format_1(entry: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had no fitted calibrator, and kept the optimizer's settings in the config alone."""
    optimizer = entry["config"]["model"]["init_args"].get("optimizer")
    return entry | {
        "format_version": 2,
        "trained": True,
        "model": {"rule": {"kind": "Threshold", "learned": entry["readout"]}},
        "optimizer": {"kind": None, "groups": [optimizer.get("init_args", {})] if isinstance(optimizer, dict) else []},
    }


def _from_format_2(entry: dict[str, Any]) -> dict[str, Any]:
    """Format 2 had no blueprint. A stock task's follows from its options; any other task must build its own model."""
    task = entry["config"]["model"]
    package, _, name = task["class_path"].rpartition(".")
    given = task["init_args"]
    wanted = ["network", *(field.name for field in fields(Decisions))]
    options = {key: given[key] for key in wanted if key in given}
    options["target"] = f"lit_cs.targets.{_TARGETS.get(name, 'Classes')}"
    if name == "PrototypeClassifier":
        options["relevance"] = given.get("relevance", False)
        options["prototypes"] = _prototypes_of(given.get("estimator") or {})
    else:
        options["weighted_batch_norm"] = given.get("weighted_batch_norm", True)
    is_stock = package == "lit_cs.tasks" and name in _TARGETS and set(_modules_in(given)) <= set(TRUSTED_MODULES)
    blueprint = {
        "options": options,
        "unsaved": [key for key in entry["unsaved_options"] if key in wanted],
        "made_by": "blueprint" if is_stock and "estimator" not in entry["unsaved_options"] else "task",
    }
    model = entry["model"]
    if given.get("required_precision"):
        priors = real_priors(given.get("class_priors"), DataDescription(**entry["description"]))
        model = model | {"learned": {"tuned_for_priors": priors.tolist()}}
    return entry | {"format_version": 3, "blueprint": blueprint, "seen": None, "model": model}


def _from_format_3(entry: dict[str, Any]) -> dict[str, Any]:
    """Format 3 did not store its split, took 1 for a cost that was left out, and kept a sample of its rows' digests."""
    blueprint = entry["blueprint"]
    changes: dict[str, Any] = {
        "format_version": 4,
        "description": migrated_description(entry["description"]),
        "blueprint": blueprint | {"options": _with_other_costs(blueprint["options"])},
        "seen": _as_seen(entry["seen"]) if entry.get("seen") else None,
    }
    changes["description"]["odd_names"] = _odd_names(entry)
    if config := entry.get("config"):
        task = config["model"]
        if task["class_path"].startswith("lit_cs."):
            config = config | {"model": task | {"init_args": _with_other_costs(task["init_args"])}}
        else:  # it may take no such option
            changes["description"]["cost_of_gaps"] = 1.0
        if config.get("checkpoints", {}).get("monitor") == "val/loss" and config["checkpoints"]["mode"] == "min":
            config = config | {"checkpoints": config["checkpoints"] | {"mode": None}}  # it was the default
        changes["config"] = config
    return entry | changes


def _odd_names(entry: dict[str, Any]) -> list[str]:
    """A cost that was no number was a column's name."""
    of_task = entry.get("config", {}).get("model", {}).get("init_args", {})
    costs = [*costs_in(entry["blueprint"]["options"].get("costs")), *costs_in(of_task.get("costs"))]
    features = [column["name"] for column in (entry["description"].get("encoding") or {}).get("columns", ())]
    return odd_names_among([*features, *(cost.strip() for cost in costs if isinstance(cost, str))])


def _with_other_costs(options: dict[str, Any]) -> dict[str, Any]:
    return options | {"other_costs": 1.0} if options.get("costs") else options


def _as_seen(sample: dict[str, Any]) -> dict[str, Any]:
    order = sample["digest"].argsort(stable=True)
    equals = sample.get("equals", sample["fold"].new_ones(len(order)))
    share = 1 / float(sample["rows"].mean())
    return {"digest": sample["digest"][order], "place": sample["fold"][order], "equals": equals[order], "share": share}


def migrated_description(saved: dict[str, Any]) -> dict[str, Any]:
    description = {name: value for name, value in saved.items() if name != "revision"}
    if description.get("split_seed") is None:
        description["split_seed"] = description["seed"]
    if encoding := description.get("encoding"):  # formats 1 and 2 read some cells in another way, and do not say so
        description["encoding"] = encoding | {"dialect": {"legacy": True} | encoding["dialect"]}
        description["derived_inputs"] = list(_derived_inputs(encoding["columns"]))
    return description


def _derived_inputs(columns: list[dict[str, Any]]) -> Iterator[int]:
    start = 0
    for column in columns:
        derived = len(column.get("scored") or next(iter((column.get("effects") or {}).values()), ()))
        start += len(column.get("categories", ())) if column["kind"] in ("category", "text") else 1
        yield from range(start, start + derived)
        start += derived + column.get("flags_empty", False)


def _prototypes_of(estimator: dict[str, Any]) -> int:
    default = 100 if estimator.get("class_path", "").endswith("Parzen") else 8
    return int(estimator.get("init_args", {}).get("prototypes", default))


def _modules_in(options: dict[str, Any]) -> Iterator[str]:
    for value in options.values():
        path = value.get("class_path") if isinstance(value, dict) else value
        if isinstance(path, str) and "." in path:
            yield path.partition(".")[0]
