"""What the blend adds to the network's time, on one thread: to a fit of a wide table, and to scoring many rows."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from common import fitted, race, warm_up
from sklearn.datasets import make_classification

import lit_cs

RECIPE = ["--config=configs/table.yaml", "--data.target=target"]
ALONE = "--model.blend=[]"


def predictor_of(*flags: str) -> "lit_cs.inference.predictor.Predictor":
    with fitted(*RECIPE, *flags) as fit:
        return lit_cs.load(fit.folder / "checkpoints" / "best.ckpt")


def fit_of_a_wide_table() -> None:
    x, y = make_classification(
        20_000, 300, n_informative=20, n_classes=5, weights=[0.7, 0.15, 0.1, 0.04], random_state=0
    )
    with TemporaryDirectory() as folder:
        path = Path(folder, "wide.parquet")
        pd.DataFrame(x).add_prefix("x").assign(target=y).to_parquet(path)
        data = f"--data.path={path}"
        race(
            "a fit of 20,000 rows, 300 columns and 5 classes",
            lambda: predictor_of(data),
            lambda: predictor_of(data, ALONE),
            rounds=1,
        )


def scoring(path: Path) -> None:
    rows = pd.read_csv(path).sample(100_000, replace=True, random_state=0)
    blend = predictor_of(f"--data.path={path}")
    network = predictor_of(f"--data.path={path}", ALONE)
    race(f"100,000 rows of {path.name}", lambda: blend.predict(rows), lambda: network.predict(rows), rounds=3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, nargs="*", help="CSV files to score, whose label is the column `target`")
    options = parser.parse_args()
    warm_up()
    fit_of_a_wide_table()
    for path in options.tables:
        scoring(path)


if __name__ == "__main__":
    main()
