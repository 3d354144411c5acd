"""A kind of target that is defined outside the package, through public names alone."""

import pandas as pd
import pytest
from targets.test_own_target import X, Y


def test_it_gets_a_table_a_run_folder_and_an_export_from_the_cli(cli):
    pd.DataFrame({"a": X[:400, 0], "b": X[:400, 1], "visits": Y[:400]}).to_csv("visits.csv", index=False)
    data = ["--data=TableDataModule", "--data.path=visits.csv", "--data.target=visits", "--config={}"]
    tools = ["--report=true", "--peers=true", "--importance=true"]
    run = cli.fit("--model=own_parts.Counter", *data, *tools, "--trainer.max_epochs=2")
    rows = pd.read_csv(run.folder / "held_out.csv").query("split == 'test'")
    assert run.results["test/mae"] == pytest.approx((rows["truth"] - rows["prediction"]).abs().mean())
    assert "mae" in (run.folder / "report.html").read_text(encoding="utf-8")
    assert list(cli.predict(run, "visits.csv", "--allow_modules", "own_parts")) == ["prediction", "lift"]
