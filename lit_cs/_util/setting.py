"""Setting an attribute for the length of a block."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def setting(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)
