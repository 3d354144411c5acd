"""Tools around a trained model. The rest runs without any of them, but the report needs `prototypes`."""

import importlib.util
from typing import Any

from lit_cs.errors import require


def tool(name: str, needed_for: str | None = None) -> Any:
    """The tool's module, or None if a fork has deleted it."""
    found = importlib.util.find_spec(f"{__name__}.{name}")
    present = found is not None and found.origin is not None  # a deleted package may leave its __pycache__
    require(present or not needed_for, f"{needed_for} needs lit_cs.analysis.{name}, which has been removed")
    return importlib.import_module(f"{__name__}.{name}") if present else None
