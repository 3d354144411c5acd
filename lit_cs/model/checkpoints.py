"""The checkpoint format: Lightning's, with one more entry of plain values. docs/reference.md lists its keys."""

import os
import pickle
import zipfile
from collections.abc import Mapping
from os import PathLike
from typing import Any

import fsspec
import torch

from lit_cs.errors import UserError, require
from lit_cs.migrations.entries import migrated

KEY = "lit_cs"
FORMAT_VERSION = 4


def read_checkpoint(path: str | PathLike[str]) -> dict[str, Any]:
    """Load a checkpoint onto the CPU, from a path or one of fsspec's addresses, running no code that it holds."""
    system, inner_path = _located(path)
    require(has_checkpoint(path), f"there is no checkpoint file {path}; a run keeps them in its folder checkpoints/")
    damaged = f"{path} is truncated or damaged, or it is not a checkpoint"
    try:
        with system.open(inner_path, "rb") as file:
            with zipfile.ZipFile(file) as archive:  # torch.load does not verify the checksums
                require(archive.testzip() is None, damaged)
            file.seek(0)
            checkpoint = torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise UserError(
            f"{path} is not a lit_cs checkpoint: it holds Python objects, which are not safe to load"
        ) from error
    except (zipfile.BadZipFile, RuntimeError, EOFError) as error:
        raise UserError(damaged) from error
    own_entry(checkpoint, str(path))
    return checkpoint


def has_checkpoint(path: str | PathLike[str]) -> bool:
    system, inner_path = _located(path)
    return bool(system.isfile(inner_path))


def _located(path: str | PathLike[str]) -> tuple[Any, str]:
    if "://" not in (name := os.fspath(path)):  # fsspec would take a "::" in a folder's name for a chain of addresses
        return fsspec.filesystem("file"), name
    try:
        return fsspec.url_to_fs(name)
    except (ImportError, ValueError) as error:
        raise UserError(f"cannot open {name}: {error}") from error


def task_config(entry: dict[str, Any]) -> dict[str, Any]:
    require(
        "config" in entry,
        "this checkpoint is of a LightningModule of your own. Open it in Python: lit_cs.load(path, module=MyModule())",
    )
    return entry["config"]


def own_entry(checkpoint: Any, name: str = "this file") -> dict[str, Any]:
    """The checkpoint's lit_cs entry, in today's format."""
    entry: Any = checkpoint.get(KEY) if isinstance(checkpoint, Mapping) else None
    require(
        isinstance(entry, dict) and isinstance(entry.get("format_version"), int), f"{name} is not a lit_cs checkpoint"
    )
    require(
        entry["format_version"] <= FORMAT_VERSION,
        f"{name} has format version {entry['format_version']}, and was written by a newer lit_cs than this one, "
        f"which reads up to {FORMAT_VERSION}: upgrade lit_cs",
    )
    return migrated(entry)
