"""Ctrl-C and SIGTERM: stop at once, leave no half-written file, and exit with the status that shells expect."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_SECONDS_TO_CLEAR_UP = 20


class Terminated(BaseException):
    """SIGTERM's KeyboardInterrupt."""


def _stop(number: int, frame: Any) -> None:
    signal.signal(number, signal.SIG_IGN)  # a second one must not cut the clearing up short
    # Clearing up may wait for a process that is gone.
    deadline = threading.Timer(_SECONDS_TO_CLEAR_UP, os._exit, [128 + number])
    deadline.daemon = True
    deadline.start()
    raise Terminated


@contextmanager
def stoppable() -> Iterator[None]:
    """The notes that were added to the exception on its way up are shown."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, _stop)
    try:
        yield
    except BaseException as error:
        # Lightning answers Ctrl-C with an exit status of 1, and libraries may wrap what a signal raised.
        cause: BaseException | None = error
        while cause and not isinstance(cause, KeyboardInterrupt | Terminated):
            cause = cause.__context__
        if cause is None:
            raise
        number = signal.SIGTERM if isinstance(cause, Terminated) else signal.SIGINT
        how = "SIGTERM" if number == signal.SIGTERM else "Ctrl-C"
        print(f"\nStopped by {how}.", *getattr(error, "__notes__", ()), file=sys.stderr)
        raise SystemExit(128 + number) from None
    finally:
        for number, handler in handlers.items():
            if signal.getsignal(number) is not handler:
                signal.signal(number, handler)
