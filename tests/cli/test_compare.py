import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_rel

from lit_cs.cli import trials
from lit_cs.cli.compare import _digest
from lit_cs.cli.comparison import other_differences, summarise
from lit_cs.cli.paper_table import paper_tables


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


def test_the_paper_s_table_has_the_field_s_columns_and_keeps_names_as_text():
    runs = pd.DataFrame({"variant": ["a_b&c|d"] * 2 + ["ours"] * 2, "seed": [0, 1] * 2})
    runs["test/argmax_error"] = [0.5, 0.52, 0.4, 0.4]
    runs["test/ece"] = [0.02, 0.02, 0.03, 0.05]
    runs["test/loss"] = 1.25
    markdown, latex = paper_tables(runs, "test/loss")
    assert "| Variant | All | ECE | test/loss |" in markdown
    assert r"| a_b\&c\|d | 49.0 ± 1.4 | **2.0** ± 0.0 | **1.25** ± 0 |" in markdown
    assert r"a\_b\&c\textbar{}d & 49.0 $\pm$ 1.4 & \textbf{2.0} $\pm$ 0.0" in latex and r"\textbf{60.0}" in latex


def test_the_gpus_are_the_visible_ones_unless_the_runs_are_on_the_cpu(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 3)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,7")
    assert trials.gpus_for("1", [], []) == ["4", "5", "7"] and trials.gpus_for("[0, 2]", [], []) == ["4", "7"]
    assert trials.gpus_for("1", [], ["--trainer.accelerator", "cpu"]) == []


def test_no_two_jobs_have_one_gpu_at_a_time(monkeypatch):
    busy, used = set(), []

    def fit(trial, group, jobs, gpu):
        assert gpu not in busy
        busy.add(gpu)
        used.append(gpu)
        time.sleep(0.002 + 0.02 * (gpu == "4"))
        busy.remove(gpu)
        return True

    monkeypatch.setattr(trials, "_fit", fit)
    monkeypatch.setattr(trials, "ProcessPoolExecutor", lambda jobs, **_: ThreadPoolExecutor(jobs))
    trials.run_trials([trials.Trial("a", seed, [], Path()) for seed in range(8)], 2, ["4", "7"], "group")
    assert len(used) == 8 and set(used) == {"4", "7"}
