import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.stats import gaussian_kde
from sklearn.utils.class_weight import compute_sample_weight
from torch.testing import assert_close

from lit_cs import DataWarning, UserError
from lit_cs.weighting import ClassWeights, DensityRatio, EffectiveNumber, InverseClassFrequency, InverseKDE, Uniform

LABELS = torch.tensor([0] * 90 + [1] * 9 + [2])
STRATEGIES = {
    "uniform": Uniform,
    "frequency": InverseClassFrequency,
    "effective": EffectiveNumber,
    "explicit": lambda **options: ClassWeights(weights={1: 5, "2": 50}, **options),
    "kde": InverseKDE,
    "ratio": lambda **options: DensityRatio(alpha=0, **options),
}


def fitted(name, **options):
    generator = torch.Generator().manual_seed(0)
    x, weighting = torch.randn(100, 2, generator=generator), STRATEGIES[name](**options)
    y = x[:, 0].exp() if name == "kde" else LABELS
    extra = {"unlabeled": torch.randn(100, 2, generator=generator) + 0.7} if name == "ratio" else {}
    return weighting, x, y, weighting.fit_weights(x, y, **extra)


@pytest.mark.parametrize("name", STRATEGIES)
class TestEveryStrategy:
    def test_training_weights_have_mean_1(self, name):
        *_, weight = fitted(name)
        assert weight.shape == (100,) and weight.min() > 0
        assert weight.mean().item() == pytest.approx(1)

    def test_other_rows_are_weighed_one_by_one_without_refitting(self, name):
        weighting, x, y, weight = fitted(name)
        assert_close(weighting(x[-3:], y[-3:]), weighting(x, y)[-3:])
        assert_close(weighting(x, y), weight, rtol=0.5 if name == "ratio" else 1e-6, atol=0)

    def test_power_tempers(self, name):
        root = fitted(name, power=1.0)[-1].sqrt()
        assert_close(fitted(name, power=0.5)[-1], root / root.mean())

    def test_cap_holds_at_mean_1(self, name):
        *_, weight = fitted(name, cap=1.5)
        assert weight.max() <= 1.5 and weight.mean().item() == pytest.approx(1)

    def test_it_must_be_fitted_first(self, name):
        with pytest.raises(UserError, match="not fitted"):
            STRATEGIES[name]()(torch.zeros(100, 2), LABELS)


def test_inverse_class_frequency_is_scikit_learn_s_balanced():
    np.testing.assert_allclose(fitted("frequency")[-1], compute_sample_weight("balanced", LABELS), rtol=1e-6)


def test_effective_number_has_its_closed_form():
    weight = fitted("effective", beta=0.9)[-1]
    assert (weight[-1] / weight[0]).item() == pytest.approx((1 - 0.9**90) / (1 - 0.9))


@pytest.mark.parametrize(("key", "name"), [(2, "2"), (True, "yes"), (8, "010"), (1.5, "1.50"), (None, "null")])
def test_a_key_that_yaml_retyped_finds_its_class(key, name):
    weighting = ClassWeights(weights={key: 3})
    weighting.class_names = ["other", name]
    assert weighting.fit_weights(None, torch.tensor([0, 1])).tolist() == [0.5, 1.5]


@pytest.mark.parametrize(("key", "message"), [("fruad", "'fruad' is not a class.*'fraud'"), (1, "several classes")])
def test_an_unknown_or_ambiguous_class_is_refused(key, message):
    weighting = ClassWeights(weights={key: 3})
    weighting.class_names = ["fraud", "1", "1.0"]
    with pytest.raises(UserError, match=message):
        weighting.fit_weights(None, torch.tensor([0, 1, 2]))


def exact_inverse_density(targets, queries, bandwidth):
    return 1 / np.exp(-cdist(queries, targets, "sqeuclidean") / (2 * bandwidth**2)).sum(1)


@pytest.mark.parametrize("dimensions", [1, 2, 3])
@pytest.mark.parametrize("shape", ["lognormal", "cauchy", "integer", "outlier"])
def test_kde_weights_are_within_1_percent_of_exact_in_the_tails_too(dimensions, shape):
    rng, size = np.random.default_rng(0), (4000, dimensions)
    y = rng.standard_cauchy(size) if shape == "cauchy" else rng.lognormal(size=size)
    y = y.round() if shape == "integer" else y
    y[0] += 1e9 * (shape == "outlier")
    checked = np.concatenate([np.argsort(y[:, 0])[-200:], np.argsort(y[:, -1])[:100], np.arange(200)])
    weighting = InverseKDE(bandwidth=0.2, power=1.0)
    weight = weighting.fit_weights(None, torch.from_numpy(y)).numpy()
    ratio = weight[checked] / exact_inverse_density(y, y[checked], 0.2)
    new = y[checked] + rng.uniform(-0.5, 0.5, (len(checked), dimensions))
    new_ratio = weighting(None, torch.from_numpy(new)).numpy() / exact_inverse_density(y, new, 0.2)
    np.testing.assert_allclose(np.concatenate([ratio, new_ratio]), np.median(ratio), rtol=0.002)


@pytest.mark.parametrize("rule", ["scott", "silverman"])
def test_bandwidth_rules_are_scipy_s_where_the_tails_are_light(rule):
    y = np.random.default_rng(0).beta(2, 3, 500)
    expected = 1 / gaussian_kde(y, rule)(y)
    weight = InverseKDE(bandwidth=rule, power=1.0).fit_weights(None, torch.from_numpy(y))
    np.testing.assert_allclose(weight, expected / expected.mean(), rtol=1e-4)


def test_one_wild_outlier_leaves_the_other_weights_as_they_were():
    y = torch.randn(1000, dtype=torch.float64)
    clean, wild = (InverseKDE().fit_weights(None, targets) for targets in (y, torch.cat([y, torch.tensor([1e12])])))
    assert_close(wild[:-1] / wild[:-1].mean(), clean, rtol=0.02, atol=0)
    assert wild[-1] < 0.05 * wild.sum()


def test_constant_and_mostly_tied_targets():
    assert InverseKDE().fit_weights(None, torch.full((20,), 3.0)).tolist() == [1.0] * 20
    weight = InverseKDE().fit_weights(None, torch.cat([torch.zeros(950), torch.rand(50) * 100 + 50]))
    assert weight[950:].min() > 5 * weight[0]


def test_log_ratio_follows_the_known_ratio_of_two_gaussians():
    shift, scale = torch.tensor([0.8, -0.4, 0.0]), torch.tensor([0.7, 1.0, 1.0])
    x, unlabeled, new = torch.randn(2000, 3), torch.randn(1500, 3) * scale + shift, torch.randn(500, 3)
    weighting = DensityRatio(alpha=0)
    weight = weighting.fit_weights(x, x[:, 0], unlabeled=unlabeled)
    for rows, estimate in ((x, weight), (new, weighting(new, new[:, 0]))):
        truth = (rows.square() - ((rows - shift) / scale).square()).sum(1) / 2
        assert np.corrcoef(truth, estimate.log())[0, 1] >= 0.95


@pytest.mark.parametrize("features", [2, 30])
def test_with_no_shift_weights_stay_near_1(features):
    weighting, x = DensityRatio(), torch.randn(500, features)
    assert (weighting.fit_weights(x, x[:, 0], unlabeled=torch.randn(800, features)) - 1).abs().max() < 0.2
    assert weighting.figures()["shift_auroc"] == pytest.approx(0.5, abs=0.05)


def test_rows_that_barely_overlap_get_a_warning():
    with pytest.warns(DataWarning, match="barely overlap"):
        DensityRatio().fit_weights(torch.randn(100, 2), LABELS, unlabeled=torch.randn(100, 2) + 5)


def test_the_ratio_multiplies_with_class_weights():
    product = fitted("ratio")[-1] * fitted("frequency")[-1]
    assert_close(fitted("ratio", times=InverseClassFrequency())[-1], product / product.mean())
