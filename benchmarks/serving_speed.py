"""The CPU time to score one record with a model of configs/table.yaml, and to start a service, on one thread."""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnxruntime
import pandas as pd
from catboost import CatBoostClassifier
from common import NO_ANALYSIS, show

ROOT = Path(__file__).parents[1]
RECORDS = 50
ROUNDS = 15
Timer = Callable[[], float]
"""Does some work, and gives its CPU seconds."""

# It runs in a process of its own, so that another checkout can be timed alike.
SERVICE = """
import sys, time, warnings
import pandas as pd
import lit_cs
warnings.simplefilter("ignore")
model = lit_cs.load(sys.argv[1])
table = pd.read_parquet(sys.argv[2])
forms = {"dict": table.to_dict("records"), "frame": [table[row : row + 1] for row in range(len(table))]}
for line in sys.stdin:
    start = time.process_time()
    for record in forms[line.strip()]:
        model.predict(record)
    print((time.process_time() - start) / len(table), flush=True)
"""


def in_checkout(folder: Path) -> dict[str, Any]:
    return {"cwd": folder, "env": os.environ | {"PYTHONPATH": str(folder), "OMP_NUM_THREADS": "1"}, "text": True}


def python(checkout: Path, *words: object) -> float:
    """Run it to its end, and give its CPU seconds."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run([sys.executable, *map(str, words)], capture_output=True, **in_checkout(checkout))
    if done.returncode:
        raise SystemExit(done.stderr)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def trained(checkout: Path, table: Path, runs: Path) -> Path:
    flags = [f"--data.path={table}", "--data.target=target", f"--trainer.default_root_dir={runs}", *NO_ANALYSIS]
    python(checkout, "train.py", "fit", "--config=configs/table.yaml", "--trainer.accelerator=cpu", *flags)
    return next(runs.rglob("best.ckpt"))


@contextmanager
def service(checkout: Path, checkpoint: Path, records: Path) -> Iterator[Callable[[str], float]]:
    command = [sys.executable, "-c", SERVICE, str(checkpoint), str(records)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **in_checkout(checkout)) as process:

        def seconds(form: str) -> float:
            print(form, file=process.stdin, flush=True)
            return float(process.stdout.readline())

        yield seconds


def for_each(score: Callable[[Any], object], records: list[Any]) -> float:
    start = time.process_time()
    for record in records:
        score(record)
    return (time.process_time() - start) / len(records)


def through_onnx(checkpoint: Path, records: pd.DataFrame) -> Timer:
    """From a dict to the outputs, so the time to make the inputs' arrays counts."""
    path = checkpoint.with_suffix(".onnx")
    python(ROOT, "train.py", "export", f"--ckpt_path={checkpoint}", f"--output={path}", "--columns=true")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    types = {one.name: object if one.type == "tensor(string)" else float for one in session.get_inputs()}
    for name in records.select_dtypes("str"):
        is_boolean = types.get(name) is float
        cells = records[name].str.lower().map({"yes": 1, "no": 0}) if is_boolean else records[name].fillna("")
        records = records.assign(**{name: cells})

    def score(record: dict[str, Any]) -> object:
        return session.run(None, {name: np.array([record[name]], kind) for name, kind in types.items()})

    return partial(for_each, score, records.to_dict("records"))


def through_catboost(table: pd.DataFrame, rows: pd.Index) -> Timer:
    """From a list of the record's values, which is its fastest form: a DataFrame takes several times as long."""
    text = list(table.select_dtypes("str"))
    x = table.drop(columns="target").fillna(dict.fromkeys(text, ""))
    model = CatBoostClassifier(verbose=0, thread_count=1, allow_writing_files=False, cat_features=text)
    model.fit(x, table["target"])
    return partial(for_each, partial(model.predict, thread_count=1), x.loc[rows].to_numpy(object).tolist())


def raced(ours: Timer, peer: Timer, rounds: int = ROUNDS) -> dict[str, float]:
    """Medians over rounds in which they take turns, after one to warm up."""
    pairs = []
    for number in range(1 + rounds):
        times = {timer: timer() for timer in ((ours, peer) if number % 2 else (peer, ours))}
        pairs.append((times[ours], times[peer]))
    own, other = (statistics.median(side) for side in zip(*pairs[1:], strict=True))
    ratio = statistics.median(mine / theirs for mine, theirs in pairs[1:])
    return {"ms": 1e3 * own, "peer's ms": 1e3 * other, "ratio": ratio}


def races(path: Path, older: Path | None, folder: Path) -> Iterator[tuple[str, dict[str, float]]]:
    table = pd.read_csv(path)
    records = table.drop(columns="target").sample(RECORDS, random_state=0)
    records.to_parquet(saved := folder / "records.parquet")
    checkpoint = trained(ROOT, path, folder / "runs")
    catboost = through_catboost(table, records.index)
    yield "onnxruntime / CatBoost", raced(through_onnx(checkpoint, records), catboost)

    record = records.astype(object).where(records.notna(), None).to_dict("records")[0]
    start = partial(python, ROOT, "-c", f"import lit_cs; lit_cs.load({str(checkpoint)!r}).predict({record!r})")
    imports = partial(python, ROOT, "-c", "import torch, pandas")
    yield "import, load and a record / import torch, pandas", raced(start, imports, rounds=3)

    with service(ROOT, checkpoint, saved) as ours:
        if older is None:
            yield "lit_cs.load / CatBoost", raced(partial(ours, "dict"), catboost)
            return
        with service(older, trained(older, path, folder / "older"), saved) as theirs:
            for form in ("dict", "frame"):
                yield (
                    f"lit_cs.load, a {form} / the older checkout",
                    raced(partial(ours, form), partial(theirs, form)),
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, nargs="+", help="CSV files whose label is the column `target`")
    parser.add_argument("--older", type=Path, help="the folder of an older checkout, which trains its own model")
    options = parser.parse_args()
    older = options.older and options.older.resolve()
    for path in options.tables:
        with TemporaryDirectory() as folder:
            show(path.name, pd.DataFrame(dict(races(path.resolve(), older, Path(folder)))).T, 2)


if __name__ == "__main__":
    main()
