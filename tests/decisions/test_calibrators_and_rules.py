"""Calibrators and decision rules, without a network."""

import numpy as np
import pytest
import torch
from helpers import Given
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_recall_fscore_support

from lit_cs.decisions.threshold import Threshold
from lit_cs.model import Scored, TemperatureAndBias


def calibrated(scores, y, trained_on=None):
    labels = y if trained_on is None else trained_on
    calibrator = TemperatureAndBias()
    calibrator.setup(Given(torch.zeros(len(labels), 1), labels).description)
    calibrator.fit(Scored(scores.double(), y, torch.ones(len(y)).double(), torch.arange(len(y))))
    return calibrator(scores.double()).exp()


def test_with_many_rows_the_calibrator_is_a_tempered_logistic_regression():
    z = torch.randn(40_000)
    y = torch.bernoulli((2 * z - 4).sigmoid()).long()
    factor = np.bincount(y) ** -0.5
    peer = LogisticRegression(C=1e9, tol=1e-9).fit(z[:, None], y, sample_weight=factor[y] / factor[y].mean())
    found = calibrated(torch.stack([-3 * z, 4 * z - 9], 1), y)[:, 1].logit()
    np.testing.assert_allclose(found, peer.decision_function(z[:, None]) - np.log(factor[1] / factor[0]), atol=0.02)


def test_the_calibrator_recovers_many_classes_true_probabilities():
    true = (2 * torch.randn(6000, 12) - 0.4 * torch.arange(12)).log_softmax(1)
    found = calibrated(3 * true - 0.5 * torch.arange(12), torch.multinomial(true.exp(), 1)[:, 0])
    assert (found - true.exp()).abs().sum(1).mean() < 0.08


def test_scores_that_tell_nothing_give_the_prior_and_separated_ones_stay_finite():
    y = (torch.arange(2000) < 100).long()
    assert calibrated(5 * torch.randn(2000, 2), y)[:, 1].median() == pytest.approx(0.05, abs=0.01)
    separated = calibrated(torch.eye(2)[y], y)
    assert separated.argmax(1).equal(y) and separated.min() > 1e-9


def test_balanced_validation_rows_calibrate_for_the_training_frequencies():
    y = torch.arange(4000) % 2
    assert calibrated(torch.randn(4000, 2), y, (torch.arange(100) < 10).long())[:, 1].mean() == pytest.approx(0.1, 0.1)


@pytest.mark.parametrize("figure", ["recall", "precision"])
@pytest.mark.parametrize("seed", range(4))
def test_a_tuned_threshold_is_the_best_that_meets_the_requirement(figure, seed):
    rng = np.random.default_rng(seed)
    truth, weight = rng.random(80) < 0.3, rng.random(80)
    log_odds = (rng.normal(size=80) + 2 * truth).round(1)

    def required_and_other(threshold):
        both = precision_recall_fscore_support(truth, log_odds >= threshold, sample_weight=weight, average="binary")
        return both[:2] if figure == "precision" else both[1::-1]

    threshold, reached = Threshold(figure, 1, 0.8).best_threshold(log_odds, truth, weight, 0.8)
    best = max(other for required, other in map(required_and_other, np.unique(log_odds)) if required >= 0.8)
    assert reached >= 0.8 and required_and_other(threshold) == pytest.approx((reached, best))
