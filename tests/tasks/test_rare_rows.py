"""The sampler, ranks, averaging and the recall's confidence, and what they achieve together."""

from functools import partial

import numpy as np
import pytest
import torch
from helpers import Given, trainer
from pytorch_lightning import Callback
from scipy.stats import norm, rankdata, zscore
from torch.testing import assert_close

from lit_cs import DataWarning
from lit_cs.data import Proportional
from lit_cs.decisions.threshold import Threshold
from lit_cs.model import Scored
from lit_cs.nn import MLP, WeightedBatchNorm1d
from lit_cs.nn.ranks import standardizer_from
from lit_cs.tasks import Classifier, Regressor
from lit_cs.weighting import Uniform

Y = (torch.arange(2000) < 10).long()


@pytest.mark.parametrize("temper", [1.0, 0.5])
def test_the_sampler_draws_in_proportion_to_the_weights_which_are_then_spent(temper):
    column = torch.rand(2000) * (torch.arange(2000) % 7 > 0)
    data = Given(torch.randn(2000, 1), Y, column, sampler=Proportional(min_steps=100), batch_size=200, temper=temper)
    _, _, weight, index = map(torch.cat, zip(*data.train_dataloader(), strict=True))
    due = column / Y.bincount(column)[Y] ** temper
    counts = index.bincount(minlength=2000)
    assert (weight == 1).all() and not counts[column == 0].any()
    assert (counts - 20_000 * due / due.sum()).abs().max() < 2


def test_epochs_grow_to_a_bound_whatever_the_number_of_rows():
    data = Given(torch.randn(2000, 1), Y, sampler=Proportional(min_steps=4, max_steps=6), batch_size=8)
    steps = []
    watch = type("Watch", (Callback,), {"on_train_epoch_end": lambda self, run, task: steps.append(run.global_step)})
    trainer(max_epochs=8, callbacks=[watch()]).fit(Classifier(network=partial(MLP, hidden_sizes=[])), data)
    assert np.diff(steps, prepend=0).tolist() == [4, 4, 4, 4, 4, 5, 6, 6]


@pytest.mark.parametrize("unbiased", [True, False])
@pytest.mark.parametrize("by_column", [True, False])
def test_batch_norm_with_a_weight_for_each_member_is_one_layer_for_each(unbiased, by_column):
    x = (torch.randn(6, 9).T if by_column else torch.randn(9, 6)).double().requires_grad_()
    weight, upstream = torch.rand(9, 3).double() * torch.tensor([1, 5, 0]), torch.randn(9, 6).double()
    whole, *parts = (WeightedBatchNorm1d(size, unbiased=unbiased).double() for size in (6, 2, 2, 2))
    apart = torch.cat([layer(*own) for layer, *own in zip(parts, x.chunk(3, 1), weight.T, strict=True)], 1)
    found, expected = (
        [output, *torch.autograd.grad(output, [x, *(layer.weight for layer in layers)], upstream)]
        for output, layers in ((whole(x, weight), [whole]), (apart, parts))
    )
    assert_close(found, [*expected[:2], torch.cat(expected[2:])], check_stride=False)
    assert_close(whole.running_var, torch.cat([layer.running_var for layer in parts]))


def test_ranks_are_weighted_mid_ranks_of_unit_variance_which_a_wild_cell_does_not_move():
    rng = np.random.default_rng(0)
    x = np.stack([rng.lognormal(0, 2, 3000), rng.random(3000) < 0.5, rng.poisson(0.4, 3000)], 1).astype(np.float32)
    x[0, 0], repeats, y = 1e9, rng.integers(1, 4, 3000), torch.arange(3000) % 2
    data = Given(torch.from_numpy(x), y, torch.from_numpy(repeats), weighting=Uniform(), ranks=True)
    standardizer = standardizer_from(data.description.standardizer)
    expected = zscore(rankdata(x[:, [0, 2]].repeat(repeats, 0), axis=0))[repeats.cumsum() - 1]
    np.testing.assert_allclose(standardizer(torch.from_numpy(x))[:, 3:], expected, atol=0.06)
    assert standardizer(torch.tensor([[1e30, 0, 0], [1e9, 0, 0]]))[:, 3].diff() == 0


def test_the_saved_model_is_the_moving_average_of_the_steps():
    seen = []
    watch = type("Watch", (Callback,), {"on_train_batch_end": lambda self, run, task, *_: seen.append(bias(task))})

    def bias(task):
        return task.model.network[1].bias.detach().clone()

    task = Classifier(network=partial(MLP, hidden_sizes=[]), averaging=0.6)
    trainer(max_epochs=2, callbacks=[watch()]).fit(task, Given(torch.randn(2000, 1), Y, batch_size=200))
    average = seen[0]
    for step, value in enumerate(seen, 1):
        average = average.lerp(value, max(0.4, 5 / (step + 4)))
    assert_close(bias(task), average)


def tuned(scores, weight=None, group=None):
    rule, y = Threshold("recall", 1, 0.9, confidence=0.9), torch.ones(len(scores), dtype=torch.long)
    rule.setup(TWO_CLASSES)
    weight = torch.ones(len(y)).double() if weight is None else weight
    # A row of the other class just under each one, so that a lower threshold always costs precision.
    scores, y, weight = (
        torch.cat([scores, scores - 1e-6]),
        torch.cat([y, 0 * y]),
        torch.cat([weight, 1 + scores.max() - scores]),
    )
    group = None if group is None else group.repeat(2)
    rule.fit(torch.stack([0 * scores, scores], 1).log_softmax(1), Scored(scores, y, weight, y, group))
    return rule


TWO_CLASSES = Given(torch.randn(2000, 1), Y).description


def test_a_required_recall_holds_on_new_rows_as_often_as_promised():
    rules = [tuned(torch.randn(60, dtype=torch.float64)) for _ in range(400)]
    recalls = norm.sf([rule.learned["threshold"] for rule in rules])
    assert 0.9 <= np.mean(recalls >= 0.9) < 0.99 and not list(rules[0].caveats())


def test_too_few_rows_get_their_lowest_score_and_weights_and_groups_count_as_fewer_rows():
    scores = torch.arange(40).double()
    assert not list(tuned(scores[:22]).caveats()) and 0 < tuned(scores).learned["threshold"] <= 1
    for rule, rows in (
        (tuned(scores[:21]), 21),
        (tuned(scores, group=torch.arange(40) // 4), 10),
        (tuned(scores, weight=1 + 39.0 * (scores == 5).double()), 3),
    ):
        caveats = " ".join(rule.caveats())
        assert (
            rule.learned["threshold"] <= 0 and f"takes 22 held-out rows of that class, and there are {rows}" in caveats
        )
        assert ("approximate" in caveats) == (rows != 21)


def test_heavy_rows_under_weighted_batch_norm_get_a_warning_that_names_the_remedy(recwarn):
    for options in ({"sampler": Proportional()}, {"weighting": Uniform()}):
        trainer(max_epochs=1).fit(Classifier(), Given(torch.randn(2000, 1), Y, **options))
    assert not any("leak" in str(warning.message) for warning in recwarn)
    with pytest.warns(DataWarning, match="leak.*--data.sampler Proportional"):
        trainer(max_epochs=1).fit(Classifier(), Given(torch.randn(2000, 1), Y))


def test_a_regressor_s_correction_is_the_weighted_least_squares_line_of_its_out_of_fold_scores():
    x = torch.randn(3000, 1)
    task, data = Regressor(network=partial(MLP, hidden_sizes=[8])), Given(x, (x + 0.3 * torch.randn_like(x)), folds=3)
    trainer(max_epochs=2).fit(task, data)
    rows = task.evaluations["val"].rows
    line = np.polyfit(rows.scores[:, 0], rows.y[:, 0], 1, w=data.train_weight.sqrt())
    np.testing.assert_allclose(
        task.model.target.calibrator(rows.scores)[:, 0], np.polyval(line, rows.scores[:, 0]), atol=0.1
    )
