"""Copies of a row stay together, and rows that are equal by nature are left alone."""

from helpers import notes, rare_rows
from torch.utils.data import TensorDataset

from lit_cs.data import DatasetModule


def test_copies_in_a_dataset_share_a_fold():
    x, y, _ = rare_rows(200)
    data = DatasetModule(train=TensorDataset(x.repeat(3, 1), y.repeat(3)), folds=4)
    with notes() as said:
        assert data.cross_fit.fold.view(3, 200).unique(dim=0).shape == (1, 200)
    assert said[0].startswith("400 of the 600 rows")
