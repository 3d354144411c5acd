import json
import re
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import (
    BLEND,
    CLASSIFIER,
    FROZEN,
    LABELS,
    MASKS,
    PROTOTYPES,
    REGRESSOR,
    ROOT,
    TINY_BACKBONE,
    TOTALS,
    finish,
    only_run,
    start,
)

SHORT = ["--trainer.max_epochs=1", "--trainer.enable_progress_bar=false", "--data.batch_size=32"]
RECIPES = [
    [*CLASSIFIER, "--model.costs={bad: {good: amount}}", "--model.loss=LDAM", BLEND],
    REGRESSOR,
    [*TOTALS, BLEND],
    [*PROTOTYPES, "--model.estimator.prototypes=1", "--data.folds=2", "--data.features=[income, age]"],
    [*FROZEN, "--data.sampler.min_steps=3"],
    ["--config=configs/image_folder.yaml", *TINY_BACKBONE, "--data.num_workers=0", "--data.batch_size=8"],
    [*LABELS, "--model.costs={late: {miss: amount}}", "--model.network.dropout=0"],
    MASKS,
]


def test_each_task_fits_tests_and_predicts_on_a_device_and_no_step_waits_for_it(cli, tagged, images, scans):
    recipes = [[*recipe, *SHORT] for recipe in RECIPES]
    output = finish(start(sys.executable, ROOT / "tests/stand_in.py", json.dumps(recipes)))
    assert int(re.search(r"(\d+) steps did not wait", output)[1]) >= 14 and output.count("1 x standin") == 24
    for number, recipe in enumerate(recipes):
        on_cpu, on_device = cli.fit(*recipe), only_run(f"device/{number}")
        assert on_device.results["test/loss"] == pytest.approx(on_cpu.results["test/loss"], rel=0.02)
        if recipe[0] == MASKS[0]:
            assert len(list(Path(f"device/{number}-masks").iterdir())) == 14
            continue
        source = "images" if "--data.root=images" in recipe else "loans.csv"
        assert len(pd.read_csv(f"device/{number}.csv")) == len(cli.predict(on_cpu, source))
