"""The table and the plot of a comparison."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from lit_cs._util.files import write_table, write_whole
from lit_cs._util.outputs import contains, has_header, require_replaceable
from lit_cs._util.plotting import drawing, rendered
from lit_cs.cli.paper_table import MARK, paper_tables
from lit_cs.errors import listed, require

_DEFAULT_METRICS = ("test/dice", "test/balanced_accuracy", "test/balanced_mae")
_SHOWN_BESIDE = ("test/argmax_", "test/recall_", "test/ece", "test/mae")
_MOST_CLASSES_SHOWN = 10
_HOW_IT_WAS_DECIDED = {
    "model/calibrated": "only some are calibrated on held-out rows",
    "model/class_weight_ratio": "they weight the classes differently, which their decisions follow",
    "model/one_fold_batches": "only some draw each batch from one fold, as code of your own needs",
}


def check_folder(folder: Path) -> None:
    require(folder.is_dir() or not folder.exists(), f"--output takes a folder, and {folder} is a file")
    outputs = {
        "runs.csv": has_header("variant", "seed"),
        "summary.csv": has_header("variant", "seeds", "mean", "std", "difference"),
        "summary.txt": contains(b"and its paired difference from"),
        "summary.md": contains(MARK.encode()),
        "summary.tex": contains(MARK.encode()),
        "comparison.png": lambda _: (folder / "summary.csv").exists(),
    }
    require_replaceable({folder / name: is_own for name, is_own in outputs.items()}, "compare")


def summarise(runs: pd.DataFrame, metric: str, baseline: str) -> pd.DataFrame:
    """For each variant: the mean and standard deviation, and the paired difference with its 95% t interval."""
    by_seed = runs.pivot(index="seed", columns="variant", values=metric)[runs["variant"].unique()]
    differences = by_seed.sub(by_seed[baseline], axis=0)
    margin = differences.sem() * (stats.t.ppf(0.975, len(by_seed) - 1) if len(by_seed) > 1 else np.nan)
    summary = pd.DataFrame(
        {
            "seeds": by_seed.count(),
            "mean": by_seed.mean(),
            "std": by_seed.std(),
            "difference": differences.mean(),
            "difference_low": differences.mean() - margin,
            "difference_high": differences.mean() + margin,
        }
    )
    beside = [name for name in runs if name.startswith(_SHOWN_BESIDE) and name != metric]
    of_classes = [name for name in runs if name.startswith("test/recall/") and name != metric]
    beside += of_classes if len(of_classes) <= _MOST_CLASSES_SHOWN else []
    return summary.join(runs.groupby("variant")[beside].mean()).rename_axis("variant").reset_index()


def other_differences(runs: pd.DataFrame, decisions: dict[str, dict[str, Any]]) -> list[str]:
    """Where the variants differ in how they decide or batch, so that a gap need not come from a better network."""
    found = [
        meaning
        for name, meaning in _HOW_IT_WAS_DECIDED.items()
        if name in runs and runs[name].round(4).groupby(runs["seed"]).nunique().max() > 1
    ]
    first, *others = decisions.values()
    options = [name for name, value in first.items() if any(other[name] != value for other in others)]
    return [*found, f"they differ in {listed(options)}"] if options else found


def write_comparison(
    rows: list[dict[str, Any]], decisions: dict[str, dict[str, Any]], metric: str | None, baseline: str, folder: Path
) -> None:
    """`rows` holds each run's results, and `decisions` each variant's options for deciding."""
    runs = pd.DataFrame(rows)
    metric = metric or next((name for name in _DEFAULT_METRICS if name in runs), _DEFAULT_METRICS[0])
    require(metric in runs, f"--metric: the runs have no {metric!r}. They have {listed(runs.columns[2:])}")
    summary = summarise(runs, metric, baseline)
    for name, table in (("runs.csv", runs), ("summary.csv", summary)):
        write_table(table, folder / name)
    shown = summary.rename(columns=lambda name: name.removeprefix("test/").removeprefix("difference_"))
    report = (
        f"{metric}, and its paired difference from {baseline} with a 95% interval (low, high)\n\n"
        f"{shown.to_string(index=False, float_format='{:.4f}'.format, na_rep='-')}\n"
    )
    if differences := other_differences(runs, decisions):
        report += f"\nThe variants are decided or batched differently: {'; '.join(differences)}.\n"
        if "test/argmax_error" in runs:
            report += "The argmax_ metrics are those of each network's own scores.\n"
    write_whole(folder / "summary.txt", report)
    markdown, latex = paper_tables(runs, metric)
    write_whole(folder / "summary.md", markdown)
    write_whole(folder / "summary.tex", latex)
    write_whole(folder / "comparison.png", _plot(runs, summary, metric))
    print(f"\n{report}\nThe table and the plot are in {folder}")


def _plot(runs: pd.DataFrame, summary: pd.DataFrame, metric: str) -> bytes:
    order = summary["variant"].tolist()
    with drawing(width=max(5.0, 1.6 * len(order))) as axes:
        for _, seed in runs.groupby("seed"):
            axes.plot([order.index(name) for name in seed["variant"]], seed[metric], ".-", color="0.75", linewidth=0.7)
        axes.errorbar(range(len(order)), summary["mean"], summary["std"].fillna(0), fmt="o", capsize=4, zorder=3)
        axes.set_xticks(range(len(order)), order)
        axes.set(ylabel=metric, title="Mean and standard deviation; a grey line is one seed")
        return rendered(axes, "png")
