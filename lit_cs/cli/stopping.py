"""Ctrl-C and SIGTERM: stop at once, leave no half-written file, and exit with the status that shells expect."""

import _thread
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from subprocess import Popen
from typing import Any

_SECONDS_TO_CLEAR_UP = 10
_SECONDS_TO_REPEAT = 0.1


_started: list[Callable[[], Iterable[Popen[Any]]]] = []


def end_with_this_process(others: Callable[[], Iterable[Popen[Any]]]) -> None:
    """If the command fails or is stopped, these are killed. They write nothing, and may be deaf inside a collective."""
    _started.append(others)


def _kill_started() -> None:
    for others in _started:
        for process in others():
            process.kill()


def _watch(signals: socket.socket) -> None:
    """Inside a collective, Python runs no handler, but it passes the signal's number on. Clearing up may hang too."""
    while numbers := signals.recv(64):
        if signal.SIGTERM in numbers:
            _later(_SECONDS_TO_CLEAR_UP, _exit_at_once, signal.SIGTERM)
    signals.close()


def _exit_at_once(number: int) -> None:
    _kill_started()
    os._exit(128 + number)


@contextmanager
def _watching() -> Iterator[None]:
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    threading.Thread(target=_watch, args=(receiver,), daemon=True).start()
    earlier = signal.set_wakeup_fd(sender.fileno())
    try:
        yield
    finally:
        signal.set_wakeup_fd(earlier)
        sender.shutdown(socket.SHUT_WR)
        sender.close()


if hasattr(os, "register_at_fork"):  # a worker's signals are not ours
    os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))


class Terminated(BaseException):
    """SIGTERM's KeyboardInterrupt."""


def _stop(number: int, frame: Any) -> None:
    if isinstance(_signal_behind(sys.exception()), Terminated):
        return  # a second one must not cut the clearing up short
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
    is_main_thread = threading.current_thread() is threading.main_thread()
    if is_main_thread:
        signal.signal(signal.SIGTERM, _stop)
    try:
        with _watching() if is_main_thread else nullcontext():
            yield
    except BaseException as error:
        _kill_started()
        if (cause := _signal_behind(error)) is None:
            raise
        number = signal.SIGTERM if isinstance(cause, Terminated) else signal.SIGINT
        how = "SIGTERM" if number == signal.SIGTERM else "Ctrl-C"
        print(f"\nStopped by {how}.", *getattr(error, "__notes__", ()), file=sys.stderr)
        raise SystemExit(128 + number) from None
    finally:
        _started.clear()
        for number, handler in handlers.items():
            if signal.getsignal(number) is not handler:
                signal.signal(number, handler)
