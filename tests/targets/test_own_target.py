"""A kind of target that is defined outside the package, through public names alone."""

from functools import partial

import numpy as np
import pytest
import torch
from helpers import trainer
from own_parts import Counter, Counts
from torch.utils.data import TensorDataset

import lit_cs
from lit_cs import UserError
from lit_cs.data import DatasetModule
from lit_cs.nn import MLP

X = torch.randn(3000, 2, generator=torch.Generator().manual_seed(0))
MEAN = (0.5 + 0.7 * X[:, 0]).exp()
Y = torch.poisson(MEAN, generator=torch.Generator().manual_seed(1))
LINEAR = {"network": partial(MLP, hidden_sizes=[]), "optimizer": partial(torch.optim.Adam, lr=0.05)}


@pytest.mark.parametrize("held_out", [{"val_fraction": 0.3}, {"folds": 2}], ids=str)
def test_it_trains_scores_saves_loads_and_predicts(held_out):
    data = DatasetModule(train=TensorDataset(X[:2000], Y[:2000]), test=TensorDataset(X[2000:], Y[2000:]), **held_out)
    (run := trainer(max_epochs=4)).fit(task := Counter(**LINEAR), data)
    (figures,) = run.test(task, data, verbose=False)
    run.save_checkpoint("counts.ckpt")
    loaded = lit_cs.load("counts.ckpt", allow_modules=["own_parts"])
    table = loaded.predict(X[2000:])
    assert list(table) == ["prediction", "lift"] and isinstance(loaded.model.target, Counts)
    assert loaded.model.target.learned == task.model.target.learned != {}
    assert np.median(np.abs(table["prediction"] / MEAN[2000:].numpy() - 1)) < 0.1
    assert figures["test/mae"] == pytest.approx(np.abs(table["prediction"] - Y[2000:].numpy()).mean(), rel=1e-5)


def test_its_own_check_refuses_bad_rows():
    with pytest.raises(UserError, match="negative"):
        trainer(max_epochs=1).fit(Counter(), DatasetModule(train=TensorDataset(X, -Y)))
