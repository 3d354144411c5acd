"""Intervals hold their truth, and segments are cut sensibly and named no more often than promised."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import doubts, fitted_table, make_loans, rare_rows
from scipy.stats import binomtest, norm, sem

import lit_cs
from lit_cs.analysis.confidence import margins, share_interval
from lit_cs.analysis.differences import Contender, differences
from lit_cs.analysis.intervals import intervals_of
from lit_cs.analysis.segments.cutting import cut
from lit_cs.analysis.views import view_of
from lit_cs.batch import Scored
from lit_cs.nn import MLP
from lit_cs.tables.table import Dialect, Table
from lit_cs.tasks import Regressor, TotalsRegressor


def scored(count, seed):
    """The true model's scores, with a long-tailed amount at stake."""
    _, y, truth = rare_rows(count, seed)
    amounts = torch.from_numpy(np.random.default_rng(seed).lognormal(2.5, 1, (count, 1)))
    scores = torch.stack([1 - truth, truth], 1).double().log()
    return Scored(scores, y, torch.ones(count).double(), torch.arange(count), amounts=amounts)


def target_of(**options):
    rows = scored(5000, 0)
    return lit_cs.from_scores(rows.scores, rows.y, **options).target


def harm_of(target, rows):
    return view_of(target).harm(rows, target.default_loss())


def test_the_margin_of_a_mean_is_its_t_interval_and_copies_in_a_group_add_nothing():
    values = torch.randn(30, dtype=torch.float64)

    def margin(copies):
        index = torch.arange(30 * copies)
        rows = Scored(values[index % 30], index, torch.ones(len(index)).double(), index, group=index % 30)
        return margins(lambda weight: {"mean": float(weight @ rows.scores / weight.sum())}, rows)["mean"]

    assert [margin(1), margin(4)] == pytest.approx([2.04523 * sem(values)] * 2)


@pytest.mark.parametrize("hits", [0, 3, 5])
def test_the_interval_of_a_share_is_scipy_s_exact_one(hits):
    rows = scored(5, 0)._replace(weight=torch.full((5,), 7.0))
    assert share_interval(np.arange(5) < hits, rows) == pytest.approx(tuple(binomtest(hits, 5).proportion_ci()))


def test_intervals_hold_the_metrics_of_a_very_large_test():
    target = target_of(costs={1: {0: "amount"}, 0: {1: 1}})
    truth = target.figures(scored(100_000, 1))
    held = []
    for seed in range(2, 12):
        rows = scored(1000, seed)
        intervals = intervals_of(view_of(target), rows, target.figures(rows))
        held.append({name: low <= truth[name] <= high for name, (low, high) in intervals.items()})
    shares = pd.DataFrame(held).mean()
    assert {"savings", "auroc", "recall/1"} <= set(shares.index) and shares.mean() > 0.85


def test_a_few_rare_rows_that_were_all_found_prove_little():
    y = (torch.arange(1000) < 5).long()
    rows = Scored(20 * torch.stack([1 - y, y], 1).double(), y, torch.ones(1000).double(), torch.arange(1000))
    target = target_of()
    metrics = target.figures(rows)
    interval = intervals_of(view_of(target), rows, metrics)["balanced_accuracy"]
    assert metrics["balanced_accuracy"] == 1 and interval.low < 0.85


@pytest.mark.parametrize("options", [{}, {"costs": {1: {0: "amount"}, 0: {1: 1}}}], ids=["balanced", "costs"])
def test_of_many_segments_none_stands_out_by_chance_and_a_weak_one_does(options):
    target = target_of(**options)
    beyond_chance = norm.isf(0.05 / 40)
    by_chance = 0
    found = 0
    for seed in range(40):
        rows = scored(6000, seed)
        segment = np.minimum(np.random.default_rng(seed).geometric(0.15, 6000) - 1, 39)
        segment = np.unique(segment, return_inverse=True)[1]
        by_chance += harm_of(target, rows).scores(rows, segment).max() > beyond_chance
        rows.scores[segment == 0] = rows.scores[segment == 0].roll(1, 0)
        found += harm_of(target, rows).scores(rows, segment)[0] > beyond_chance
    assert by_chance <= 2 and found >= 30


def test_a_model_does_not_win_by_passing_a_few_rows_at_break_even_that_held_no_case():
    target = target_of(costs={1: {0: 20}})
    rows = scored(3000, 0)._replace(amounts=None)
    flagged = target.predictions(rows.scores)["prediction"] == 1
    scores = rows.scores.clone()
    scores[(flagged & (rows.y == 0)).nonzero()[:10, 0], 1] -= 10
    ours, theirs = (Contender(view_of(target), one, target.figures) for one in (rows._replace(scores=scores), rows))
    difference = differences(ours, theirs)["savings"]
    assert difference.value > 0 > difference.interval.low


@pytest.mark.parametrize("options", [{}, {"costs": {1: {0: "amount"}, 0: {1: 1}}}], ids=["balanced", "costs"])
def test_peers_get_the_interval_that_another_checkpoint_would(options):
    view = view_of(target_of(**options))
    rows = scored(1000, 1)
    both = (rows, rows._replace(scores=rows.scores + torch.randn(1000, 2)))
    metric = view.metric_for_peers(rows)
    as_peers = differences(*(Contender(view, one, view.measure_for_peers(one)) for one in both))
    as_checkpoints = differences(*(Contender(view, one, view.target.figures) for one in both))
    assert as_peers[metric] == pytest.approx(as_checkpoints[metric], rel=1e-4)


@pytest.mark.parametrize("kind", [Regressor, TotalsRegressor])
@pytest.mark.parametrize(
    ("options", "later"),
    [({}, {}), ({"coverage": 0.8}, {}), ({}, {"coverage": 0.8}), ({"costs": {"under": "price", "over": 1}}, {})],
    ids=["plain", "range", "range later", "costs"],
)
def test_the_measure_for_a_number_s_peers_is_the_full_metric_under_other_weights(kind, options, later):
    table = make_loans(200)[["income", "age", "amount"]].assign(price=np.arange(200) % 5 + 1)
    task = kind(network=partial(MLP, hidden_sizes=[]), **options)
    with doubts():
        fitted_table(table, task, epochs=1, target=["amount", "income"], folds=2)
    task.trainer.save_checkpoint("two.ckpt")
    view, rows = view_of(lit_cs.load("two.ckpt", **later).model.target), task.evaluations["val"].rows
    reweighted = rows._replace(weight=torch.rand(200, dtype=torch.float64))
    metric = view.metric_for_peers(rows)
    assert view.measure_for_peers(rows)(reweighted) == pytest.approx({metric: view.target.figures(reweighted)[metric]})


def dates(first, last, step):
    return pd.date_range(first, last, freq=step).astype(str)


@pytest.mark.parametrize(
    ("cells", "names"),
    [
        (["b", "a", "", "a"], ["a", "b", "(empty)"]),
        (["10", "9", "9.0", "NA"], ["9", "10", "(empty)"]),
        ([f"{number:05}" for number in range(103)], [*(f"{number:05}" for number in range(100)), "(3 other levels)"]),
        (np.arange(1000) / 10, ["under 20", "20 to under 40", "40 to under 60", "60 to under 80", "80 or more"]),
        ([0] * 900 + [*range(1, 101)], ["under 1", "1 to under 26", "26 to under 51", "51 to under 76", "76 or more"]),
        (dates("2024-10-01", "2024-12-31", "D"), ["2024-10", "2024-11", "2024-12"]),
        (dates("2024-10-01", "2024-11-01", "MS"), ["2024-10", "2024-11"]),
        (dates("2024-01-01", "2024-01-21", "D"), ["week of 2024-01-01", "week of 2024-01-08", "week of 2024-01-15"]),
        (dates("2024-01-01", "2024-01-03 23:00", "h"), ["2024-01-01", "2024-01-02", "2024-01-03"]),
        (dates("2010-01-01", "2016-12-31", "MS"), [str(year) for year in range(2010, 2017)]),
        (["", ""], ["(empty)"]),
    ],
)
def test_how_a_column_is_cut(cells, names):
    table = Table(pd.DataFrame({"c": pd.Series(cells).astype(str)}), "t", Dialect())
    found = cut(table, "c", None, categorical=False)
    assert found.names == names and set(found.numbers) == set(range(len(names))) and len(found.numbers) == len(cells)
