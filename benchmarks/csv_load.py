"""A CSV file of 30 columns against a default pandas.read_csv: read and checked, then as training tensors."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from common import show
from isolated import measured

from lit_cs.data import TableDataModule
from lit_cs.tables.names import Wanted
from lit_cs.tables.reading import read_chunks
from lit_cs.tables.table import Dialect


def write_table(rows: int, path: Path) -> None:
    """20 decimal, 5 whole-number and 4 text columns, and a label."""
    rng = np.random.default_rng(0)
    columns = {f"x{number}": rng.normal(size=rows).round(4) for number in range(20)}
    columns |= {f"n{number}": rng.integers(0, 1000, rows) for number in range(5)}
    columns |= {f"c{number}": rng.choice(["north", "south", "east", "west"], rows) for number in range(4)}
    pd.DataFrame(columns).assign(target=rng.choice(["good", "bad"], rows, p=[0.98, 0.02])).to_csv(path, index=False)


def read(path: Path) -> None:
    list(read_chunks(path, Dialect(), Wanted(["target"]), 2**17))


def load(path: Path) -> None:
    TableDataModule(path=path, target="target").setup("fit")


def main() -> None:
    readers = {"pandas": pd.read_csv, "read": read, "encoded, split, weighted and standardized": load}
    with TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for rows in (100_000, 1_000_000):
            measured(partial(write_table, rows, path))  # elsewhere, so that this process keeps no freed memory to reuse
            runs = np.array([[measured(partial(reader, path)) for reader in readers.values()] for _ in range(7)])
            figures = np.median(np.dstack([runs, runs[:, :, 0] / runs[:, :1, 0]]), axis=0)
            show(f"{rows:,} rows", pd.DataFrame(figures, list(readers), ["seconds", "MB added", "times pandas"]), 2)


if __name__ == "__main__":
    main()
