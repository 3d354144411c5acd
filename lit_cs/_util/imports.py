"""Opening a checkpoint imports no module that the user has not allowed."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.abc import MetaPathFinder
from typing import Any

from lit_cs.errors import UserError
from lit_cs.parts import load_classes_named_in

TRUSTED_MODULES = (
    "lit_cs",
    "torch",
    "torchvision",
    "torchmetrics",
    "timm",
    "pytorch_lightning",
    "lightning_fabric",
    "lightning",
)


@contextmanager
def importing_only_allowed(config: Any, allow_modules: Sequence[str]) -> Iterator[None]:
    """While a checkpoint's `config` is parsed, refuse to import a module that it names and the user has not allowed.

    The parser imports a class path before it checks its type, and takes a bare string for one in many places.
    So every dotted word is barred, which does no harm where it is only a file's or a column's name.
    """
    guard = _ImportGuard((*TRUSTED_MODULES, *allow_modules))
    load_classes_named_in(" ".join(value for _, value in _strings(config) if value.startswith("lit_cs.")))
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


def modules_named_in(config: Any) -> list[str]:
    return [value.rpartition(".")[0] for _, value in _strings(config) if "." in value]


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
