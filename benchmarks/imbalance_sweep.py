"""The paper's four rows as the imbalance grows from 10:1 to 1000:1, as a table and a plot."""

import argparse
from pathlib import Path

import pandas as pd
from common import PAPER_ROWS, show
from matplotlib.figure import Figure

from lit_cs.cli import main as lit_cs

RATIOS = [10, 30, 100, 300, 1000]
LABELS = ["unweighted", "weighted loss", "+ weighted batch norm", "+ weighted z-score"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `compare`.", allow_abbrev=False)
    parser.add_argument("--output", type=Path, default=Path("runs/imbalance"))
    options, flags = parser.parse_known_args()
    variants = [f"configs/ablation/{name}.yaml" for name in PAPER_ROWS]
    summaries = {}
    for ratio in RATIOS:
        rare = round(5000 / ratio)
        folder = options.output / f"ratio-{ratio}"
        counts = f"--data.imbalance.counts={{3: {rare}, 4: {rare}, 7: {rare}, 9: 5000}}"
        lit_cs(
            [
                "compare",
                "--config=configs/mnist.yaml",
                counts,
                "--report=false",
                f"--output={folder}",
                *flags,
                "--variants",
                *variants,
            ]
        )
        summaries[ratio] = pd.read_csv(folder / "summary.csv", index_col="variant")
    mean, spread = (
        100 * pd.DataFrame({ratio: table[name] for ratio, table in summaries.items()}) for name in ("mean", "std")
    )
    show("Balanced accuracy", mean, 1)

    figure = Figure((6.4, 3.8), layout="constrained")
    axes = figure.subplots()
    for name, label in zip(PAPER_ROWS, LABELS, strict=True):
        axes.errorbar(RATIOS, mean.loc[name], spread.loc[name], fmt="o-", capsize=3, markersize=4, label=label)
    axes.set(xscale="log", xlabel="images of 9 for each image of 3, 4 or 7", ylabel="balanced accuracy, %")
    axes.set_xticks(RATIOS, [str(ratio) for ratio in RATIOS])
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(options.output / "imbalance.png", dpi=130)


if __name__ == "__main__":
    main()
