"""A saved model needs none of what only training needs."""

from functools import partial
from pathlib import Path

import pandas as pd
from helpers import Given, rare_rows, trainer
from torch.testing import assert_close

import lit_cs
from lit_cs.nn import MLP
from lit_cs.tasks import Classifier

X, Y, _ = rare_rows(300)


class Doubled(Classifier):
    def forward(self, x):
        return 2 * super().forward(x)


class Narrow(Classifier):
    def __init__(self, width: int = 3, **options):
        super().__init__(network=partial(MLP, hidden_sizes=[width]), **options)


def saved(task, path):
    (run := trainer(max_epochs=1)).fit(task, Given(X, Y, folds=2))
    run.save_checkpoint(path)
    return task.model.table(task.eval()(X))


def test_a_task_s_own_forward_is_used_and_a_fixed_option_is_kept():
    for task in (Doubled(), Narrow(width=5)):
        expected = saved(task, "own.ckpt")
        loaded = lit_cs.load("own.ckpt", allow_modules=[__name__])
        pd.testing.assert_frame_equal(loaded.predict(X), expected)
        assert type(loaded.task) is type(task) and loaded.task.model is loaded.model
        assert_close(loaded.task(X), task(X))


def test_a_loaded_task_saves_whole_again():
    expected = saved(Classifier(network=partial(MLP, hidden_sizes=[3])), "first.ckpt")
    task, run = lit_cs.load("first.ckpt").task, trainer()
    Path("first.ckpt").unlink()
    run.test(task, Given(X, Y, folds=2), verbose=False)
    run.save_checkpoint("second.ckpt")
    pd.testing.assert_frame_equal(lit_cs.load("second.ckpt").predict(X), expected)
