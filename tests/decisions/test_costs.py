"""Formulas, actions, policies and the costs of numbers, against closed forms."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import Given, rare_rows, trainer
from scipy.stats import lognorm, norm
from torch.testing import assert_close
from torch.utils.data import TensorDataset

import lit_cs
from lit_cs import UserError
from lit_cs.batch import Scored
from lit_cs.data import DatasetModule
from lit_cs.decisions import spread
from lit_cs.decisions.amounts import revealing
from lit_cs.decisions.formulas import odd_names_among, parsed
from lit_cs.decisions.options import Decisions
from lit_cs.targets import Classes, Numbers
from lit_cs.tasks import Classifier, Regressor

LENDING = {
    "bad": {"approve": "0.6 * amount", "refer": 40, "decline": 0},
    "good": {"approve": "-0.05 * amount", "refer": "40 - 0.05 * amount", "decline": 0},
}
ACTIONS = ["approve", "refer", "decline"]


@pytest.mark.parametrize(
    ("text", "constant", "factors"),
    [
        ("40 - 0.05 * amount", 40, {"amount": -0.05}),
        ("40-.05*amount+1e-1", 40.1, {"amount": -0.05}),
        ("-amount * 2 * 3 + amount", 0, {"amount": -5}),
        ("2 * -fee (USD) - -1", 1, {"fee (USD)": -2}),
        ("loan-amount - 3", -3, {"loan-amount": 1}),
        ("price - cost", 0, {"price": 1, "cost": -1}),
        ("net - tax", 0, {"net - tax": 1}),
        ("2 * 30-day fee + 2024", 2024, {"30-day fee": 2}),
        ("2024", 0, {"2024": 1}),
        ("__import__('os')", 0, {"__import__('os')": 1}),
    ],
)
def test_a_formula_is_read_and_a_column_s_name_is_that_column(text, constant, factors):
    assert parsed(text, odd_names_among(["net - tax", "30-day fee", "2024", "price"])) == (constant, factors)


@pytest.mark.parametrize("text", ["a * b", "3 +", "", "* a", "2 ** a", "1e999"])
def test_what_is_no_formula_is_refused(text):
    with pytest.raises(UserError, match=r"model\.costs"):
        parsed(text)


def of_loans(bad_share=0.2, **options):
    y = (torch.arange(100) >= 100 * bad_share).long()
    description = replace(Given(torch.zeros(100, 1), y).description, class_names=["bad", "good"], class_weights=[1, 1])
    return Classes(description, Decisions(**options))


@pytest.mark.parametrize("policy", [None, "approve", "today"])
def test_the_action_is_the_cheapest_and_the_saving_is_against_the_baseline(policy):
    rng = np.random.default_rng(0)
    chance, amount, weight, today = (
        rng.beta(1, 6, 500),
        rng.lognormal(7, 1, 500),
        rng.random(500),
        rng.integers(3, size=500),
    )
    is_bad = rng.random(500) < chance
    if_bad = np.column_stack([0.6 * amount, np.full(500, 40), np.zeros(500)])
    if_good = np.column_stack([-0.05 * amount, 40 - 0.05 * amount, np.zeros(500)])
    best = (chance[:, None] * if_bad + (1 - chance[:, None]) * if_good).argmin(1)
    real = np.where(is_bad[:, None], if_bad, if_good)
    baseline = {None: (weight @ real).argmin(), "approve": 0, "today": today}[policy]

    target = of_loans(costs=LENDING, actions=ACTIONS, policy=policy)
    scores = torch.tensor(np.column_stack([chance, 1 - chance])).log()
    amounts = torch.tensor(np.column_stack([amount, today]))
    rows = Scored(scores, torch.tensor(~is_bad).long(), torch.tensor(weight), torch.arange(500), None, amounts)
    assert target.table(scores, amounts[:, :1])["prediction"].tolist() == [ACTIONS[one] for one in best]
    metrics = target.figures(rows)
    saved = real[np.arange(500), baseline] - real[np.arange(500), best]
    assert metrics["saved"] == pytest.approx(np.average(saved, weights=weight))
    assert metrics["share/refer"] == pytest.approx(np.average(best == 1, weights=weight))
    assert not {"savings", "error", "recall/bad"} & set(metrics)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"costs": LENDING}, "'approve' is not a class.*--model.actions"),
        ({"costs": LENDING, "actions": ["approve", "decline"]}, "'refer' is not an action"),
        ({"costs": LENDING, "actions": [*ACTIONS, "wait"]}, r"leaves out \{bad: \{wait: \?\}\}"),
        ({"actions": ACTIONS}, "give --model.costs too"),
        ({"costs": LENDING, "actions": ACTIONS, "required_recall": {"bad": 0.9}}, "not both"),
        ({"positive": "worse"}, "model.positive: 'worse' is not a class"),
        ({"coverage": 0.8}, "'coverage' is not for"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, message):
    with pytest.raises(UserError, match=message):
        of_loans(**options)


def test_the_positive_class_is_named_or_clearly_rare():
    assert (of_loans(0.2).positive, of_loans(0.58, positive="bad").positive) == (0, 0)
    assert of_loans(0.58, required_recall={"bad": 0.9}).knows_positive
    with pytest.raises(UserError, match=r"--top depends.*--model\.positive"):
        of_loans(0.58).require_positive("--top")


def test_a_column_gives_the_outcome_away_only_beyond_chance():
    y = torch.arange(1000) < 20
    amounts = {"gift": y * 5.0, "empty": torch.where(y, 5.0, torch.nan), "seldom": (torch.arange(1000) > 990) * 1.0}
    nearly = {"nearly": (y | (torch.arange(1000) == 500)) * 5.0}
    assert revealing(nearly, [y, ~y]) == ["nearly"] and not revealing(nearly, [y, ~y], sure=["nearly"])
    assert revealing(amounts | {"fee": torch.ones(1000), "none": torch.zeros(1000)}, [y, ~y]) == ["empty", "gift"]


def test_quantiles_follow_the_centre_the_side_score_and_the_errors_skew():
    centre, side, noise = torch.randn(3, 20_000, dtype=torch.float64)
    size = (0.4 * centre.clamp(-2, 2) + 0.7 * side).exp()
    fitted = spread.fitted_errors(centre, side, size * ((noise / 2).exp() - 1), 0.5 + torch.rand(20_000).double())
    for level in (0.05, 0.8, 0.99):
        found = spread.error_at(fitted, centre, side, torch.full_like(centre, level))
        assert (found / (size * (lognorm.ppf(level, 0.5) - 1)) - 1).abs().mean() < 0.05


def test_the_best_single_number_is_the_cheapest_of_all_under_each_row_s_costs():
    y, weight, amounts = torch.randn(200, 1).double(), torch.rand(200).double(), 5 * torch.rand(200, 1).double()
    data = DatasetModule(train=TensorDataset(y.float(), y.float()))
    costs = Numbers(data.description, Decisions(costs={"under": "1 + price", "over": 2})).costs
    paid = [weight @ torch.where(y > one, (1 + amounts) * (y - one), 2 * (one - y))[:, 0] for one in y]
    assert costs.best_single_answer(y, weight, amounts) == y[np.argmin(paid)]
    assert_close(weight @ costs.paid_by_baseline(y, weight, amounts), min(paid))
    with pytest.raises(UserError, match="must not be negative"):
        costs.check(y, amounts - 3)


def skewed(rows):
    x = torch.randn(rows, 1, 2)
    return x, (0.5 * x[:, 0, 0] + 0.4 * torch.randn(rows)).exp()


def test_a_gap_in_one_target_s_costs_names_that_target():
    data = replace(Given(torch.zeros(4, 1), torch.rand(4, 1)).description, target_names=["bread", "milk"])
    with pytest.raises(UserError, match=r"leaves out \{milk: \{over: \?\}\}\."):
        Numbers(data, Decisions(costs={"bread": {"under": 4}, "milk": {"under": "price"}}))


def test_a_model_that_leans_has_a_mean_that_adds_up_and_takes_costs_later():
    data = DatasetModule(train=TensorDataset(*skewed(2000)), val=TensorDataset(*skewed(4000)), batch_size=250)
    (fit := trainer(max_epochs=8)).fit(Regressor(), data)
    fit.save_checkpoint("leaning.ckpt")
    x, y = skewed(20_000)
    table = lit_cs.load("leaning.ckpt").predict(x)
    assert list(table) == ["prediction", "mean"] and table["prediction"].mean() > 1.15 * y.mean()
    assert table["mean"].mean() == pytest.approx(y.mean().item(), rel=0.03)
    table = lit_cs.load("leaning.ckpt", costs={"under": 4}, coverage=0.9).predict(x)
    best = (0.5 * x[:, 0, 0] + 0.4 * norm.ppf(0.8)).exp().numpy()
    own, least = (np.maximum(4 * (y.numpy() - one), one - y.numpy()).mean() for one in (table["prediction"], best))
    assert own < 1.06 * least
    is_inside = (table["lower"] <= y.numpy()) & (y.numpy() <= table["upper"])
    assert is_inside.groupby(x[:, 0, 0].numpy() > 0).mean().between(0.87, 0.93).all()


def test_without_held_out_errors_costs_are_refused():
    data = DatasetModule(train=TensorDataset(*skewed(100)), val_fraction=0)
    with pytest.raises(UserError, match="learned from held-out errors"):
        trainer(max_epochs=1).fit(Regressor(coverage=0.8), data)
    (fit := trainer(max_epochs=1)).fit(Regressor(), data)
    fit.save_checkpoint("unchecked.ckpt")
    with pytest.raises(UserError, match="keeps none"):
        lit_cs.load("unchecked.ckpt", coverage=0.8).predict(skewed(3)[0])


def test_a_cost_cannot_name_the_target_and_a_plain_loader_has_no_columns():
    about = DatasetModule(train=TensorDataset(*skewed(50))).description
    with pytest.raises(UserError, match="'y0' is the target"):
        Numbers(about, Decisions(costs={"under": "0.1 * y0", "over": 1}))
    costs = Numbers(
        replace(about, learns_spread=True), Decisions(costs={"under": "price", "over": 1}, policy="100")
    ).costs
    y, side_scores = torch.ones(2, 3, 1)
    assert costs.baseline(y, torch.ones(3), None)[1] == "always 100"
    with pytest.raises(UserError, match="need the column 'price'"):
        costs.paid(y, y, side_scores)


def test_any_inputs_take_actions():
    x, y, _ = rare_rows(600)
    costs = {0: {"pass": 0, "check": 1}, 1: {"pass": 9, "check": 1}}
    trainer(max_epochs=2).fit(
        task := Classifier(costs=costs, actions=["pass", "check"]), DatasetModule(train=TensorDataset(x, y))
    )
    table = task.cost_sensitive.predict(x)
    assert (table["prediction"] == "check").equals(table["probability_1"] > 1 / 9)
