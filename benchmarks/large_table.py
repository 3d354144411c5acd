"""Tables of 20 columns at 0.1% positives, past --data.max_rows: loading against pyarrow's scan, and a whole fit."""

import argparse
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset
import pyarrow.parquet
from common import fitted, show
from isolated import measured, peak_megabytes
from known_truth import Case, linear
from scipy.special import expit

import lit_cs
from lit_cs.data import TableDataModule

CASE = Case(0.001, 0, 20)
INTERCEPT = -8.72
PART = 250_000


def draw(seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(PART, CASE.columns)).round(4)
    truth = expit(linear(z) + INTERCEPT)
    return pd.DataFrame(z).add_prefix("x").assign(target=1 * (rng.random(PART) < truth)), truth


def write(path: Path, rows: int) -> None:
    kind = pa.csv.CSVWriter if path.suffix == ".csv" else pa.parquet.ParquetWriter
    with kind(path, pa.Schema.from_pandas(draw(0)[0], preserve_index=False)) as writer:
        for seed in range(1, 1 + rows // PART):
            writer.write_table(pa.Table.from_pandas(draw(seed)[0], preserve_index=False))


def scan(path: Path) -> None:
    for _ in pa.dataset.dataset(path, format=path.suffix[1:]).to_batches():
        pass


def load(path: Path) -> None:
    _ = TableDataModule(path=path, target="target", folds=5).splits


def fit(path: Path) -> None:
    with fitted("--config=configs/table.yaml", f"--data.path={path}", "--data.target=target") as run:
        peak = peak_megabytes()
        (new, truth) = draw(0)
        found = lit_cs.load(run.folder / "checkpoints" / "best.ckpt").predict(new)["probability_1"]
    cost = CASE.cost(found, truth) / CASE.cost(truth, truth)
    print(f"{path.name}: fit takes {run.seconds:.0f} s and {peak:,.0f} MB in all; {cost:.3f} of the true model's cost")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=int, nargs="+", default=[2, 20])
    for millions in parser.parse_args().millions:
        for suffix in ("parquet", "csv"):
            with TemporaryDirectory() as folder:
                measured(partial(write, path := Path(folder, f"{millions}-million.{suffix}"), millions * 10**6))
                runs = np.median([[measured(partial(work, path)) for work in (scan, load)] for _ in range(3)], axis=0)
                table = pd.DataFrame(runs, ["pyarrow's scan", "loading"], ["seconds", "MB added"])
                show(path.name, table.assign(ratio=table["seconds"] / runs[0, 0]), 2)
                measured(partial(fit, path))


if __name__ == "__main__":
    main()
