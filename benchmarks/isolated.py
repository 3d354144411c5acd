"""Time and peak memory of a piece of work, in a process of its own. It needs Linux."""

import multiprocessing
import re
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path


def measured(work: Callable[[], object], limit: float | None = None) -> tuple[float, float] | None:
    """Seconds, and the megabytes by which the work raised the resident memory. None if it passed `limit` seconds."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=_report, args=(work, sender))
    process.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(limit) else None
    finally:
        process.kill()
        process.join()


def _report(work: Callable[[], object], sender: Connection) -> None:
    before = _megabytes("VmRSS")
    start = time.perf_counter()
    work()
    sender.send((time.perf_counter() - start, _megabytes("VmHWM") - before))


def _megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def peak_megabytes() -> float:
    return _megabytes("VmHWM")
