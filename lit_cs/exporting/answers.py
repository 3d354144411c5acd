"""What an export by columns does differently for each kind of target."""

from collections.abc import Callable
from typing import Any

from lit_cs.parts import for_kind
from lit_cs.targets import Classes, Target

_STOCK: dict[type, Callable[[Any], list[str]]] = {
    Classes: lambda target: target.costs.answers,
    Target: lambda target: [],
}


def names_of_answers(target: Target) -> list[str]:
    """The names that take the place of the numbers in `prediction`. With none, it keeps its numbers."""
    return for_kind(type(target), "export", _STOCK)(target)
