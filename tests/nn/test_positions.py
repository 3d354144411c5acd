import copy

import pytest
import torch
from torch import nn
from torch.nn.functional import avg_pool2d
from torch.testing import assert_close

from lit_cs import UserError
from lit_cs.nn import convert_batchnorm, sample_weights
from lit_cs.nn.positions import PositionWeights


@pytest.mark.parametrize(
    ("kind", "positions"), [(nn.BatchNorm1d, [9]), (nn.BatchNorm2d, [4, 5]), (nn.BatchNorm3d, [2, 3, 4])]
)
def test_a_mask_gives_batch_norm_of_the_unmasked_positions(kind, positions):
    x, upstream = torch.randn(2, 6, 3, *positions, dtype=torch.float64)
    mask = torch.rand(6, *positions) < 0.6
    plain = nn.BatchNorm1d(3).double()
    nn.init.normal_(plain.weight), nn.init.normal_(plain.bias)
    layer = convert_batchnorm(kind(3).double(), unbiased=False)
    layer.load_state_dict(plain.state_dict())

    def unmasked(values):
        return values.movedim(1, -1)[mask]

    kept = unmasked(x).requires_grad_()
    expected = plain(kept)
    expected.backward(unmasked(upstream))
    x = x.masked_fill(~mask[:, None], 1e3).requires_grad_()
    with sample_weights(layer, torch.ones(6), positions=mask):
        output = layer(x)
    output.backward(upstream * mask[:, None])
    assert_close([unmasked(output), unmasked(x.grad)], [expected, kept.grad])
    assert_close([layer.weight.grad, layer.bias.grad], [plain.weight.grad, plain.bias.grad])
    assert_close(layer.state_dict(), plain.state_dict())
    assert not x.grad.masked_select(~mask[:, None]).any()


@pytest.mark.parametrize("unbiased", [False, True])
def test_a_coarser_layer_takes_each_cell_s_mean_times_its_row_s_weight(unbiased):
    x, upstream = torch.randn(2, 4, 3, 2, 3, dtype=torch.float64)
    x.requires_grad_()
    weight, positions = torch.rand(4, dtype=torch.float64), torch.rand(4, 4, 6, dtype=torch.float64)
    layer = convert_batchnorm(nn.BatchNorm2d(3).double(), unbiased=unbiased)
    with sample_weights(layer, weight, positions=positions):
        output = layer(x)
    share = avg_pool2d(positions[:, None], 2) * weight.view(-1, 1, 1, 1)
    share = share / share.sum()
    centred = x - (share * x).sum((0, 2, 3), keepdim=True)
    variance = (share * centred**2).sum((0, 2, 3), keepdim=True) / (1 - unbiased * share.square().sum())
    expected = centred / (variance + layer.eps).sqrt()
    assert_close(output, expected)
    assert_close(torch.autograd.grad(output, x, upstream), torch.autograd.grad(expected, x, upstream))


def test_a_layer_after_pooling_leaves_out_the_rows_that_are_all_padding():
    x, mask = torch.randn(5, 3), torch.arange(4) < torch.tensor([4, 1, 0, 2, 3])[:, None]
    layer = convert_batchnorm(nn.BatchNorm1d(3), unbiased=False)
    with sample_weights(layer, torch.ones(5), positions=mask):
        assert_close(layer(x)[mask.any(1)], nn.BatchNorm1d(3)(x[mask.any(1)]))


def test_a_batch_that_is_all_masked_leaves_the_statistics_alone():
    layer = convert_batchnorm(nn.BatchNorm2d(3))
    before = copy.deepcopy(layer)
    with sample_weights(layer, torch.ones(2), positions=torch.zeros(2, 4, 4)):
        assert layer(torch.randn(2, 3, 4, 4)).isfinite().all()
    assert_close([layer.running_mean, layer.running_var], [before.running_mean, before.running_var])


@pytest.mark.parametrize(
    ("positions", "message"),
    [(torch.ones(3, 4, 4), "3 rows"), (torch.ones(2, 4), "do not fit"), (-torch.ones(2, 4, 4), "not negative")],
)
def test_positions_that_do_not_fit_are_refused(positions, message):
    layer = convert_batchnorm(nn.BatchNorm2d(3))
    with pytest.raises(UserError, match=message), sample_weights(layer, torch.ones(2), positions=positions):
        layer(torch.randn(2, 3, 4, 4))


@pytest.mark.parametrize("shape", [(13, 13), (7, 25), (100, 50)])
def test_weights_are_pooled_as_torch_pools_them(shape):
    weights = torch.rand(2, 100, 50)
    found = PositionWeights(weights).of_positions(torch.zeros(2, 1, *shape), torch.ones(2))
    assert_close(found, nn.functional.adaptive_avg_pool2d(weights, shape).flatten(1))
