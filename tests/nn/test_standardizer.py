import numpy as np
import pytest
import torch
from torch.testing import assert_close

from lit_cs import UserError
from lit_cs._util.stats import heavy_row_sample
from lit_cs.nn import Standardizer


@pytest.mark.parametrize("seed", range(5))
def test_statistics_are_numpy_s_whatever_the_weights_scale(seed):
    rng = np.random.default_rng(seed)
    x, weight = rng.normal(1e4, 3, (50, 4)), rng.random(50) ** 5
    fitted = Standardizer().fit(torch.from_numpy(x), torch.from_numpy(weight) * 10.0 ** rng.integers(-9, 9))
    np.testing.assert_allclose(fitted.mean, np.average(x, 0, weight))
    np.testing.assert_allclose(fitted.scale**2, np.cov(x.T, aweights=weight).diagonal())


def test_per_channel_statistics_share_a_row_s_weight_among_its_pixels():
    x, weight = torch.randn(300, 3, 4, 5, dtype=torch.float64), torch.rand(300, dtype=torch.float64)
    fitted = Standardizer(per_channel=True).fit(x, weight)
    values, each = x.transpose(0, 1).flatten(1).numpy(), weight.repeat_interleave(20).numpy()
    np.testing.assert_allclose(fitted.mean.flatten(), np.average(values, 1, each))
    np.testing.assert_allclose(fitted.scale.flatten() ** 2, np.cov(values, aweights=each).diagonal())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_weighted_column_that_is_14_62_throughout_gets_scale_1(dtype):
    x = torch.full((1000, 1), 14.62, dtype=dtype)
    fitted = Standardizer().fit(x, torch.rand(1000))
    assert fitted.scale.item() == 1 and not fitted(x).any()


def test_min_std_floors_the_scale():
    x = torch.tensor([[0.0, 0.0], [0.01, 4.0], [0.0, 8.0]])
    assert_close(Standardizer(min_std=0.25).fit(x, torch.ones(3)).scale, torch.tensor([0.25, 4.0]))


def test_an_unfitted_standardizer_refuses_to_run_but_takes_a_saved_state():
    x, fresh = torch.randn(9, 2), Standardizer()
    with pytest.raises(UserError, match="not fitted"):
        fresh(x)
    fresh.load_state_dict(Standardizer().fit(x).state_dict())
    assert_close(fresh(x), (x - x.mean(0)) / x.std(0))


def test_a_sample_s_corrected_weights_are_unbiased():
    weight, totals = torch.rand(60, dtype=torch.float64) ** 2 + 0.1, torch.zeros(60, dtype=torch.float64)
    for seed in range(2000):
        rows, corrected = heavy_row_sample(weight, 30, seed)
        assert len(rows) <= 30
        totals[rows] += corrected / 2000
    assert_close(totals, weight, rtol=0.2, atol=0)
