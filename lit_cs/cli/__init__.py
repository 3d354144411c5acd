"""The command line: `python train.py` and `lit-cs`."""

import gc
import io
import logging
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from importlib import import_module
from types import ModuleType
from typing import Any, TextIO

from lit_cs import parts
from lit_cs.cli.stopping import stoppable
from lit_cs.errors import DataWarning, UserError

__all__ = ["main"]

# Each command's module is imported when it runs. One that has none here is a part's.
_COMMANDS = {
    "fit": ("fit", "train, then score the test split with the best checkpoint"),
    "validate": ("scoring", "score a checkpoint on its validation split"),
    "test": ("scoring", "score a checkpoint on its test split, or on --data.test_path"),
    "predict": ("scoring", "write a checkpoint's predictions for a table, a folder of images or a .npy file"),
    "export": (None, "write a checkpoint as ONNX or a torch.export program"),
    "compare": ("compare", "train variants of a recipe over paired seeds, and tabulate them"),
    "configs": ("recipes", "copy the recipes into a folder"),
}


def main(args: Sequence[str] | None = None) -> None:
    """Run a command. A user's mistake ends with a short message and the exit status 1."""
    args = [str(arg) for arg in (sys.argv[1:] if args is None else args)]
    if not args or args[0] not in _COMMANDS:
        commands = "".join(f"  {name:10}{summary}\n" for name, (_, summary) in _COMMANDS.items())
        asked = args[:1] in (["-h"], ["--help"])
        print(f"usage: lit-cs COMMAND [--help] ...\n\n{commands}", file=sys.stdout if asked else sys.stderr)
        raise SystemExit(0 if asked else 2)
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a class's name
        sys.stdout.reconfigure(errors="backslashreplace")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # so that a class_path finds your own modules, however the program was started
    prints_config = any(arg.startswith("--print_config") for arg in args)
    try:
        with stoppable(), _plain_messages(sys.stderr if prints_config else sys.stdout):
            module_of(args[0]).run(args)
    except Exception as error:
        mistake = _mistake_behind(error)
        if mistake is None:
            raise
        print(f"error: {mistake}", file=sys.stderr)
        raise SystemExit(1) from None


@cache  # once for a command: a later freeze would keep the garbage of an earlier command
def module_of(command: str) -> ModuleType:
    """Importing torch makes a million lasting objects. Looking among them for garbage would take seconds."""
    name = _COMMANDS[command][0]
    load = partial(import_module, f"lit_cs.cli.{name}") if name else partial(parts.tool, command, f"`{command}`")
    if not gc.isenabled():
        return load()
    gc.disable()
    try:
        return load()
    finally:
        gc.freeze()
        gc.enable()


def _mistake_behind(error: BaseException) -> BaseException | None:
    """The parser wraps what a constructor raises, so look through the causes."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, UserError | OSError) or type(cause).__name__ == "MisconfigurationException":
            return cause
        cause = cause.__cause__
    return None


@contextmanager
def _plain_messages(notes_to: TextIO) -> Iterator[None]:
    """Show our own notes, and each of our warnings once, as plain lines from the first process alone."""
    log = logging.getLogger("lit_cs")
    handler = logging.StreamHandler(notes_to)
    shown = set()
    first_process = all(
        os.environ.get(name, "0") == "0" for name in ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID")
    )
    log.setLevel(logging.INFO if first_process else logging.ERROR)
    log.propagate = False
    log.addHandler(handler)
    with warnings.catch_warnings():
        show_others = warnings.showwarning

        def show(message: Any, category: type[Warning], *args: Any, **kwargs: Any) -> None:
            if not issubclass(category, DataWarning):
                show_others(message, category, *args, **kwargs)
            elif first_process and str(message) not in shown:
                shown.add(str(message))
                print(f"warning: {message}", file=sys.stderr)

        warnings.showwarning = show
        warnings.simplefilter("always", DataWarning)
        try:
            yield
        finally:
            log.removeHandler(handler)
            log.propagate = True
