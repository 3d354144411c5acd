"""Cross-fitting: no member learns from the rows that it scores."""

import numpy as np
import pytest
import torch
from helpers import Given, trainer
from torch import nn
from torch.testing import assert_close

from lit_cs.data import Rows
from lit_cs.targets import Classes
from lit_cs.tasks import Classifier

Y = (torch.arange(120) % 6 == 0).long()


def by_member(task, x):
    with task.eval().model.members_apart():
        return task(x).detach().unflatten(1, (3, -1))


def test_validation_scores_come_from_the_row_s_own_fold_and_new_rows_get_the_mean():
    shared = nn.Linear(3, 2)
    data, task = Given(x := torch.randn(120, 3), Y, folds=3), Classifier(network=lambda shape, outputs: shared)
    trainer(max_epochs=2).fit(task, data)
    members = by_member(task, x)[:, :, 0]
    assert not members[:, 0].equal(members[:, 1])
    assert_close(task.evaluations["val"].rows.scores.float(), members[torch.arange(120), data.cross_fit.fold])
    assert_close(task(x), members.mean(1))


@pytest.mark.parametrize("seed", range(5))
def test_folds_are_stratified_keep_groups_whole_and_leave_every_class_in_every_member_s_training(seed):
    rng = np.random.default_rng(seed)
    y, group = torch.from_numpy(np.repeat(range(4), [200, 23, 3, 1])), torch.from_numpy(rng.integers(0, 60, 227))
    alone, grouped = (Rows(torch.zeros(227, 1), y, group=one).cross_fit(Classes, 5, seed).fold for one in (None, group))
    assert set(alone[y == 1].bincount().tolist()) == {4, 5}
    assert all(len(grouped[group == number].unique()) == 1 for number in group.unique())
    assert all(len(y[fold != number].unique()) == 4 for fold in (alone, grouped) for number in range(5))
