"""Learners beside the network, for several labels."""

import importlib

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import fitted_table
from sklearn.metrics import roc_auc_score

import lit_cs
from lit_cs.parts import require_part
from lit_cs.tasks import MultiLabelClassifier


@pytest.fixture
def learners():
    require_part("learners", "this test")
    return importlib.import_module("lit_cs.learners")


def test_a_common_label_gets_its_own_shares_and_a_rare_one_those_of_the_others():
    require_part("tables", "this test")
    from lit_cs.multilabel.blend import OfLabels

    scores = 2 * torch.randn(2, 4000, 6, dtype=torch.float64)
    truth = torch.cat([scores[0, :, :4], scores[1, :, 4:5], torch.full((4000, 1), -7.0)], 1)
    y = (torch.rand(4000, 6) < truth.sigmoid()).float()
    y[::3, 0] = torch.nan
    first = OfLabels(None).shares(scores, y, torch.ones(4000).double(), None, [0, 0])[0]
    assert first[:4].min() > 0.9 and first[4] < 0.1 and 0.6 < first[5] < 0.95


def test_an_own_learner_gets_each_label_as_two_classes_and_all_predict_after_loading(learners):
    class Step(learners.Learner):
        def fit(self, train, held_out):
            assert train.kind == "classes" and train.y.unique().tolist() == [0, 1]
            return {"input": (train.y.float() @ (train.x - train.x.mean(0))).abs().argmax()[None]}

        def scores(self, fitted, x):
            return 3 * x[:, fitted["input"]].sign()

    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(900, 3)), columns=["u", "v", "w"])
    table = table.assign(a=(table["u"] > 0) * 1.0, b=(table["v"].abs() > 1.5) * 1.0)
    table.loc[::4, "b"] = np.nan
    blend = [Step(), learners.Boosting(trees=40, rate=0.3), "linear"]
    task, _ = fitted_table(table, MultiLabelClassifier(blend=blend), epochs=1, target=["a", "b"])
    shares = task.model.blend.shares
    assert shares["step"][0] > shares["step"][1] and shares["boosting"][1] > 0.5
    task.trainer.save_checkpoint("labels.ckpt")
    known = table.dropna()
    found = lit_cs.load("labels.ckpt", blend=blend).predict(known)
    for label in "ab":
        assert roc_auc_score(known[label], found[f"probability_{label}"]) > 0.99
        assert found[f"probability_{label}"].mean() == pytest.approx(known[label].mean(), abs=0.02)
