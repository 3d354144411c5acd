"""Nothing that the user asks for is dropped or filled in silently."""

from functools import partial

import numpy as np
import pytest
import torch
from helpers import CLASSIFIER, NO_ANALYSIS, ROOT, Given, fitted_table, make_loans, rare_rows, rare_table, trainer
from torch import nn
from torch.optim.lr_scheduler import StepLR
from torch.utils.data import TensorDataset

import lit_cs
from lit_cs import UserError
from lit_cs.cli.repeated import joined_flags
from lit_cs.data import DatasetModule, TableDataModule
from lit_cs.decisions.costs import Costs
from lit_cs.learners import Boosting
from lit_cs.losses import BalancedSoftmax
from lit_cs.multilabel.decisions import LabelCosts
from lit_cs.nn import MLP
from lit_cs.tasks import Classifier, Regressor
from lit_cs.weighting import InverseKDE, Uniform

SMALL = partial(MLP, hidden_sizes=[4])
X, Y, _ = rare_rows(300)


def test_a_repeated_flag_adds_to_the_earlier_one_and_replaces_the_config_s(cli):
    config = "--config={data: {init_args: {exclude: [z], categorical: [z]}}}"
    lists = [
        "--data.exclude",
        "a",
        "--data.init_args.exclude=[b, 'Q1: c', a]",
        "--data.exclude=010",
        "--by=a",
        "--by=b",
    ]
    costs = ["--model.costs={bad: {good: amount}}", "--model.costs={bad: {bad: 2}, good: {bad: 3}}"]
    parsed = cli.parsed(*CLASSIFIER, config, *lists, *costs)
    assert parsed["data"]["init_args"]["exclude"] == ["a", "b", "Q1: c", "010"] and parsed["by"] == ["a", "b"]
    assert parsed["data"]["init_args"]["categorical"] == ["z"]
    assert parsed["model"]["init_args"]["costs"] == {"bad": {"good": "amount", "bad": 2}, "good": {"bad": 3}}
    assert joined_flags(["--by=a", "--by=[]", "--by=b"])[-1] == "--by=b"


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
        Costs(costs, names)
    assert Costs(costs, names, 7).fixed[-1].tolist() == [7] * (len(names) - 1) + [0]


def test_one_plain_number_is_a_ratio_to_the_other_mistake():
    assert Costs({"a": {"b": 5}}, "ab").fixed.tolist() == [[0, 5], [1, 0]]
    assert LabelCosts({"a": {"miss": 5}}, "ab").incurred(torch.zeros(1, 2), None)[1].tolist() == [[1, 0]]
    with pytest.raises(UserError, match=r"{a: {false_alarm: \?}}"):
        LabelCosts({"a": {"miss": "amount"}}, "ab")


def test_new_costs_do_not_inherit_what_the_saved_ones_left_out(cli):
    old = ROOT / "tests/released/format-3"
    with pytest.raises(UserError, match="leaves out"):
        lit_cs.load(old / "levels/best.ckpt", costs={"bad": {"good": 9000}})
    test = ["test", f"--ckpt_path={old}/levels/best.ckpt", f"--data.test_path={old}/shops.csv"]
    assert "leaves out" in cli.refusal(*test, "--model.costs={bad: {good: 9000}}")


STEPS = partial(StepLR, step_size=2)


@pytest.mark.parametrize(
    ("before", "after", "named"),
    [
        ({"scheduler": STEPS}, {"scheduler": partial(StepLR, step_size=2, gamma=0.5)}, "model.scheduler"),
        ({}, {"scheduler": STEPS}, "model.scheduler"),
        ({"blend": ["boosting"]}, {"blend": [Boosting(rate=0.3)]}, "Boosting.rate"),
        ({}, {"train_only": "last"}, "model.train_only"),
        ({"optimizer": torch.optim.Adam}, {"optimizer": partial(torch.optim.Adam, amsgrad=True)}, "optimizer.amsgrad"),
        ({}, {"loss": BalancedSoftmax()}, "a loss that balances"),
    ],
    ids=["scheduler", "a new scheduler", "learner", "train_only", "amsgrad", "loss"],
)
def test_a_resumed_run_refuses_an_option_that_it_could_not_use(before, after, named):
    data = partial(Given, X, Y, folds=2, weighting=Uniform())
    (run := trainer(max_epochs=1)).fit(Classifier(network=SMALL, **before), data())
    run.save_checkpoint("run.ckpt")
    with pytest.raises(UserError, match=named):
        trainer(max_epochs=2).fit(Classifier(network=SMALL, **after), data(), ckpt_path="run.ckpt")


def test_a_refused_resume_leaves_the_run_s_config_as_it_was(cli, loans):
    run = cli.trained(*CLASSIFIER)
    before = run.config
    resume = ["fit", f"--ckpt_path={run.last}", *NO_ANALYSIS, "--trainer.max_epochs=3"]
    assert "model.scheduler" in cli.refusal(*resume, "--model.scheduler.total_iters=3")
    assert run.config == before


@pytest.mark.parametrize(
    "loss", [nn.CrossEntropyLoss(torch.tensor([1.0, 9.0])), nn.BCEWithLogitsLoss(pos_weight=torch.tensor(9.0))]
)
def test_classes_are_not_weighted_twice(loss):
    with pytest.raises(UserError, match=r"--data\.weighting Uniform"):
        trainer(max_epochs=1).fit(Classifier(network=SMALL, loss=loss), Given(X, Y))


def amounts(values, **options):
    table = make_loans(len(values))[["income"]].assign(amount=values)
    return TableDataModule(path=table, target="amount", numeric_target=True, test_fraction=0, folds=2, **options)


NORMAL = np.random.default_rng(0).normal(size=500)


@pytest.mark.parametrize(("values", "code"), [(10 * NORMAL, -999), (np.exp(3 * NORMAL), -1), (NORMAL + 50, 9999)])
def test_a_code_for_no_value_in_the_target_stops_the_run_until_it_is_explained(values, code):
    coded = np.append(values, [code] * 5)
    with pytest.raises(UserError, match=rf"--data.missing_values '\[\"{code}\"\]'.*--data.numbers"):
        amounts(coded).setup()
    assert len(amounts(coded, missing_values=[code]).splits.train) == 500
    assert len(amounts(coded, numbers="amount").splits.train) == 505


@pytest.mark.parametrize(
    "values",
    [
        np.append(NORMAL + 900, [0] * 5),
        (NORMAL * 150 + 800).round().clip(0, 999),
        NORMAL.round().clip(-1),
        np.exp(2 * NORMAL).round() + 98,
    ],
    ids=["zeros", "prices", "steps", "from 99"],
)
def test_real_values_are_no_codes(values):
    assert len(amounts(values).splits.train) == len(values)


def test_a_target_that_is_mostly_zero_stops_under_weights_and_no_prediction_is_negative():
    table = rare_table(1000)[0].assign(status=lambda rows: 100 * rows["x0"].clip(0.5) - 50)
    with pytest.raises(UserError, match=r"table_totals\.yaml.*--data\.weighting\.mostly_zero true"):
        fitted_table(table, Regressor())
    line = Regressor(network=lambda shape, outputs: nn.Linear(6, 1), optimizer=partial(torch.optim.Adam, lr=0.05))
    fitted_table(table, line, weighting=InverseKDE(mostly_zero=True))
    assert line.cost_sensitive.predict(table)["prediction"].min() == 0


def test_a_dataset_s_large_float64_targets_keep_their_digits():
    times = 1.7e9 + 10 * X[:, :1].double()
    task = Regressor(network=lambda shape, outputs: nn.Linear(6, 1), optimizer=partial(torch.optim.Adam, lr=0.05))
    trainer(max_epochs=10).fit(task, DatasetModule(train=TensorDataset(X, times), val_fraction=0.2, batch_size=32))
    assert np.abs(task.cost_sensitive.predict(X).to_numpy() - times.numpy()).mean() < 1
