import json
from pathlib import Path

import pandas as pd
import pytest
from helpers import CLASSIFIER, NO_ANALYSIS

VARIANTS = ["--variants", "configs/ablation/unweighted.yaml", "configs/ablation/weighted_all.yaml"]
COMPARE = ["compare", *CLASSIFIER, *VARIANTS, "--seeds=2", "--jobs=2", "--trainer.accelerator=cpu", *NO_ANALYSIS]


def test_compare_pairs_seeds_goes_on_where_it_stopped_and_notices_new_data(cli, loans):
    cli(*COMPARE, "--output=out")
    runs, summary = pd.read_csv("out/runs.csv"), pd.read_csv("out/summary.csv")
    assert summary["variant"].tolist() == ["unweighted", "weighted_all"] and "test/recall/bad" in summary
    assert (
        "weighted_all" in Path("out/summary.txt").read_text() and Path("out/comparison.png").read_bytes()[1:4] == b"PNG"
    )
    assert "test/argmax_balanced_accuracy" in summary and "weight the classes differently" in cli.out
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
