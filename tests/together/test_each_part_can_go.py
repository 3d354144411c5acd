"""A fork may delete any one part, with those that rest on it."""

import pytest
from forks import fork_without, in_fork
from helpers import CLASSIFIER, FROZEN, LABELS, MASKS, QUIET, only_run

from lit_cs.parts import RESTS_ON

# For each part, a recipe of the part that is most likely to miss it.
NEIGHBOURS = {
    "tables": ["--config=configs/image_folder.yaml", *FROZEN[1:], "--data.num_workers=0"],
    "learners": [*CLASSIFIER, "--by=region"],
    "estimators": CLASSIFIER,
    "images": LABELS,
    "multilabel": CLASSIFIER,
    "segmentation": FROZEN,
    "analysis": MASKS,
    "exporting": CLASSIFIER,
}
NOT_IN_A_REPORT = ("estimators", "exporting")
"""No other part may import these, by the contracts in pyproject.toml."""
LOAD_THE_REST = """
from lit_cs import parts
parts.load_all_classes()
for name in parts.TOOLS:
    parts.tool(name)
"""


@pytest.mark.parametrize("part", RESTS_ON)
def test_the_others_load_and_a_neighbour_trains(part, tagged, images, scans):
    fork_without(part)
    flags = [*QUIET, "--trainer.max_epochs=1", "--intervals=false", f"--report={part not in NOT_IN_A_REPORT}"]
    assert not in_fork(["fit", *NEIGHBOURS[part], *flags], LOAD_THE_REST)
    run = only_run("runs")
    assert run.results["test/loss"] > 0
    assert (run.folder / "report.html").exists() == (part not in ("analysis", *NOT_IN_A_REPORT))
