"""Batch norm's statistics, in passes of bounded size."""

from functools import partial

import pytest
import torch
from nn.test_recalibration import WEIGHT, Y, whole_and_in_parts
from torch.testing import assert_close

from lit_cs.nn import CNN, MLP, TableEnsemble


@pytest.mark.parametrize(
    ("make", "members"),
    [
        (partial(MLP, hidden_sizes=[8] * 4), 0),
        (partial(CNN, channels=[4] * 3), 0),
        (partial(TableEnsemble, members=2), 2),
    ],
)
def test_up_to_four_layers_get_the_statistics_of_one_pass(make, members):
    x = (torch.randn(1200, 1, 6, 6) + 2 * Y.view(-1, 1, 1, 1)).double()
    weight = WEIGHT[:, None] * torch.rand(1200, members) if members else WEIGHT
    whole, in_parts = whole_and_in_parts(make([1, 6, 6], 2).double(), x, weight.double())
    assert_close(in_parts.state_dict(), whole.state_dict())
