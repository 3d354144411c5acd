"""Batch norm's statistics, in passes of bounded size."""

import copy

import pytest
import torch
from helpers import Given, trainer

from lit_cs.nn import MLP, SmallResNet, convert_batchnorm, recalibrate
from lit_cs.nn.conversion import weighted_layers
from lit_cs.tasks import Classifier

Y = (torch.arange(1200) < 12).long()
WEIGHT = (1 / Y.bincount())[Y]


def whole_and_in_parts(network, x, weight):
    whole = convert_batchnorm(network)
    in_parts = copy.deepcopy(whole)
    recalibrate(whole, x, weight)
    recalibrate(in_parts, x, weight, batch_size=16)
    return whole, in_parts


def test_a_deeper_network_s_statistics_are_within_a_few_percent():
    x = torch.randn(1200, 1, 8, 8) + 2 * Y.view(-1, 1, 1, 1)
    whole, in_parts = whole_and_in_parts(SmallResNet([1, 8, 8], 2, depth=14), x, WEIGHT)
    for exact, found in zip(weighted_layers(whole), weighted_layers(in_parts), strict=True):
        assert ((found.running_mean - exact.running_mean) / exact.running_var.sqrt()).abs().max() < 0.05
        assert (found.running_var / exact.running_var).sqrt().sub(1).abs().max() < 0.05


@pytest.mark.parametrize("layers", [2, 6])
def test_no_pass_of_a_fit_holds_more_than_eight_batches(layers):
    sizes = []

    def network(shape, outputs):
        made = MLP(shape, outputs, hidden_sizes=[4] * layers)
        made.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
        return made

    trainer(max_steps=1).fit(Classifier(network=network), Given(torch.randn(1200, 2, 5), Y, batch_size=16))
    assert max(sizes) == 8 * 16
