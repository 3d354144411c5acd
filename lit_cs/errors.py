"""The error, the warning and the note that tell users about their own input."""

import logging
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_LISTED = 12


class UserError(ValueError):
    """A mistake that the user can mend. The CLI prints it without a traceback."""


class DataWarning(UserWarning):
    """Something about the data that changes how the results should be read."""


def warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=2)


def note(message: str) -> None:
    """Say what a default has made of the data. At this level, Python shows it with no logging set up."""
    logging.getLogger("lit_cs").warning("%s", message)


@contextmanager
def without_notes() -> Iterator[None]:
    """For reading again what has been told of already."""

    def drop(record: logging.LogRecord) -> bool:
        return False

    logging.getLogger("lit_cs").addFilter(drop)
    try:
        yield
    finally:
        logging.getLogger("lit_cs").removeFilter(drop)


def listed(names: Iterable[object]) -> str:
    """Quote names for a message, cutting a long list short."""
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - _LISTED:,} more" if len(quoted) > _LISTED else ""
    return ", ".join(quoted[:_LISTED]) + rest


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)
