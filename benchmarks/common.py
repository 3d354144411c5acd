"""What the benchmarks share: running the real CLI, and timing rivals in turn."""

import argparse
import contextlib
import io
import json
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import pandas as pd
import torch
from threadpoolctl import threadpool_limits

import lit_cs
from lit_cs.cli import main

REGRESSION_SUITE = ["abalone_rings", "wine_white", "airfoil", "compactiv"]
NO_ANALYSIS = ["--report=false", "--peers=false", "--importance=false"]
PAPER_ROWS = ["unweighted", "weighted_loss", "weighted_bn", "weighted_all"]


def suite_parser(description: str | None, names: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, epilog="Other flags go to `fit`.", allow_abbrev=False)
    parser.add_argument("tables", type=Path, help="a folder of NAME.csv files whose label is the column `target`")
    parser.add_argument("--names", nargs="+", default=names)
    parser.add_argument("--split-seed", type=int, default=0, help="0 gives the reported folds; tune on others")
    return parser


class Fit(NamedTuple):
    results: dict[str, float]
    seconds: float
    folder: Path
    output: str


@contextlib.contextmanager
def fitted(*flags: str) -> Iterator[Fit]:
    """Run `fit` quietly. Its folder lasts as long as the block."""
    with TemporaryDirectory() as root:
        quiet = [f"--trainer.default_root_dir={root}", "--trainer.enable_progress_bar=false", *NO_ANALYSIS]
        output = io.StringIO()
        start = time.perf_counter()
        try:
            with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
                main(["fit", *quiet, *flags])
        except SystemExit:
            raise SystemExit(output.getvalue()) from None
        seconds = time.perf_counter() - start
        (folder,) = Path(root).iterdir()
        yield Fit(json.loads((folder / "results.json").read_text()), seconds, folder, output.getvalue())


def warm_up() -> None:
    """One thread for everyone, and a first fit, which pays for the imports."""
    torch.set_num_threads(1)
    threadpool_limits(1)
    with fitted("--trainer.max_epochs=1", "--trainer.accelerator=cpu"):
        pass


def fit_and_predict(
    train: pd.DataFrame, test: pd.DataFrame, *flags: str, unlabeled: pd.DataFrame | None = None
) -> tuple[pd.DataFrame, float]:
    """The predictions for `test`, and the seconds that `fit` took. Validation rows come out of `train`."""
    with TemporaryDirectory() as folder:
        data = ["--data.target=target", "--data.test_fraction=0"]
        for option, table in (("path", train), ("unlabeled_path", unlabeled)):
            if table is not None:
                table.to_csv(path := Path(folder, f"{option}.csv"), index=False)
                data.append(f"--data.{option}={path}")
        with fitted(*flags, *data) as fit:
            return lit_cs.load(fit.folder / "checkpoints" / "best.ckpt").predict(
                test.drop(columns="target")
            ), fit.seconds


def seconds_of(work: Callable[[], object], calls: int = 1) -> float:
    """The mean time of a call, including whatever it queued on a GPU."""
    wait = torch.cuda.synchronize if torch.cuda.is_initialized() else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(calls):
        work()
    wait()
    return (time.perf_counter() - start) / calls


def race(label: str, ours: Callable[[], object], peer: Callable[[], object], *, rounds: int, calls: int = 1) -> float:
    """Print the median ratio of our time to the peer's, over rounds in which they take turns. Return our time."""
    pairs = []
    for number in range(rounds):
        order = (ours, peer) if number % 2 else (peer, ours)
        times = {work: seconds_of(work, calls) for work in order}
        pairs.append((times[ours], times[peer]))
    own, other = (statistics.median(side) for side in zip(*pairs, strict=True))
    ratio = statistics.median(mine / theirs for mine, theirs in pairs)
    print(f"{label}: {ratio:.2f} times the peer's time ({own * 1e3:,.3f} ms against {other * 1e3:,.3f} ms)", flush=True)
    return own


def show(title: str, table: Any, decimals: int) -> None:
    print(f"\n{title}\n{table.to_string(float_format=f'{{:.{decimals}f}}'.format)}", flush=True)


def show_by_table(title: str, rows: list[dict[str, Any]], figure: str, decimals: int) -> None:
    """The mean of `figure` for each table and model, and the mean over tables."""
    means = pd.DataFrame(rows).pivot_table(figure, "table", "model", sort=False)
    show(title, pd.concat([means, means.mean().to_frame("mean").T]), decimals)
