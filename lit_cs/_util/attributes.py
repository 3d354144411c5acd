"""A property that an instance's own attribute can take the place of."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class computed(Generic[T]):
    def __init__(self, function: Callable[[Any], T]) -> None:
        self.function = function
        self.__doc__ = function.__doc__

    def __get__(self, instance: Any, kind: Any = None) -> T:
        return self if instance is None else self.function(instance)  # type: ignore[return-value]
