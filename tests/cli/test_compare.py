from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_rel

from lit_cs.cli.compare import _digest
from lit_cs.cli.comparison import other_differences, summarise


def test_the_summary_is_scipy_s_paired_t_interval():
    a, b = np.random.default_rng(0).random((2, 6))
    runs = pd.DataFrame({"variant": ["a"] * 6 + ["b"] * 6, "seed": [*range(6), *range(5, -1, -1)], "m": [*a, *b[::-1]]})
    row = summarise(runs, "m", "a").iloc[1]
    assert (row["mean"], row["std"], row["difference"]) == pytest.approx((b.mean(), b.std(ddof=1), (b - a).mean()))
    assert (row["difference_low"], row["difference_high"]) == pytest.approx(
        tuple(ttest_rel(b, a).confidence_interval())
    )


@pytest.mark.parametrize("flags", [["--data.path=months"], ["--data.path", "months"], []])
def test_a_change_in_a_table_s_folder_is_noticed_and_one_among_the_runs_is_not(flags):
    config = Path("own.yaml")
    config.write_text("trainer: {default_root_dir: runs}\n" + ("" if flags else "data: {init_args: {path: months}}"))
    digests = []
    for folder in ("months", "runs", "months"):
        Path(folder).mkdir(exist_ok=True)
        Path(folder, "one.csv").write_text(f"a\n{len(digests)}\n")
        digests.append(_digest([config], flags))
    assert digests[0] == digests[1] != digests[2]


def test_it_says_where_variants_are_decided_or_batched_differently():
    runs = pd.DataFrame({"seed": [0, 0, 1, 1], "model/calibrated": 1.0, "model/class_weight_ratio": [9, 9, 8, 8]})
    same = {"a": {"costs": None}, "b": {"costs": None}}
    assert other_differences(runs, same) == []
    runs["model/one_fold_batches"] = [0, 1, 0, 1]
    batched, decided = other_differences(runs, same | {"b": {"costs": {"x": {"y": 2}}}})
    assert "one fold" in batched and "costs" in decided
