"""One model stands for all folds."""

import pytest
import torch
from every_kind import make_orders, orders_checkpoint
from torch.nn.functional import one_hot
from torch.testing import assert_close

import lit_cs
from lit_cs.learners import Boosting, Examples, Linear, tree_inputs


def fold_rows(seed, outputs):
    """A column of 20 levels, and numbers of which each fold has other skewed ones."""
    torch.manual_seed(seed)
    levels = torch.randint(20, (4000,))
    numbers = torch.randn(4000, 3)
    numbers[:, seed] = numbers[:, seed].exp()
    y = (levels % 2 + (numbers[:, 0] > 1).long() + (numbers[:, 1] > 0).long()) % max(2, outputs)
    x = torch.cat([numbers, one_hot(levels).float()], 1)
    return Examples(x, y, torch.ones(4000).double(), "classes", outputs, torch.zeros(23), [slice(3, 23)])


@pytest.mark.parametrize("outputs", [1, 3])
@pytest.mark.parametrize("kind", [Boosting, Linear])
def test_the_averaged_model_gives_the_mean_of_the_folds(kind, outputs, monkeypatch):
    folds = []
    for seed in range(3):
        monkeypatch.setattr(tree_inputs, "_VALUES_FOR_CODES", 0 if seed else 10**9)  # two folds number the levels
        learner = Boosting(trees=6 + 3 * seed, leaves=3 + 2 * seed) if kind is Boosting else Linear()
        rows = fold_rows(seed, outputs)
        folds.append(learner.fit(rows, rows._replace(x=rows.x[:0], y=rows.y[:0], weight=rows.weight[:0])))
    assert len({len(fold["flags"]) if kind is Boosting else tuple(fold["skewed"].tolist()) for fold in folds}) > 1
    x = rows.x[:200]
    expected = sum(learner.scores(fold, x) for fold in folds) / 3
    averaged = learner.averaged(folds)
    assert_close(learner.scores(averaged, x), expected, atol=1e-4, rtol=0)
    assert_close(
        torch.cat([learner.scores(averaged, row) for row in x[:20].split(1)]), expected[:20], atol=1e-4, rtol=0
    )


def test_a_subclass_that_scores_otherwise_is_not_averaged_as_its_parent():
    class Squashed(Linear):
        name = "linear"

        def scores(self, fitted, x):
            return super().scores(fitted, x).tanh()

    loaded = lit_cs.load(orders_checkpoint())
    model = loaded.model
    model.blend.learners["linear"] = Squashed()
    model.blend.shares = {"linear": [1.0] * len(model.names)}
    x = next(loaded.chunks(make_orders(20)[0])).x
    assert_close(model(x), model.blend.by_fold("linear", x, model.target).mean(1))
