"""Hundreds of classes: the same metrics as scikit-learn's, from bounded memory, and short outputs."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import doubts, on_ranks, trainer
from sklearn import metrics as sk
from torch.utils.data import TensorDataset

from lit_cs._util.stratified import equal_shares
from lit_cs.data import Rows, Splits, WeightedDataModule
from lit_cs.decisions.rules import Balanced
from lit_cs.nn import MLP
from lit_cs.targets import classes, many_classes
from lit_cs.tasks import Classifier

CLASSES = 120
COUNTS = (150 * 50 ** -np.linspace(0, 1, CLASSES)).astype(int)


class Clouds(TensorDataset):
    def __init__(self, each: int = 0, seed: int = 0, weighted: bool = False):
        centres = torch.randn(CLASSES, 8, generator=torch.Generator().manual_seed(0))
        generator = torch.Generator().manual_seed(seed + 1)
        y = torch.arange(CLASSES).repeat_interleave(each or torch.tensor(COUNTS))
        x = centres[y] + 0.6 * torch.randn(len(y), 8, generator=generator)
        super().__init__(x, y, *[1 + 3 * torch.rand(len(y), generator=generator)] * weighted)

    @property
    def targets(self):
        return self.tensors[1]


class InMemory(WeightedDataModule):
    """A DatasetModule reads row by row, which would take most of these tests' time."""

    def __init__(self, val, test, **options):
        super().__init__(**options)
        self.datasets = {"train": Clouds(), "val": val, "test": test}

    def load_splits(self):
        rows = {split: Rows(*dataset.tensors) for split, dataset in self.datasets.items() if dataset}
        return Splits(**rows, class_names=[str(number) for number in range(CLASSES)])


def fitted(devices=1, data=None, **options):
    torch.manual_seed(0)
    splits = {"val": Clouds(8, 1), "test": Clouds(10, 2, weighted=True)} | (data or {})
    module = InMemory(batch_size=512 // devices, **splits)
    task = Classifier(network=partial(MLP, hidden_sizes=[]), optimizer=partial(torch.optim.Adam, lr=0.2), **options)
    fit = trainer(max_epochs=2, devices=devices, strategy="ddp" if devices > 1 else "auto", precision="64-true")
    fit.fit(task, module)
    fit.validate(task, module, verbose=False)
    fit.test(task, module, verbose=False)
    return task


@pytest.fixture
def bounded(monkeypatch):
    """Room for the scores of 300 rows."""
    monkeypatch.setattr(classes, "MOST_SCORES", 300 * CLASSES)
    monkeypatch.setattr(many_classes, "_HIGHEST_KEPT", 64)


def calibration_error(probabilities, y, weight):
    confidence, is_right = probabilities.max(1), probabilities.argmax(1) == y
    bins = np.digitize(confidence, np.linspace(0, 1, 16), right=True)
    return sum(abs((weight * (confidence - is_right))[bins == one].sum()) for one in set(bins)) / weight.sum()


def assert_as_scikit_learn(task, ranking_tolerance):
    x, y, weight = (values.numpy() for values in Clouds(10, 2, weighted=True).tensors)
    table = task.cost_sensitive.predict(torch.tensor(x))
    answers, probabilities = table["prediction"].astype(int), table.iloc[:, 1:].to_numpy()
    argmax = task.eval()(torch.tensor(x).double()).argmax(1)
    recalls, of_argmax = (sk.recall_score(y, one, average=None, sample_weight=weight) for one in (answers, argmax))
    expected = {
        "loss": sk.log_loss(y, probabilities, sample_weight=weight),
        "brier": sk.brier_score_loss(y, probabilities, sample_weight=weight),
        "ece": calibration_error(probabilities, y, weight),
        "error": sk.zero_one_loss(y, answers, sample_weight=weight),
        "macro_f1": sk.f1_score(y, answers, average="macro", sample_weight=weight),
        "balanced_accuracy": recalls.mean(),
        "recall_many": recalls[COUNTS > 100].mean(),
        "recall_medium": recalls[(COUNTS >= 20) & (COUNTS <= 100)].mean(),
        "argmax_recall_few": of_argmax[COUNTS < 20].mean(),
        "argmax_error": sk.zero_one_loss(y, argmax, sample_weight=weight),
    }
    evaluation = task.evaluations["test"]
    assert {name: evaluation.figures[name] for name in expected} == pytest.approx(expected, rel=1e-6)
    assert [evaluation.details[f"recall/{number}"] for number in range(CLASSES)] == pytest.approx(recalls)
    truth = np.eye(CLASSES)[y]
    for name, score in (("auroc", sk.roc_auc_score), ("average_precision", sk.average_precision_score)):
        exact = score(truth, probabilities, sample_weight=weight)
        assert evaluation.figures[name] == pytest.approx(exact, abs=ranking_tolerance)


def test_the_metrics_are_scikit_learn_s_and_no_matrix_is_built():
    task = fitted()
    assert_as_scikit_learn(task, 1e-7)
    assert task.model.target.costs.fixed.numel() == 0


def test_past_the_bound_no_row_keeps_its_scores_and_the_metrics_stay(bounded):
    task = fitted()
    assert_as_scikit_learn(task, 2e-3)
    for split, rows in (("val", 960), ("test", 1200)):
        assert task.evaluations[split].rows.scores.shape == (rows, 0)


def test_costs_and_priors_are_summed_over_every_row(bounded):
    task = fitted(costs={119: {0: 50}}, other_costs=2, class_priors={119: 0.2})
    x, y, weight = (values.numpy() for values in Clouds(10, 2, weighted=True).tensors)
    answers = task.cost_sensitive.predict(torch.tensor(x))["prediction"].astype(int).to_numpy()
    paid = np.where((y == 119) & (answers == 0), 50, 2 * (answers != y))
    weight = weight * (task.model.target.priors.numpy() / np.bincount(y, weight))[y]
    assert task.evaluations["test"].figures["expected_cost"] == pytest.approx(np.average(paid, weights=weight))


def test_folds_calibrate_on_a_sample_and_count_every_row_s_argmax(bounded, monkeypatch):
    on_a_sample = fitted(data={"val": None, "folds": 2}).evaluations
    monkeypatch.undo()
    on_all = fitted(data={"val": None, "folds": 2}).evaluations
    assert len(on_a_sample["val"].rows.y) == 100
    assert on_a_sample["val"].figures["argmax_error"] == on_all["val"].figures["argmax_error"]
    assert on_a_sample["test"].figures["loss"] == pytest.approx(on_all["test"].figures["loss"], rel=0.15)


def test_absent_classes_and_answers_that_are_worse_than_none_get_their_warnings(bounded):
    x, y = Clouds(10, 2).tensors
    data = {"val": TensorDataset(x[y < 100], y[y < 100]), "test": TensorDataset(x + 0.01, y)}
    costs = {number: {0: 0.01} for number in range(1, CLASSES)} | {0: {1: 1}}
    with doubts() as said:
        fitted(data=data, costs=costs, other_costs=1, rule=Balanced())
    assert any("no held-out row has the class '100', '101'" in one for one in said)
    assert any("worse than the single answer" in one for one in said)


def test_a_sample_is_the_same_however_its_rows_arrive():
    strata = torch.randint(30, (2000,)) ** 2 // 40
    index = torch.arange(2000)
    kept = index[:0]
    for part in index[torch.randperm(2000)].split(300):
        joined = torch.cat([kept, part])
        kept = joined[equal_shares(strata[joined], joined, 100)]
    assert kept.sort().values.equal(equal_shares(strata, index, 100))
    assert np.ptp(strata[kept].unique(return_counts=True)[1].numpy()) <= 1


def test_two_processes_give_one_s_metrics(bounded):
    Path("script.py").write_text(
        "import pandas as pd\n"
        "from targets.test_many_classes import CLASSES, classes, fitted, many_classes\n"
        "classes.MOST_SCORES, many_classes._HIGHEST_KEPT = 300 * CLASSES, 64\n"
        "task = fitted(2)\n"
        "found = {split: one.figures for split, one in task.evaluations.items()}\n"
        "pd.to_pickle(found, f'{task.global_rank}.pickle')\n"
    )
    on_ranks(2, Path("script.py"))
    for split, evaluation in fitted().evaluations.items():
        for rank in (0, 1):
            assert pd.read_pickle(f"{rank}.pickle")[split] == pytest.approx(evaluation.figures, abs=1e-6)


def config(name="train", **options):
    return f"--data.{name}={{class_path: targets.test_many_classes.Clouds, init_args: {options}}}"


def test_a_run_shows_a_few_classes_and_its_results_have_all(cli, bounded):
    data = ["--data=DatasetModule", config(), config("val", each=2, seed=1), config("test", each=5, seed=2)]
    Path("recipe.yaml").write_text("model: {class_path: Classifier}\ntrainer: {max_epochs: 2}")
    run = cli.fit("--config=recipe.yaml", *data, "--data.batch_size=256")
    assert "no held-out row" not in cli.err and cli.out.count("test/recall/") <= 6
    assert len(run.history.columns) < 30 and run.results["best_epoch"] == run.history["val/loss"].argmin()
    assert all(f"test/recall/{number}" in run.results for number in range(CLASSES))
    rows = pd.read_csv(run.folder / "held_out.csv").query("split == 'test'")
    assert len(rows) == 600 and len(rows.columns) < 20
    assert -np.log(rows["truth_probability"]).mean() == pytest.approx(run.results["test/loss"], rel=1e-5)
    probabilities = run.predict(Clouds(5, 2).tensors[0]).iloc[:, 1:].to_numpy()
    assert rows["top_1"].tolist() == probabilities.argmax(1).tolist()
    assert rows["top_5_probability"].to_numpy() == pytest.approx(np.sort(probabilities)[:, -5], rel=1e-4)
