"""Ctrl-C and SIGTERM: stop at once, leave no half-written file, and exit with the status that shells expect."""

import _thread
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_SECONDS_TO_CLEAR_UP = 20
_SECONDS_TO_REPEAT = 0.1


class Terminated(BaseException):
    """SIGTERM's KeyboardInterrupt."""


def _stop(number: int, frame: Any) -> None:
    if isinstance(_signal_behind(sys.exception()), Terminated):
        return  # a second one must not cut the clearing up short
    _later(_SECONDS_TO_CLEAR_UP, os._exit, 128 + number)  # clearing up may wait for a process that is gone
    _later(_SECONDS_TO_REPEAT, _thread.interrupt_main, number)  # compiled libraries swallow an exception now and then
    raise Terminated


def _later(seconds: float, action: Callable[[Any], object], argument: int) -> None:
    timer = threading.Timer(seconds, action, [argument])
    timer.daemon = True
    timer.start()


def _signal_behind(error: BaseException | None) -> BaseException | None:
    """Lightning answers Ctrl-C with an exit status of 1, and libraries may wrap what a signal raised."""
    while error and not isinstance(error, KeyboardInterrupt | Terminated):
        error = error.__context__
    return error


@contextmanager
def stoppable() -> Iterator[None]:
    """The notes that were added to the exception on its way up are shown."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, _stop)
    try:
        yield
    except BaseException as error:
        if (cause := _signal_behind(error)) is None:
            raise
        number = signal.SIGTERM if isinstance(cause, Terminated) else signal.SIGINT
        how = "SIGTERM" if number == signal.SIGTERM else "Ctrl-C"
        print(f"\nStopped by {how}.", *getattr(error, "__notes__", ()), file=sys.stderr)
        raise SystemExit(128 + number) from None
    finally:
        for number, handler in handlers.items():
            if signal.getsignal(number) is not handler:
                signal.signal(number, handler)
