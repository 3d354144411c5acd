"""The CUDA tests and the speed benchmarks on this machine's GPUs, as the table for docs/devices.md."""

import argparse
import re
import subprocess
import sys

import torch


def output_of(*command: str) -> str:
    print("python", *command, file=sys.stderr, flush=True)
    done = subprocess.run([sys.executable, *command], stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(done.stdout)
    return done.stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", metavar="ROOT", help="the folder that holds MNIST, to time the paper's run too")
    root = parser.parse_args().mnist
    if not torch.cuda.is_available():
        parser.error("torch finds no CUDA device")
    tests = output_of("-m", "pytest", "-q", "tests/platforms/test_cuda.py").splitlines()[-1]
    speeds = output_of("benchmarks/layer_speed.py", "--device=cuda")
    speeds += output_of("benchmarks/fit_speed.py", "--accelerator=cuda", *([root] if root else []))
    print(f"| {torch.cuda.device_count()} x {torch.cuda.get_device_name()}, torch {torch.__version__} | |\n|---|---|")
    for work, outcome in [
        ("`tests/platforms/test_cuda.py`", tests),
        *re.findall(r"^(\S.*): (.*)$", speeds, re.MULTILINE),
    ]:
        print(f"| {work} | {outcome} |")


if __name__ == "__main__":
    main()
