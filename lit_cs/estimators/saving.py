"""From a fitted estimator to a checkpoint."""

from pathlib import Path
from typing import Any

import pytorch_lightning
from jsonargparse import Namespace

from lit_cs.errors import require
from lit_cs.model import TrainedModel
from lit_cs.model.checkpoints import KEY, own_entry
from lit_cs.running.checkpointing import WholeCheckpointIO


def save_checkpoint(model: TrainedModel, entry: dict[str, Any], config: dict[str, Any], path: Path) -> None:
    """It has no optimizer, and so does not resume."""
    entry = {"seen": None} | own_entry({KEY: entry})
    entry["blueprint"] = _without_namespaces(entry["blueprint"])
    entry |= {"config": config, "unsaved_options": [], "trained": True, "optimizer": {"kind": None, "groups": []}}
    if not entry["description"]["class_names"]:
        targets = config["data"]["init_args"]["target"]
        names = [targets] if isinstance(targets, str) else targets
        entry["description"] = entry["description"] | {"target_names": names}
    checkpoint = {
        "pytorch-lightning_version": pytorch_lightning.__version__,
        "state_dict": {f"model.{key}": value for key, value in model.state_dict().items()},
        KEY: entry,
    }
    require(path.suffix == ".ckpt" or not path.exists(), f"{path} is there already, and is no .ckpt file to replace")
    WholeCheckpointIO().save_checkpoint(checkpoint, path)


def _without_namespaces(value: Any) -> Any:
    """A pickle of format 3 may hold the parser's."""
    if isinstance(value, Namespace):
        value = value.as_dict()
    if isinstance(value, dict):
        return {key: _without_namespaces(item) for key, item in value.items()}
    return [_without_namespaces(item) for item in value] if isinstance(value, list) else value
