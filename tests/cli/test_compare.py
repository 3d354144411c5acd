import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import CLASSIFIER, NO_ANALYSIS
from scipy.stats import ttest_rel

from lit_cs.cli.compare import _digest
from lit_cs.cli.comparison import summarise

VARIANTS = ["--variants", "configs/ablation/unweighted.yaml", "configs/ablation/weighted_all.yaml"]
COMPARE = ["compare", *CLASSIFIER, *VARIANTS, "--seeds=2", "--jobs=2", "--trainer.accelerator=cpu", *NO_ANALYSIS]


def test_the_summary_is_scipy_s_paired_t_interval():
    a, b = np.random.default_rng(0).random((2, 6))
    runs = pd.DataFrame({"variant": ["a"] * 6 + ["b"] * 6, "seed": [*range(6), *range(5, -1, -1)], "m": [*a, *b[::-1]]})
    row = summarise(runs, "m", "a").iloc[1]
    assert (row["mean"], row["std"], row["difference"]) == pytest.approx((b.mean(), b.std(ddof=1), (b - a).mean()))
    assert (row["difference_low"], row["difference_high"]) == pytest.approx(
        tuple(ttest_rel(b, a).confidence_interval())
    )


def test_compare_pairs_seeds_goes_on_where_it_stopped_and_notices_new_data(cli, loans):
    cli(*COMPARE, "--output=out")
    runs, summary = pd.read_csv("out/runs.csv"), pd.read_csv("out/summary.csv")
    assert summary["variant"].tolist() == ["unweighted", "weighted_all"] and "test/recall/bad" in summary
    assert (
        "weighted_all" in Path("out/summary.txt").read_text() and Path("out/comparison.png").read_bytes()[1:4] == b"PNG"
    )
    alone = cli.fit(*CLASSIFIER, "--seed_everything=1").results
    assert runs.iloc[-1]["test/loss"] == pytest.approx(alone["test/loss"], rel=1e-5)

    interrupted, *finished = sorted(Path("out").rglob("results.json"))
    expected, stamps = json.loads(interrupted.read_text()), [path.stat().st_mtime_ns for path in finished]
    interrupted.unlink()
    cli(*COMPARE, "--output=out")
    assert "3 of 4 runs are already" in cli.out and json.loads(interrupted.read_text()) == expected
    assert stamps == [path.stat().st_mtime_ns for path in finished]

    loans.drop(columns="status").to_csv("loans.csv", index=False)
    assert "no column 'status'" in cli.refusal(*COMPARE, "--output=out")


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
