"""Each learner, against scikit-learn."""

import numpy as np
import pytest
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import GammaRegressor, LinearRegression, LogisticRegression
from sklearn.tree import DecisionTreeRegressor
from torch.nn.functional import cross_entropy

from lit_cs.learners import Boosting, Examples, Linear
from lit_cs.learners.trees import Tree, as_tensors, summed_leaves
from lit_cs.tables.blend.shares import fitted_shares


def examples(kind, outputs=1, rows=4000, inputs=3, seed=0):
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(rows, inputs, generator=generator)
    score = x[:, :3] @ torch.tensor([1.0, -0.7, 0.5])
    noise = torch.rand(rows, generator=generator)
    y = {
        "classes": torch.bucketize(score + noise.logit(), torch.tensor([1.0, 2.5][: min(outputs, 2)])),
        "number": score + noise.logit(),
        "size": -noise.log() * (score / 2).exp(),
    }[kind]
    return Examples(x, y, torch.rand(rows, generator=generator).double() + 0.5, kind, outputs, torch.zeros(inputs))


def test_boosting_takes_a_whole_number_for_the_share_of_inputs():
    rows = examples("number", rows=300)
    whole, fraction = (Boosting(trees=5, input_share=share).fit(rows, rows) for share in (1, 1.0))
    torch.testing.assert_close(whole, fraction)
    assert rows.losses(Boosting().scores(whole, rows.x)).mean() < rows.y.var() / 2


def test_trees_as_tensors_give_the_library_s_leaves_even_on_a_threshold():
    rows = examples("number")
    models = [
        DecisionTreeRegressor(max_leaf_nodes=leaves).fit(rows.x.round(decimals=1), rows.y) for leaves in (2, 9, 200)
    ]
    trees = [
        Tree(
            one.feature, one.threshold, one.children_left, one.children_right, one.children_left < 0, one.value[:, 0, 0]
        )
        for one in (model.tree_ for model in models)
    ]
    x = rows.x.clone()
    x[0] = torch.tensor(np.nextafter(np.float32(trees[0].threshold[0]), np.float32(-9)))
    np.testing.assert_allclose(
        summed_leaves(as_tensors([[tree] for tree in trees]), x)[:, 0], sum(one.predict(x) for one in models), atol=1e-5
    )


@pytest.mark.parametrize("outputs", [1, 3])
def test_boosting_is_scikit_learn_s(outputs):
    rows = examples("classes", outputs)
    rows = rows._replace(x=rows.x.round(decimals=1))
    learner = Boosting(trees=20 * outputs, rate=0.3, input_share=1.0)
    fitted = learner.fit(rows, rows._replace(x=rows.x[:0], y=rows.y[:0], weight=rows.weight[:0]))
    peer = HistGradientBoostingClassifier(
        max_iter=20, learning_rate=0.3, max_leaf_nodes=15, l2_regularization=1, early_stopping=False
    )
    expected = peer.fit(rows.x, rows.y, rows.weight).decision_function(rows.x)
    np.testing.assert_allclose(learner.scores(fitted, rows.x).squeeze(1), expected, atol=1e-4)


def test_of_very_many_inputs_boosting_finds_the_telling_ones():
    rows = examples("classes", 3, rows=1000, inputs=400)
    flipped = rows._replace(x=rows.x.flip(1))
    assert {397, 398, 399} <= set(Boosting(trees=15).fit(flipped, flipped)["used"].tolist())


@pytest.mark.parametrize(("kind", "outputs"), [("classes", 1), ("classes", 3), ("number", 1), ("size", 1)])
def test_with_many_rows_the_linear_model_is_the_unpenalized_one(kind, outputs):
    rows = examples(kind, outputs)
    found = Linear().scores(Linear().fit(rows, rows), rows.x)
    peer = {"classes": LogisticRegression(C=1e9), "number": LinearRegression(), "size": GammaRegressor(alpha=0)}[kind]
    peer.fit(rows.x.double(), rows.y, sample_weight=rows.weight)
    if kind == "classes":
        found = found.softmax(1) if outputs > 1 else found.sigmoid()
        assert np.abs(found[:, -1].numpy() - peer.predict_proba(rows.x)[:, -1]).mean() < 0.004
    else:
        expected = np.log(peer.predict(rows.x)) if kind == "size" else peer.predict(rows.x)
        assert np.abs(found[:, 0].numpy() - expected).mean() < 0.02


def test_useless_inputs_a_wild_cell_and_a_skewed_scale_cost_the_linear_model_little():
    rows, new = (examples("classes", rows=count, inputs=100, seed=seed) for seed, count in enumerate((400, 5000)))
    x = rows.x.clone()
    x[0, 1] = 9999

    def skewed(x):
        return torch.cat([(2 * x[:, :1]).exp(), x[:, 1:]], 1)

    scores = Linear().scores(Linear().fit(rows._replace(x=skewed(x)), rows), skewed(new.x))
    truth = new.x[:, :3] @ torch.tensor([1.0, -0.7, 0.5]) - 1
    assert new.losses(scores).mean() < 1.08 * new.losses(truth[:, None]).mean()


def test_shares_are_the_true_mix_and_a_useless_learner_gets_none():
    parts = torch.randn(3, 20_000).double() * 2
    y = torch.bernoulli((0.7 * parts[0] + 0.3 * parts[1] - 2).sigmoid()).long()
    scores = torch.stack([torch.zeros_like(parts), parts], 2)
    shares = fitted_shares(
        scores,
        y,
        torch.ones(len(y)).double(),
        lambda s, y: cross_entropy(s, y, reduction="none"),
        numeric=False,
        selections=[0] * 3,
    )
    assert shares[:, 1].tolist() == pytest.approx([0.7, 0.3, 0], abs=0.03) and not shares[2].any()


def test_where_there_is_little_noise_the_right_learner_gets_all():
    y = torch.randn(1000, 1).double()
    scores = y + torch.tensor([0.01, 0.1, 0.2])[:, None, None] * torch.randn(3, 1000, 1)
    shares = fitted_shares(
        scores, y, torch.ones(1000).double(), lambda s, y: (s - y).square().mean(1), numeric=True, selections=[0] * 3
    )
    assert shares[:, 0].tolist() == [1, 0, 0]


def test_in_a_large_table_boosting_numbers_a_column_s_levels_and_learns_their_effects():
    rows = examples("number", rows=30_000)
    level = torch.randint(50, (30_000,))
    effects = torch.randn(50)
    x = torch.cat([rows.x, torch.eye(50)[level]], 1)
    rows = rows._replace(x=x, y=effects[level] + rows.y / 10, directions=torch.zeros(53), categories=[slice(3, 53)])
    learner = Boosting(trees=50, rate=0.3, input_share=1.0)
    fitted = learner.fit(rows, rows)
    found = learner.scores(fitted, torch.cat([torch.zeros(50, 3), torch.eye(50)], 1))[:, 0]
    assert fitted["codes"].shape == (50, 1) and (found - effects).abs().mean() < 0.05


def two_folds(x, y):
    rows = Examples(x, y.long(), torch.ones(len(y)).double(), "classes", 1, torch.zeros(x.shape[1]))
    first, second = (rows._replace(x=x[half::2], y=rows.y[half::2], weight=rows.weight[half::2]) for half in (0, 1))
    return [(first, second), (second, first)]


@pytest.mark.parametrize(
    ("rows", "has_pockets", "gets_large_trees"), [(8000, True, True), (8000, False, False), (900, True, False)]
)
def test_trees_grow_large_only_where_the_held_out_rows_clearly_want_that(rows, has_pockets, gets_large_trees):
    x = torch.rand(rows, 3)
    pockets = torch.rand(12, 12) < 0.15
    chance = 0.01 + 0.9 * pockets[(12 * x[:, 0]).long(), (12 * x[:, 1]).long()] if has_pockets else 0.3 * x[:, 0]
    folds = two_folds(x, torch.rand(rows) < chance)
    learner = Boosting(trees=20, rate=0.2)
    small = [learner.fit(*fold) for fold in folds]
    refined = learner.refined(small, folds)
    assert (refined[0]["values"].shape[2] > 15) == gets_large_trees
    assert Boosting(trees=20, rate=0.2, leaves=15).refined(small, folds) is small
    if gets_large_trees:
        held_out = folds[0][1]
        before, after = (held_out.losses(learner.scores(one[0], held_out.x)).mean() for one in (small, refined))
        assert after < 0.8 * before


def labels_with_gaps():
    """Three labels follow an input each, and are unknown in a third of the rows. A fourth never occurs."""
    x = torch.randn(3000, 4)
    y = (torch.rand(3000, 4) < (2 * x - torch.tensor([0, 2, 3, 99])).sigmoid()).float()
    y[torch.rand(3000, 4) < 1 / 3] = torch.nan
    return Examples(x, y, torch.ones(3000).double(), "labels", 4, torch.zeros(4))


@pytest.mark.parametrize("learner", [Linear(), Boosting(trees=80, rate=0.3)], ids=lambda learner: learner.name)
def test_each_label_is_learned_from_its_known_cells(learner):
    rows = labels_with_gaps()
    found = learner.scores(learner.fit(rows, labels_with_gaps()), rows.x).sigmoid()
    for label in range(3):
        known = rows.of_label(label)
        expected = LogisticRegression().fit(known.x, known.y).predict_proba(rows.x)[:, 1]
        assert abs(found[:, label].numpy() - expected).mean() < (0.02 if learner.name == "linear" else 0.06)
    assert found[:, 3].max() < 0.01


def test_the_linear_model_sees_both_kinds_of_a_long_file_s_alternating_rows():
    x = torch.rand(10_000, 1) + 5 * (torch.arange(10_000) % 2)[:, None]
    rows = Examples(x, x[:, 0] / 3 - 1, torch.ones(10_000).double(), "number", 1, torch.zeros(1))
    assert (Linear().scores(Linear().fit(rows, rows), x)[:, 0] - rows.y).abs().max() < 0.05


def test_trees_whose_steps_overshoot_are_still_read():
    y = torch.multinomial(1 / torch.arange(1.0, 31), 3000, replacement=True)
    x = torch.randn(3000, 8) + 2 * torch.randn(30, 8)[y]
    rows = Examples(x, y, torch.full((3000,), 1e4).double(), "classes", 30, torch.zeros(8))
    learner = Boosting(trees=150, rate=1.0)
    scores = learner.scores(learner.fit(rows, rows._replace(x=x[:0], y=y[:0], weight=rows.weight[:0])), x)
    assert 1e4 < scores.abs().max() < torch.inf
