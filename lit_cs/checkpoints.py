"""The checkpoint format: Lightning's, with one more entry of plain values. docs/reference.md lists its keys."""

import pickle
import re
import sys
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.abc import MetaPathFinder
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from lit_cs.errors import UserError, require

KEY = "lit_cs"
FORMAT_VERSION = 1
_TRUSTED_MODULES = ("lit_cs", "torch", "torchvision", "pytorch_lightning", "lightning_fabric", "lightning")


def read_checkpoint(path: str | PathLike[str]) -> dict[str, Any]:
    """Load a checkpoint onto the CPU, running no code that it holds."""
    path = Path(path).expanduser()
    require(path.is_file(), f"there is no checkpoint file {path}; a run keeps them in its folder checkpoints/")
    damaged = f"{path} is truncated or damaged, or it is not a checkpoint"
    try:
        with zipfile.ZipFile(path) as archive:  # torch.load does not verify the checksums
            require(archive.testzip() is None, damaged)
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise UserError(
            f"{path} is not a lit_cs checkpoint: it holds Python objects, which are not safe to load"
        ) from error
    except (zipfile.BadZipFile, RuntimeError, EOFError) as error:
        raise UserError(damaged) from error
    own_entry(checkpoint, str(path))
    return checkpoint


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
    return entry


@contextmanager
def importing_only_allowed(config: Any, allow_modules: Sequence[str]) -> Iterator[None]:
    """While a checkpoint's `config` is parsed, refuse to import a module that it names and the user has not allowed.

    The parser imports a class path before it checks its type, and takes a bare string for one in many places.
    So every dotted word is barred, which does no harm where it is only a file's or a column's name.
    """
    guard = _ImportGuard((*_TRUSTED_MODULES, *allow_modules))
    for key, value in _strings(config):
        guard.named |= set(re.findall(r"([^\W\d]\w*)\.\w", value))
        if key == "class_path" and "." in value:
            guard.check(value.rpartition(".")[0])
    sys.meta_path.insert(0, guard)
    try:
        yield
    except Exception as error:
        if guard.refusal:  # the parser may have buried it in a message of its own
            raise guard.refusal from error
        raise
    finally:
        sys.meta_path.remove(guard)


class _ImportGuard(MetaPathFinder):
    def __init__(self, allowed: Sequence[str]) -> None:
        self.allowed = allowed
        self.named: set[str] = set()
        self.refusal: UserError | None = None

    def check(self, module: str) -> None:
        if not any(
            f"{module}.".startswith(f"{allowed}.") or allowed.startswith(f"{module}.") for allowed in self.allowed
        ):
            self.refusal = UserError(
                f"the checkpoint needs the module {module!r}, and importing it runs its code. If you trust it, "
                f"give --allow_modules {module} (in Python, allow_modules=[{module!r}])"
            )
            raise self.refusal

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> None:
        if fullname.partition(".")[0] in self.named:
            self.check(fullname)


def _strings(value: Any, key: Any = None) -> Iterator[tuple[Any, str]]:
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, Mapping):
        for inner_key, inner in value.items():
            yield from _strings(inner, inner_key)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _strings(inner, key)
