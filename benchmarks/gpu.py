"""Every task's CUDA tests and the speed benchmarks on this machine's GPUs, as the table for docs/devices.md."""

import argparse
import os
import re
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree

import torch


def python(*command: str) -> subprocess.CompletedProcess[str]:
    print("python", *command, file=sys.stderr, flush=True)
    done = subprocess.run([sys.executable, *command], stdout=subprocess.PIPE, text=True)
    if done.returncode:
        print(done.stdout, file=sys.stderr)
    return done


def tested(selection: str) -> tuple[dict[str, str], bool]:
    """Each test's outcome, with its failed cases, and whether all passed."""
    with TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        tests = "tests/together/platforms/test_cuda.py"
        done = python("-m", "pytest", "-q", tests, "-k", selection, f"--junitxml={report}")
        cases = list(ElementTree.parse(report).iter("testcase"))
    outcomes: dict[str, Counter[str]] = defaultdict(Counter)
    for case in cases:
        name, _, parameters = case.attrib["name"].removeprefix("test_").partition("[")
        outcome = "passed" if case.find("skipped") is None else "skipped"
        if case.find("failure") is not None or case.find("error") is not None:
            outcome = f"**failed** ({parameters.removesuffix(']')})"
        outcomes[name.replace("_s_", "'s ").replace("_", " ")][outcome] += 1
    rows = {name: ", ".join(f"{count} {word}" for word, count in found.items()) for name, found in outcomes.items()}
    return rows, done.returncode == 0


def timed(script: str, *flags: str) -> tuple[dict[str, str], bool]:
    done = python(f"benchmarks/{script}", *flags)
    rows = dict(re.findall(r"^(\S.*): (.*)$", done.stdout, re.MULTILINE))
    return (rows | {script: "**failed**"}, False) if done.returncode else (rows, True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", metavar="ROOT", help="the folder that holds MNIST, to time the paper's run too")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu checks only this script")
    parser.add_argument("--tests", default="", metavar="WORDS", help="run only these tests, as by pytest's -k")
    parser.add_argument("--rounds", default="3", help="how often each whole fit is timed")
    options = parser.parse_args()
    device = options.device
    if device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no CUDA device")
    os.environ["LIT_CS_TEST_DEVICE"] = device
    mnist = [options.mnist] if options.mnist else []
    parts = [
        tested(options.tests),
        timed("layer_speed.py", f"--device={device}"),
        timed("fit_speed.py", f"--accelerator={device}", f"--rounds={options.rounds}", *mnist),
    ]
    hardware = f"{torch.cuda.device_count()} x {torch.cuda.get_device_name()}" if device == "cuda" else "CPU"
    print(f"| {hardware}, torch {torch.__version__} | |\n|---|---|")
    for rows, _ in parts:
        for work, outcome in rows.items():
            print(f"| {work} | {outcome} |")
    if not all(succeeded for _, succeeded in parts):
        sys.exit(1)


if __name__ == "__main__":
    main()
