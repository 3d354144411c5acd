import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import Run
from targets.test_many_classes import bounded, config  # noqa: F401


@pytest.mark.usefixtures("bounded")
def test_the_report_lists_the_worst_classes_and_the_intervals_are_those_of_a_share(cli):
    data = ["--data=DatasetModule", config(), config("val", each=2, seed=1), config("test", each=8, seed=2)]
    Path("recipe.yaml").write_text("model: {class_path: Classifier}\ntrainer: {max_epochs: 1}")
    run = cli.fit("--config=recipe.yaml", *data, "--report=true", "--intervals=true")
    results, page = run.results, (run.folder / "report.html").read_text(encoding="utf-8")
    margin = 1.96 * np.sqrt(results["test/error"] * (1 - results["test/error"]) / 960)
    assert results["high/test/error"] - results["test/error"] == pytest.approx(margin, rel=0.35)
    assert results["low/test/recall_few"] < results["test/recall_few"] < results["high/test/recall_few"]
    listed = re.findall(r"<tr><td>(\d+)</td>", page.partition("<h2>Classes</h2>")[2].partition("</table>")[0])
    recalls = pd.Series({str(number): results[f"test/recall/{number}"] for number in range(120)})
    assert len(listed) == 20 and recalls[listed].max() <= recalls.drop(listed).min()

    cli("test", f"--ckpt_path={run.best}", f"--against={run.best}", "--output=both", "--allow_modules=targets")
    both = Run(Path("both")).results
    assert both["difference/error"] == 0 and both["against/loss"] == pytest.approx(results["test/loss"])
