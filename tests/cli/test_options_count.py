"""Nothing that the user asks for is dropped or filled in silently."""

from functools import partial

import numpy as np
import pytest
import torch
from helpers import ROOT, Given, costs_of, rare_rows, trainer
from torch import nn
from torch.utils.data import TensorDataset

import lit_cs
from lit_cs import UserError
from lit_cs.data import DatasetModule
from lit_cs.decisions.costs import Costs
from lit_cs.nn import MLP
from lit_cs.tasks import Classifier, Regressor

SMALL = partial(MLP, hidden_sizes=[4])
X, Y, _ = rare_rows(300)


@pytest.mark.parametrize(
    ("costs", "names", "missing"),
    [
        ({"a": {"b": 5000}, "b": {"a": 200}}, "abc", r"{a: {c: \?}}, {b: {c: \?}}, {c: {a: \?}}, {c: {b: \?}}\."),
        ({"a": {"b": "amount"}}, "ab", r"{b: {a: \?}}\."),
        ({"a": {"b": 500, "a": 10}}, "ab", r"{b: {a: \?}}\."),
    ],
)
def test_a_missing_cost_is_refused_unless_other_costs_prices_it(costs, names, missing):
    with pytest.raises(UserError, match=f"leaves out {missing}.*other_costs"):
        costs_of(Costs, costs, names)
    assert costs_of(Costs, costs, names, 7).fixed[-1].tolist() == [7] * (len(names) - 1) + [0]


def test_new_costs_do_not_inherit_what_the_saved_ones_left_out(cli):
    old = ROOT / "tests/released/format-3"
    with pytest.raises(UserError, match="leaves out"):
        lit_cs.load(old / "levels/best.ckpt", costs={"bad": {"good": 9000}})
    test = ["test", f"--ckpt_path={old}/levels/best.ckpt", f"--data.test_path={old}/shops.csv"]
    assert "leaves out" in cli.refusal(*test, "--model.costs={bad: {good: 9000}}")


@pytest.mark.parametrize(
    "loss", [nn.CrossEntropyLoss(torch.tensor([1.0, 9.0])), nn.BCEWithLogitsLoss(pos_weight=torch.tensor(9.0))]
)
def test_classes_are_not_weighted_twice(loss):
    with pytest.raises(UserError, match=r"--data\.weighting Uniform"):
        trainer(max_epochs=1).fit(Classifier(network=SMALL, loss=loss), Given(X, Y))


def test_a_dataset_s_large_float64_targets_keep_their_digits():
    times = 1.7e9 + 10 * X[:, :1].double()
    task = Regressor(network=lambda shape, outputs: nn.Linear(6, 1), optimizer=partial(torch.optim.Adam, lr=0.05))
    trainer(max_epochs=10).fit(task, DatasetModule(train=TensorDataset(X, times), val_fraction=0.2, batch_size=32))
    assert np.abs(task.cost_sensitive.predict(X).to_numpy() - times.numpy()).mean() < 1
