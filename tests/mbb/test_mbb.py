import math

import numpy as np
import pytest
import torch
from helpers import Given, trainer
from scipy.stats import entropy, norm
from sklearn.metrics import log_loss
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors
from torch.testing import assert_close

from lit_cs import DataWarning, UserError
from lit_cs.data import GaussianMixtureDataModule
from lit_cs.mbb import Oriented, Parzen
from lit_cs.mbb.estimator import uncertainty_gap
from lit_cs.mbb.neighbours import nearest_rows
from lit_cs.mbb.parzen import adaptive_bandwidths
from lit_cs.tasks import PrototypeClassifier
from lit_cs.weighting import ClassWeights, Uniform

STRAIGHT = Oriented(prototypes=1, max_anchors=64, steps=120)  # enough for one straight boundary
each_loss = pytest.mark.parametrize("loss", ["weighted", "simplified"])
each_estimator = pytest.mark.parametrize(
    "estimator", [Oriented(steps=20), Parzen(prototypes=5, steps=20, estimate_every=10)], ids=["oriented", "parzen"]
)


def two_gaussians(seed=0, **options):
    options = {"weighting": Uniform(), "weighted_standardization": False} | options
    return GaussianMixtureDataModule(
        means=[[[-1, 0]], [[1, 0]]], sigma=1, train_size=4000, test_size=40_000, seed=seed, **options
    )


def trained(data, start=None, **options):
    task = PrototypeClassifier(**options)
    if start is not None:
        task.build(data.description)
        task.prototypes.start_at(task.model.standardizer(torch.tensor(start))[:, None])
    trainer(max_epochs=-1).fit(task, data)
    return task.eval()


def error(task, data):
    return (task(data.splits.test.x).argmax(1) != data.splits.test.y).float().mean().item()


def threshold(task):
    line = torch.stack([torch.linspace(-4, 4, 1601), torch.zeros(1601)], 1)
    return 4 - 8 * task(line).argmax(1).float().mean().item()


@each_loss
@pytest.mark.parametrize("start", [[[0.5, 0.0], [2.5, 0.0]], [[-0.5, -0.866], [0.5, 0.866]]], ids=["shifted", "turned"])
def test_a_displaced_boundary_returns_to_the_bayes_boundary(loss, start):
    data = two_gaussians()
    assert error(trained(data, start, estimator=Oriented(prototypes=1, steps=0)), data) > 0.28
    assert error(trained(data, start, loss=loss, estimator=STRAIGHT), data) < norm.cdf(-1) + 0.01


@each_loss
@pytest.mark.parametrize(
    ("options", "exact"),
    [({"weighting": ClassWeights(weights={0: 4})}, math.log(4) / 2), ({"priors": [9, 1]}, math.log(9) / 2)],
    ids=["weights", "priors"],
)
def test_weights_and_priors_move_the_threshold_to_the_bayes_rule(loss, options, exact):
    tasks = [trained(two_gaussians(seed, **options), loss=loss, estimator=STRAIGHT) for seed in range(3)]
    assert np.mean([threshold(task) for task in tasks]) == pytest.approx(exact, abs=0.17)


def test_three_classes_come_close_to_their_bayes_rule():
    data = GaussianMixtureDataModule(
        means=[[[0, 0]], [[2, 0]], [[0, 2]]], priors=[8, 1, 1], sigma=1, train_size=3000, weighting=Uniform()
    )
    bayes = (data.bayes_rule(data.splits.test.x) != data.splits.test.y).float().mean()
    start, end = (error(trained(data, estimator=Oriented(prototypes=2, steps=steps)), data) for steps in (0, 200))
    assert end < bayes + 0.01 < start


def test_the_classifier_answers_the_nearest_prototype():
    data = GaussianMixtureDataModule(test_size=500)
    task, x = trained(data, estimator=Oriented(steps=5)), data.splits.test.x
    peer = KNeighborsClassifier(1).fit(task.prototypes.centres.detach().flatten(0, 1), np.repeat([0, 1], 8))
    assert task(x).argmax(1).tolist() == peer.predict(task.model.standardizer(x)).tolist()


def test_the_loss_is_one_minus_the_entropy_in_bits():
    log_odds = torch.linspace(-8, 8, 17, dtype=torch.float64)
    np.testing.assert_allclose(
        uncertainty_gap(log_odds), 1 - entropy([log_odds.sigmoid(), (-log_odds).sigmoid()], base=2), atol=1e-12
    )


def test_one_oriented_segment_by_hand():
    z, y, weight = np.array([0.1, -0.4, 0.9, -1.3]), np.array([0, 1, 0, 0]), np.array([1.0, 2.0, 0.5, 0.5])
    centres = torch.tensor([[[1.0]], [[-1.0]]], dtype=torch.float64)
    rows = (torch.from_numpy(values) for values in (z[:, None], y, weight))
    objective = Oriented().estimate(centres, *rows, torch.Generator())
    h = min(np.sqrt(np.mean(z**2)), 1.5 * z.std()) * 4**-0.2
    kernel = weight * np.exp(-(z**2) / (2 * h**2))
    # Moving both prototypes by 0.2 lowers every z by 0.2.
    odds = (kernel[y == 0].sum() + 0.5) / (kernel[y == 1].sum() + 0.5) * np.exp(0.2 / h)
    assert objective.loss(centres + 0.2, weighted=False)[0].item() == pytest.approx(1 - entropy([odds, 1], base=2))


def test_parzen_bandwidths_by_hand():
    d, factor = np.array([-1.0, -0.2, 0.1, 0.15, 2.5]), np.ones(5)
    for _ in range(20):
        pilot = (factor.sum() ** 2 / (factor**2).sum()) ** -0.2 * np.sqrt(np.cov(d, aweights=factor))
        density = norm.pdf(d[:, None], d, pilot) @ factor
        factor = (density / np.exp(np.log(density).mean())) ** -0.5
    padded, member = torch.tensor([[*d, 99.0]]), torch.arange(6)[None] < 5
    np.testing.assert_allclose(
        adaptive_bandwidths(padded, member)[0, :5], factor * (factor.sum() ** 2 / (factor**2).sum()) ** -0.2
    )


@pytest.mark.parametrize("estimator", [Oriented(), Parzen()], ids=["oriented", "parzen"])
def test_the_two_losses_have_different_gradients(estimator):
    rows, centres = GaussianMixtureDataModule().splits.train, torch.randn(2, 4, 2, requires_grad=True)
    objective = estimator.estimate(centres.detach(), rows.x, rows.y, torch.ones(300), torch.Generator())
    weighted, simplified = (
        torch.autograd.grad(objective.loss(centres, weighted=on)[0], centres)[0].flatten() for on in (True, False)
    )
    assert weighted.any() and simplified.any() and torch.cosine_similarity(weighted, simplified, 0) < 0.999


def test_neighbours_are_scikit_learn_s_across_chunks():
    x, anchors = torch.randn(40_000, 3, dtype=torch.float64), torch.randint(0, 40_000, (70,))
    assert nearest_rows(x, anchors, 40).tolist() == NearestNeighbors().fit(x).kneighbors(x[anchors], 40)[1].tolist()


def test_probabilities_are_calibrated_and_test_loss_is_their_log_loss():
    data = two_gaussians()
    task, rows = trained(data, estimator=Oriented(prototypes=1)), data.splits.test
    probabilities = task.model.predictions(task(rows.x).detach().double())["probabilities"]
    assert (probabilities - data.bayes_log_posterior(rows.x).exp()).abs().mean() < 0.04
    (scores,) = trainer().test(task, data, verbose=False)
    assert scores["test/loss"] == pytest.approx(log_loss(rows.y, probabilities), rel=1e-5)


def awkward(case):
    x, y = torch.randn(120, 3), torch.arange(120) % 2
    return {
        "separable": (x + 50 * y[:, None], y),
        "duplicates": (x[:6].repeat(20, 1), y),
        "identical": (torch.ones_like(x), y),
        "constant feature": (torch.cat([x + y[:, None], torch.ones(120, 1)], 1), y),
        "few rows": (x[:9] + y[:9, None], y[:9]),
        "two rows": (x[:2], y[:2]),
        "class of one": (x, (torch.arange(120) == 0).long()),
    }[case]


@each_loss
@each_estimator
@pytest.mark.filterwarnings("ignore::lit_cs.DataWarning")
@pytest.mark.parametrize(
    "case", ["separable", "duplicates", "identical", "constant feature", "few rows", "two rows", "class of one"]
)
def test_awkward_data_gives_a_finite_model(case, estimator, loss):
    x, y = awkward(case)
    outputs = trained(Given(x, y), loss=loss, estimator=estimator)(x)
    assert outputs.isfinite().all()
    if case in ("separable", "duplicates"):
        assert_close(outputs.argmax(1), y)


def test_a_collapsed_model_says_so():
    with pytest.warns(DataWarning, match="collapsed"):
        trained(Given(*awkward("identical")), estimator=Oriented(steps=5))


def test_with_no_valid_segment_the_prototypes_are_kept_and_that_is_said():
    with pytest.warns(DataWarning, match="kept as they are"):
        task = trained(Given(*awkward("separable")), estimator=Parzen(prototypes=2, steps=5))
    assert_close(task.prototypes.centres, task.prototypes.start, rtol=0, atol=0)


def test_parzen_refuses_more_rows_than_its_limit():
    with pytest.raises(UserError, match="at most 10,000"):
        trained(GaussianMixtureDataModule(train_size=10_001), estimator=Parzen(prototypes=1))
