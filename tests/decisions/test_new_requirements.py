"""A checkpoint's sample of held-out rows serves a new requirement, or new priors."""

import pytest
import torch

from lit_cs.batch import Scored
from lit_cs.targets.kept import rare_rows_first


def test_the_sample_is_bounded_keeps_rare_rows_with_their_groups_and_stands_for_all():
    y = (torch.arange(200_000) % 100 == 0).long()
    rows = Scored(
        torch.randn(len(y), 2), y, torch.rand(len(y)).double() + 0.1, torch.arange(len(y)), torch.arange(len(y)) // 300
    )
    kept = rare_rows_first(rows, y)
    rare = kept.y == 1
    assert (
        len(kept.y) == 16_384
        and kept.weight[rare].allclose(rows.weight[y == 1])
        and kept.group[rare].equal(rows.group[y == 1])
    )
    assert kept.weight.sum().item() == pytest.approx(rows.weight.sum().item(), rel=0.01)
