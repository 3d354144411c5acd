import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torchvision.models import resnet18

from lit_cs import UserError
from lit_cs.nn import (
    MLP,
    WeightedBatchNorm1d,
    WeightedBatchNorm2d,
    WeightedBatchNorm3d,
    convert_batchnorm,
    recalibrate,
    sample_weights,
)

LAYERS = {2: WeightedBatchNorm1d, 3: WeightedBatchNorm1d, 4: WeightedBatchNorm2d, 5: WeightedBatchNorm3d}
PLAIN = {2: nn.BatchNorm1d, 3: nn.BatchNorm1d, 4: nn.BatchNorm2d, 5: nn.BatchNorm3d}
each_shape = pytest.mark.parametrize("shape", [(7, 3), (6, 3, 4), (5, 3, 4, 2), (4, 3, 2, 3, 2)], ids=str)


def random_layer(shape, **options):
    layer = LAYERS[len(shape)](shape[1], dtype=torch.float64, **options)
    for parameter in layer.parameters():
        nn.init.normal_(parameter)
    return layer


@each_shape
@pytest.mark.parametrize("seed", range(3))
def test_integer_weights_equal_repeated_rows(shape, seed):
    torch.manual_seed(seed)
    layer, plain = random_layer(shape, unbiased=False), PLAIN[len(shape)](shape[1], dtype=torch.float64)
    plain.load_state_dict(layer.state_dict())
    x, counts = torch.randn(shape, dtype=torch.float64, requires_grad=True), torch.randint(1, 5, shape[:1])
    output, expected = layer(x, counts).repeat_interleave(counts, 0), plain(x.repeat_interleave(counts, 0))
    assert_close(output, expected)
    upstream = torch.randn_like(output)
    assert_close(
        torch.autograd.grad(output, [x, *layer.parameters()], upstream),
        torch.autograd.grad(expected, [x, *plain.parameters()], upstream),
    )
    assert_close(layer.running_mean, plain.running_mean)


@each_shape
@pytest.mark.parametrize(
    "options", [{}, {"momentum": None}, {"affine": False}, {"track_running_stats": False}], ids=str
)
def test_equal_weights_equal_batch_norm_in_training_and_inference(shape, options):
    plain = PLAIN[len(shape)](shape[1], **options)
    layer = convert_batchnorm(copy.deepcopy(plain), unbiased=False)
    for _ in range(3):
        x = torch.randn(shape) * 3 + 1
        assert_close(layer(x, torch.full(shape[:1], 2.5)), plain(x))
    assert_close(layer.state_dict(), plain.state_dict())
    assert_close(layer.eval()(x), plain.eval()(x))


@each_shape
@pytest.mark.parametrize("unbiased", [True, False])
def test_gradcheck(shape, unbiased):
    layer, weight = random_layer(shape, unbiased=unbiased), torch.rand(shape[0], dtype=torch.float64) ** 3

    def normalize(x, gamma, beta):
        return torch.func.functional_call(layer, {"weight": gamma, "bias": beta}, (x, weight))

    x = torch.randn(shape, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(normalize, (x, layer.weight, layer.bias))


@each_shape
@pytest.mark.parametrize("unbiased", [True, False])
def test_running_variance_is_numpy_cov_with_aweights(shape, unbiased):
    layer = LAYERS[len(shape)](3, momentum=1.0, unbiased=unbiased, dtype=torch.float64)
    x, weight = torch.randn(shape, dtype=torch.float64), torch.rand(shape[0], dtype=torch.float64)
    output = layer(x, weight)
    values, each = x.transpose(0, 1).flatten(1).numpy(), weight.repeat_interleave(x[0, 0].numel()).numpy()
    assert_close(layer.running_var.numpy(), np.cov(values, aweights=each).diagonal().copy())
    mean, var = np.average(values, 1, each), np.cov(values, aweights=each, bias=not unbiased).diagonal()
    assert_close(
        output.detach().transpose(0, 1).flatten(1).numpy(), (values - mean[:, None]) / (var[:, None] + 1e-5) ** 0.5
    )


@each_shape
@pytest.mark.parametrize("factor", [1e-20, 0.3, 1e20])
def test_scaling_all_weights_changes_nothing(shape, factor):
    x, weight = torch.randn(shape), torch.rand(shape[0])
    assert_close(LAYERS[len(shape)](3)(x, weight * factor), LAYERS[len(shape)](3)(x, weight))


@each_shape
def test_one_row_far_heavier_than_the_rest_keeps_its_precision(shape):
    x, weight = torch.randn(shape) + 10, torch.ones(shape[0])
    weight[0] = 1e7
    single, double = (LAYERS[len(shape)](3, momentum=1.0, dtype=dtype) for dtype in (torch.float32, torch.float64))
    single(x, weight), double(x.double(), weight)
    assert_close(single.running_var.double(), double.running_var, rtol=1e-3, atol=0)


@each_shape
@pytest.mark.parametrize("counting_rows", [0, 1])
def test_a_batch_with_one_counting_row_or_none_stays_finite(shape, counting_rows):
    layer, x = LAYERS[len(shape)](3), torch.randn(shape, requires_grad=True)
    before, weight = copy.deepcopy(layer.state_dict()), (torch.arange(shape[0]) < counting_rows).float()
    (layer(x, weight).flatten(1).sum(1) * weight).mean().backward()
    assert x.grad.isfinite().all() and layer.running_var.isfinite().all()
    if not counting_rows:
        assert_close(layer.state_dict(), before, rtol=0, atol=0)
        assert not x.grad.any()


@each_shape
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_128_weights_of_1000_in_half_precision(shape, dtype):
    x, half, full = torch.randn(128, *shape[1:]).to(dtype), LAYERS[len(shape)](3), LAYERS[len(shape)](3)
    with torch.autocast("cpu", dtype):
        output = half(x, torch.full((128,), 1000.0, dtype=dtype))
    assert_close(output, full(x.float(), torch.ones(128)).to(dtype))
    assert_close(half.running_var, full.running_var)


@pytest.mark.parametrize("shape", [(4, 3), (4, 3, 2)])
@pytest.mark.parametrize(
    ("weight", "message"),
    [
        (None, "without weights"),
        ([1.0, 1.0], "one weight per row"),
        ([1, 1, -1, 1], "not negative"),
        ([1, np.nan, 1, 1], "finite"),
    ],
)
def test_bad_weights_are_refused(shape, weight, message):
    with pytest.raises(UserError, match=message):
        WeightedBatchNorm1d(3)(torch.randn(shape), weight and torch.tensor(weight))


@pytest.mark.parametrize("reentrant", [True, False])
def test_bound_weights_hold_through_activation_checkpointing(reentrant):
    network, x, weight = convert_batchnorm(MLP([5], 2)), torch.randn(16, 5, requires_grad=True), torch.rand(16) ** 4
    gradients = []
    for forward in (network, lambda x: checkpoint(network, x, use_reentrant=reentrant)):
        x.grad = None
        with sample_weights(network, weight):
            forward(x).square().sum().backward()
        gradients.append(x.grad)
    assert_close(*gradients)
    with pytest.raises(UserError, match="without weights"):
        network(x)


def test_a_converted_resnet_keeps_its_state_and_its_answers():
    plain, x = resnet18().eval(), torch.randn(2, 3, 32, 32)
    converted = convert_batchnorm(copy.deepcopy(plain))
    assert sum(isinstance(layer, WeightedBatchNorm2d) for layer in converted.modules()) == 20
    assert_close(converted.state_dict(), plain.state_dict())
    assert_close(converted(x), plain(x))


def test_sync_batchnorm_conversion_leaves_the_weighted_layer():
    assert isinstance(nn.SyncBatchNorm.convert_sync_batchnorm(WeightedBatchNorm1d(3)), WeightedBatchNorm1d)


def test_a_subclass_with_its_own_forward_is_not_converted_silently():
    class Fused(nn.BatchNorm1d):
        def forward(self, x):
            return super().forward(x).relu()

    with pytest.raises(UserError, match="Fused"):
        convert_batchnorm(nn.Sequential(Fused(3)))


def test_recalibration_makes_inference_equal_one_pass_over_the_whole_set():
    network, x, weight = convert_batchnorm(MLP([5], 2, dropout=0.5)), torch.randn(200, 5), torch.rand(200) ** 6
    recalibrate(network, x, weight)
    assert all(module.training for module in network.modules())
    assert network[2].momentum == 0.1
    recalibrated = network.eval()(x)
    for layer in (network[2], network[6]):
        layer.train()
    with sample_weights(network, weight):
        assert_close(recalibrated, network(x), atol=1e-4, rtol=1e-4)


def test_recalibration_on_a_sample_keeps_the_heavy_rows():
    x, weight = torch.randn(20_000, 3), torch.ones(20_000)
    x[:4], weight[:4] = x[:4] * 5 + 20, 5000
    whole, sampled = WeightedBatchNorm1d(3), WeightedBatchNorm1d(3)
    recalibrate(whole, x, weight, max_rows=20_000)
    recalibrate(sampled, x, weight, max_rows=1000)
    assert_close(sampled.running_mean, whole.running_mean, rtol=0.01, atol=0)
    assert_close(sampled.running_var, whole.running_var, rtol=0.02, atol=0)
