"""Loading a CSV file of 30 columns, up to weighted and standardized splits, against a default pandas.read_csv."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from isolated import measured

from lit_cs.data import TableDataModule


def write_table(rows: int, path: Path) -> None:
    """20 decimal, 5 whole-number and 4 text columns, and a label."""
    rng = np.random.default_rng(0)
    columns = {f"x{number}": rng.normal(size=rows).round(4) for number in range(20)}
    columns |= {f"n{number}": rng.integers(0, 1000, rows) for number in range(5)}
    columns |= {f"c{number}": rng.choice(["north", "south", "east", "west"], rows) for number in range(4)}
    pd.DataFrame(columns).assign(target=rng.choice(["good", "bad"], rows, p=[0.98, 0.02])).to_csv(path, index=False)


def load(path: Path) -> None:
    TableDataModule(path=path, target="target").setup("fit")


def main() -> None:
    with TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for rows in (100_000, 1_000_000):
            measured(partial(write_table, rows, path))  # elsewhere, so that this process keeps no freed memory to reuse
            runs = np.array([[measured(partial(reader, path)) for reader in (load, pd.read_csv)] for _ in range(5)])
            (seconds, megabytes), (peer_seconds, peer_megabytes) = np.median(runs, axis=0)
            print(
                f"{rows:,} rows: {np.median(runs[:, 0, 0] / runs[:, 1, 0]):.2f} times pandas' time "
                f"({seconds:.2f} s against {peer_seconds:.2f} s); {megabytes:,.0f} MB against {peer_megabytes:,.0f} MB"
            )


if __name__ == "__main__":
    main()
