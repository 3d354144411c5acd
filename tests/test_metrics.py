import numpy as np
import pytest
from scipy.special import log_softmax
from scipy.stats import binned_statistic, binomtest, gmean
from sklearn import metrics

from lit_cs.metrics.classification import confusion, decision_scores, ranking_scores, share_interval
from lit_cs.metrics.regression import common_ranges, error_scores
from lit_cs.tasks.threshold import Requirement


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("seed", range(4))
def test_class_scores_are_scikit_learn_s_whatever_the_weights_scale(classes, seed):
    rng = np.random.default_rng(seed)
    y, weight, costs = rng.integers(0, classes, 200), rng.random(200) ** 2, rng.random((classes, classes))
    log_p = log_softmax(rng.normal(size=(200, classes)) + np.eye(classes)[y], axis=1)
    predicted, scaled = log_p.argmax(1), weight * 10.0 ** rng.integers(-6, 6)
    scores = decision_scores(confusion(y, predicted, scaled, classes), costs, "abcd"[:classes])
    scores |= ranking_scores(y, log_p, scaled, rarest=1)

    precision, recall, f1, _ = metrics.precision_recall_fscore_support(y, predicted, sample_weight=weight)
    probability = np.exp(log_p[:, 1] if classes == 2 else log_p)
    assert scores == pytest.approx(
        {
            "error": metrics.zero_one_loss(y, predicted, sample_weight=weight),
            "balanced_accuracy": metrics.balanced_accuracy_score(y, predicted, sample_weight=weight),
            "g_mean": gmean(recall),
            "macro_f1": f1.mean(),
            "expected_cost": np.average(costs[y, predicted], weights=weight),
            "auroc": metrics.roc_auc_score(y, probability, sample_weight=weight, multi_class="ovr"),
            "average_precision": metrics.average_precision_score(y, probability, sample_weight=weight),
            **{f"recall/{name}": value for name, value in zip("abcd", recall, strict=False)},
            **{f"precision/{name}": value for name, value in zip("abcd", precision, strict=False)},
        }
    )


def test_an_absent_class_is_left_out_of_the_averages():
    matrix = confusion(np.array([0, 0, 2, 2]), np.array([0, 0, 2, 1]), np.ones(4), 3)
    scores = decision_scores(matrix, 1 - np.eye(3), "abc")
    assert scores["balanced_accuracy"] == 0.75 and "recall/b" not in scores


@pytest.mark.parametrize("hits", [0, 3, 5])
def test_intervals_are_scipy_s_exact_ones(hits):
    assert share_interval(np.arange(5) < hits, np.full(5, 7.0)) == pytest.approx(
        tuple(binomtest(hits, 5).proportion_ci())
    )


def test_regression_scores_are_scikit_learn_s_and_scipy_s():
    rng = np.random.default_rng(0)
    y, weight = np.append(rng.normal(size=299), 30), rng.random(300)
    predicted = y * 0.7 + rng.normal(size=300)
    scores, error = error_scores(y, predicted, weight, common_ranges(y)), np.abs(predicted - y)
    assert scores["mae"] == pytest.approx(metrics.mean_absolute_error(y, predicted, sample_weight=weight))
    assert scores["rmse"] == pytest.approx(metrics.root_mean_squared_error(y, predicted, sample_weight=weight))
    sums, totals = binned_statistic(y, [error * weight, weight], "sum", bins=10).statistic
    assert scores["balanced_mae"] == pytest.approx((sums[totals > 0] / totals[totals > 0]).mean())
    assert scores["mae_common"] < scores["mae"] < scores["mae_rare"]


@pytest.mark.parametrize("figure", ["recall", "precision"])
@pytest.mark.parametrize("seed", range(4))
def test_a_tuned_threshold_is_the_best_that_meets_the_requirement(figure, seed):
    rng = np.random.default_rng(seed)
    truth, weight = rng.random(80) < 0.3, rng.random(80)
    log_odds = (rng.normal(size=80) + 2 * truth).round(1)

    def required_and_other(threshold):
        both = metrics.precision_recall_fscore_support(
            truth, log_odds >= threshold, sample_weight=weight, average="binary"
        )
        return both[:2] if figure == "precision" else both[1::-1]

    threshold, reached = Requirement(figure, 1, 0.8).threshold(log_odds, truth, weight)
    best = max(other for required, other in map(required_and_other, np.unique(log_odds)) if required >= 0.8)
    assert reached >= 0.8 and required_and_other(threshold) == pytest.approx((reached, best))
