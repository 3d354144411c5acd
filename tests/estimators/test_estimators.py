import pickle
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import make_loans
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from lit_cs.estimators import MBBClassifier, NetClassifier, NetRegressor, NetTotalsRegressor

pytestmark = pytest.mark.filterwarnings("ignore::lit_cs.DataWarning")
# There is no best epoch to choose.
ONE_EPOCH = {"trainer.max_epochs": 1, "trainer.enable_checkpointing": False, "data.folds": 2}
SHORT = {"data.sampler.min_steps": 2, "data.batch_size": 256, "model.scheduler": None}
SHORT |= {"model.blend": ["linear"], "model.network.members": 2} | ONE_EPOCH
QUICK = [
    NetClassifier(options=SHORT),
    NetRegressor(options=SHORT),
    MBBClassifier(options={"model.estimator.steps": 2, "model.estimator.prototypes": 1} | ONE_EPOCH),
]
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": "folds and batches are drawn by row, so repeats change the draws",
}


@parametrize_with_checks(QUICK[:2], expected_failed_checks=lambda estimator: EXPECTED_FAILURES)
def test_scikit_learn_s_checks(estimator, check):
    """The other two estimators are these with another recipe."""
    check(estimator)


@pytest.mark.parametrize(
    ("estimator", "recipe", "target"),
    [
        (NetClassifier, "table", "status"),
        (MBBClassifier, "table_mbb", "status"),
        (NetRegressor, "table_regression", "amount"),
        (NetTotalsRegressor, "table_totals", "amount"),
    ],
)
def test_an_estimator_is_its_recipe_run_quietly(estimator, recipe, target, cli, loans, capfd, monkeypatch):
    flags = [f"--config=configs/{recipe}.yaml", "--data.path=loans.csv", f"--data.target={target}", "--data.exclude=id"]
    flags += ["--data.test_fraction=0", "--trainer.max_epochs=2", "--data.folds=2", "--seed_everything=4"]
    expected = cli.fit(*flags).predict()
    x, before, state = loans.drop(columns=["id", target]), set(Path().rglob("*")), torch.get_rng_state()
    monkeypatch.setattr(tempfile, "tempdir", str(Path.cwd()))
    model = estimator(random_state=4, options={"trainer.max_epochs": 2, "data.folds": 2}).fit(x, loans[target])
    answers = pickle.loads(pickle.dumps(model)).predict(x)
    assert tuple(capfd.readouterr()) == ("", "") and set(Path().rglob("*")) == before
    assert torch.get_rng_state().equal(state)
    if issubclass(estimator, NetRegressor):
        np.testing.assert_allclose(answers, expected["prediction"], rtol=1e-4)
    else:
        assert answers.tolist() == expected["prediction"].tolist()
        np.testing.assert_allclose(model.predict_proba(x), expected.filter(like="probability_"), atol=1e-4)


@pytest.mark.parametrize("labels", [[False, True], [10, 9], [-1.0, 1.0], ["NA", " odd "]], ids=str)
def test_labels_come_back_in_their_own_type_and_key_the_costs(labels):
    loans = make_loans()
    x, y = loans[["income", "region", "amount"]], np.array(labels)[(loans["status"] == "bad").to_numpy(int)]
    model = NetClassifier(costs={labels[1]: {labels[0]: "amount"}, labels[0]: {labels[1]: 100}}, options=SHORT).fit(
        x, y
    )
    bad = model.predict_proba(x)[:, list(model.classes_).index(labels[1])]
    assert model.predict(x).dtype == y.dtype
    assert model.predict(x).tolist() == np.array(labels)[(bad * x["amount"] > (1 - bad) * 100).to_numpy(int)].tolist()


def test_sample_weight_moves_the_probabilities_as_repeats_would():
    x, y = np.random.default_rng(0).normal(size=(400, 2)), np.arange(400) % 2
    model = NetClassifier(options=SHORT).fit(x, y, sample_weight=np.where(y, 1, 9))
    assert model.predict_proba(x)[:, 1].mean() == pytest.approx(0.1, abs=0.02)


def test_they_work_in_pipelines_and_searches():
    loans = make_loans()
    x, y = loans[["income", "age"]], pd.Categorical(loans["status"])
    assert cross_val_score(make_pipeline(StandardScaler(), clone(QUICK[0])), x, y, cv=2, scoring="roc_auc").min() > 0.8
    grid = {"costs": [None, {"bad": {"good": 1000}}]}
    assert GridSearchCV(clone(QUICK[2]), grid, cv=2).fit(x, y).best_params_ == {"costs": None}


def test_options_take_numpy_s_values_and_boolean_labels_but_not_what_the_estimator_sets():
    x, y = (loans := make_loans())[["income"]], loans["status"] == "bad"
    options = SHORT | {"trainer.max_epochs": np.int64(1), "model.required_recall": {np.True_: np.float64(0.9)}}
    assert NetClassifier(options=options).fit(x, y).predict(x)[y].mean() >= 0.9
    with pytest.raises(ValueError, match=r"sets 'data\.seed' itself"):
        NetClassifier(options={"data.seed": 1}).fit(x, y)


def test_callbacks_among_the_options_run():
    stopping = [{"class_path": "pytorch_lightning.callbacks.EarlyStopping", "init_args": {"monitor": "nonsense"}}]
    with pytest.raises(RuntimeError, match="nonsense"):
        NetClassifier(options={"trainer.callbacks": stopping}).fit(np.arange(40.0)[:, None], np.arange(40) % 2)
