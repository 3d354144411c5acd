"""Nothing that the user asks for is dropped or filled in silently."""

from functools import partial

import numpy as np
import pytest
import torch
from cli.test_options_count import SMALL, X, Y
from helpers import CLASSIFIER, NO_ANALYSIS, Given, costs_of, fitted_table, make_loans, rare_table, trainer
from torch import nn
from torch.optim.lr_scheduler import StepLR

from lit_cs import UserError
from lit_cs.cli.repeated import joined_flags
from lit_cs.data import TableDataModule
from lit_cs.decisions.costs import Costs
from lit_cs.learners import Boosting
from lit_cs.losses import BalancedSoftmax
from lit_cs.multilabel.decisions import LabelCosts
from lit_cs.tasks import Classifier, Regressor
from lit_cs.weighting import InverseKDE, Uniform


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


def test_one_plain_number_is_a_ratio_to_the_other_mistake():
    assert costs_of(Costs, {"a": {"b": 5}}, "ab").fixed.tolist() == [[0, 5], [1, 0]]
    assert costs_of(LabelCosts, {"a": {"miss": 5}}, "ab").incurred(torch.zeros(1, 2), None)[1].tolist() == [[1, 0]]
    with pytest.raises(UserError, match=r"{a: {false_alarm: \?}}"):
        costs_of(LabelCosts, {"a": {"miss": "amount"}}, "ab")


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


def test_a_note_stays_out_of_a_printed_config(cli):
    assert cli.parsed(*CLASSIFIER, "--data.target=region")["data"]["init_args"]["target"] == "region"
    assert "replaces" in cli.err
