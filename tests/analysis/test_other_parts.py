"""The analysis loads another part only where a model needs it, and works when that part is deleted."""

from pathlib import Path

from forks import fork_without, in_fork
from helpers import CLASSIFIER, QUIET, only_run

OTHERS = ["tables", "learners", "images", "multilabel", "segmentation"]


def test_the_digits_recipe_loads_no_other_part():
    none_is_loaded = f"assert not [part for part in {OTHERS} if f'lit_cs.{{part}}' in sys.modules]"
    fit = ["fit", *QUIET, "--trainer.max_epochs=1", "--trainer.limit_train_batches=2", "--intervals=false"]
    fork_without()
    assert not in_fork(fit, none_is_loaded)
    assert (only_run("runs").folder / "report.html").exists()


def test_a_model_with_an_encoding_gets_its_report_without_tables():
    fit = ["fit", *QUIET, "--config=configs/mbb_gmm300.yaml", "--model.estimator.steps=3", "--data.test_size=300"]
    fit += ["--model.estimator.prototypes=2"]
    fork_without(*OTHERS)
    assert "--by needs the part lit_cs/tables" in in_fork(fit, [*fit, "--by=x1"])
    (report,) = Path("runs").glob("*/report.html")
    assert "Decision boundary" in report.read_text(encoding="utf-8")


def test_a_table_has_no_peers_without_learners(loans):
    fork_without("learners")
    assert not in_fork(["fit", *QUIET, *CLASSIFIER, "--by=region", "--report=false"])
    run = only_run("runs")
    assert (run.folder / "importance.csv").exists() and not any(key.startswith("peer/") for key in run.results)
