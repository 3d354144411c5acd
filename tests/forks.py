"""A copy of the project from which parts are deleted, and ways to run it."""

import shutil
from pathlib import Path

from helpers import ROOT, forked

from lit_cs.parts import RESTS_ON

# The fork server has imported the core, which saves most of the time. All else then comes from the copy.
_START = """
import os, sys
import lit_cs.parts
from lit_cs.cli import main
assert not [part for part in lit_cs.parts.RESTS_ON if f"lit_cs.{part}" in sys.modules]
lit_cs.__path__ = [os.path.abspath("lit_cs")]
lit_cs.parts.__file__ = os.path.abspath("lit_cs/parts.py")
"""


def fork_without(*deleted):
    """Copy the project into the working folder, less these parts and those that rest on them."""
    gone = [part for part, bases in RESTS_ON.items() if {part, *bases} & set(deleted)]
    shutil.copy(ROOT / "train.py", ".")
    shutil.copytree(ROOT / "configs", "configs")
    shutil.copytree(ROOT / "lit_cs", "lit_cs", ignore=lambda folder, _: gone if Path(folder) == ROOT / "lit_cs" else [])


def in_fork(*steps):
    """Run commands, given as lists, and lines of Python. Return what went wrong, if anything."""
    lines = [step if isinstance(step, str) else f"main({step!r})" for step in steps]
    Path("steps.py").write_text("\n".join([_START, *lines]), encoding="utf-8")
    process = forked(Path("steps.py"))
    process.join(240)
    process.kill()
    return "" if process.exitcode == 0 else f"status {process.exitcode}: {Path('stderr.txt').read_text()}"
