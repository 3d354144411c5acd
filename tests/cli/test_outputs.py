"""No command destroys a file that is not its own earlier output."""

from pathlib import Path

import pytest


def assert_spared(path, cli, *command):
    before = Path(path).read_bytes()
    assert "--output would" in cli.refusal(*command)
    assert Path(path).read_bytes() == before


@pytest.mark.parametrize("name", ["runs.csv", "summary.csv", "summary.txt", "comparison.png"])
def test_compare_spares_your_files_and_trains_nothing(name, cli):
    Path("mine").mkdir()
    Path("mine", name).write_text("mine")
    assert_spared(Path("mine", name), cli, "compare", "--variants=configs/ablation/unweighted.yaml", "--output=mine")
    assert len(list(Path("mine").iterdir())) == 1
