import numpy as np
import pytest
import torch
import torchmetrics
from scipy.special import softmax
from scipy.stats import binned_statistic, gmean
from sklearn import metrics as peer

from lit_cs import UserError, metrics


def in_two_batches(metric, *arrays):
    for part in (slice(70), slice(70, None)):
        metric.update(*(torch.as_tensor(array)[part] for array in arrays))
    return metric.compute().tolist()


def test_every_public_name_is_a_torchmetrics_metric():
    assert all(issubclass(getattr(metrics, name), torchmetrics.Metric) for name in metrics.__all__)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("seed", range(4))
def test_class_metrics_are_scikit_learn_s_whatever_the_weights_scale(classes, seed):
    rng = np.random.default_rng(seed)
    y, weight, costs = rng.integers(0, classes, 200), rng.random(200) ** 2, rng.random((classes, classes))
    p = softmax(rng.normal(size=(200, classes)) + np.eye(classes)[y], axis=1)
    predicted, scaled, size = p.argmax(1), weight * 10.0 ** rng.integers(-6, 6), {"num_classes": classes}
    precision, recall, f1, _ = peer.precision_recall_fscore_support(y, predicted, sample_weight=weight)
    for metric, expected in (
        (metrics.ErrorRate(**size), peer.zero_one_loss(y, predicted, sample_weight=weight)),
        (metrics.BalancedAccuracy(**size), peer.balanced_accuracy_score(y, predicted, sample_weight=weight)),
        (metrics.GeometricMean(**size), gmean(recall)),
        (metrics.MacroF1(**size), f1.mean()),
        (metrics.ExpectedCost(costs=costs), np.average(costs[y, predicted], weights=weight)),
        (metrics.Recall(**size), recall),
        (metrics.Precision(**size), precision),
    ):
        assert in_two_batches(metric, predicted, y, scaled) == pytest.approx(expected)
    usual = p[:, 1] if classes == 2 else p
    for kind, expected in (
        (metrics.AUROC, peer.roc_auc_score(y, usual, sample_weight=weight, multi_class="ovr")),
        (metrics.AveragePrecision, peer.average_precision_score(y, usual, sample_weight=weight)),
        (metrics.LogLoss, peer.log_loss(y, usual, sample_weight=weight)),
        (metrics.Brier, np.average(((p - np.eye(classes)[y]) ** 2).sum(1), weights=weight) / (1 + (classes == 2))),
    ):
        assert [in_two_batches(kind(), form, y, scaled) for form in (p, usual)] == pytest.approx([expected] * 2)


def test_an_absent_class_is_left_out_of_the_averages():
    rows = torch.tensor([0, 0, 2, 1]), torch.tensor([0, 0, 2, 2])
    assert metrics.BalancedAccuracy(num_classes=3)(*rows) == 0.75
    assert metrics.Recall(num_classes=3)(*rows).isnan().tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("preds", "weight", "message"),
    [([0, 2], [1, 1], "class numbers"), ([0.2, 0.9], [1, 1], "class numbers"), ([0, 1], [1, -1], "not negative")],
)
def test_what_a_metric_would_misread_is_refused(preds, weight, message):
    with pytest.raises(UserError, match=message):
        metrics.BalancedAccuracy(num_classes=2)(torch.tensor(preds), torch.tensor([0, 1]), torch.tensor(weight))


def test_regression_metrics_are_scikit_learn_s_and_scipy_s():
    rng = np.random.default_rng(0)
    y, weight = np.append(rng.normal(size=299), 30), rng.random(300)
    predicted = y * 0.7 + rng.normal(size=300)
    error = np.abs(predicted - y)
    sums, totals = binned_statistic(y, [error * weight, weight], "sum", bins=10).statistic
    for metric, expected in (
        (metrics.MAE(), peer.mean_absolute_error(y, predicted, sample_weight=weight)),
        (metrics.RMSE(), peer.root_mean_squared_error(y, predicted, sample_weight=weight)),
        (metrics.BalancedMAE(), (sums[totals > 0] / totals[totals > 0]).mean()),
        (metrics.RangeMAE(ranges=[[-1, 0], [0, 1]]), np.average(error, weights=weight * (abs(y) <= 1))),
        (metrics.RangeMAE(ranges=[[-1, 1]], outside=True), np.average(error, weights=weight * (abs(y) > 1))),
    ):
        assert in_two_batches(metric, predicted, y, weight) == pytest.approx(expected)
