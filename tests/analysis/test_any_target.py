"""A kind of target of the user's gets the analysis from the methods that every Target has."""

import numpy as np
import pandas as pd
import pytest
from own_parts import Counts

from lit_cs.targets.base import Subtask
from lit_cs.tasks import NetworkTask


class LearnedCounts(Counts):
    """It has no calibrator, and a problem for the learners."""

    def problems(self, y):
        return [Subtask("number", (y[:, 0] + 0.5).log().float(), y[:, 0].isfinite())]


class OwnMetric(LearnedCounts):
    def figures(self, rows):
        return {"distance": super().figures(rows)["mae"]}


class LearningCounter(NetworkTask):
    target_kind = LearnedCounts


class OwnMetricCounter(NetworkTask):
    target_kind = OwnMetric


@pytest.fixture
def visits():
    """Flags for a table of counts. In one small shop, no column tells how high they are."""
    rng = np.random.default_rng(0)
    a = rng.normal(size=1200)
    shop = rng.choice(["usual", "odd"], 1200, p=[0.8, 0.2])
    mean = np.exp(0.5 + 0.7 * np.where(shop == "odd", -a, a))
    table = pd.DataFrame({"a": a, "noise": rng.normal(size=1200), "shop": shop, "visits": rng.poisson(mean)})
    table.to_csv("visits.csv", index=False)
    data = ["--data=TableDataModule", "--data.path=visits.csv", "--data.target=visits", "--data.exclude=[shop]"]
    split = ["--data.val_fraction=0.2", "--data.test_fraction=0.4"]
    tools = ["--report=true", "--peers=true", "--importance=true", "--intervals=true", "--by=shop"]
    return [*data, *split, *tools, "--config={}", "--trainer.max_epochs=3"]


def test_it_blends_and_gets_a_whole_report(cli, visits):
    run = cli.fit(f"--model={__name__}.LearningCounter", "--model.blend=[linear]", *visits)
    results = run.results
    assert results["low/test/mae"] < results["test/mae"] < results["high/test/mae"]
    assert results["blend/linear"] + results["blend/network"] == pytest.approx(1) and "peer/logistic/mae" in results
    assert pd.read_csv(run.folder / "importance.csv")["column"][0] == "a"
    segments = pd.read_csv(run.folder / "segments.csv", index_col="value")
    assert segments["is_worse"].to_dict() == {"usual": False, "odd": True}
    page = (run.folder / "report.html").read_text(encoding="utf-8")
    for words in ("is the MAE", "is its 95% interval", "Learning curves", "The MAE by shop", "With the network alone"):
        assert words in page


def test_a_metric_of_unknown_direction_is_not_called_better_or_worse(cli, visits):
    run = cli.fit(f"--model={__name__}.OwnMetricCounter", *visits)
    verdicts = [line for line in cli.out.splitlines() if line.startswith("With ")]
    assert len(verdicts) == 2 and all(word not in line for line in verdicts for word in ("better", "worse"))
    assert "peer/boosting/distance" in run.results
    assert "is the distance" in (run.folder / "report.html").read_text(encoding="utf-8")
