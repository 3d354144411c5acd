"""A saved model needs none of what only training needs."""

import sys
from functools import partial
from pathlib import Path

import pandas as pd
from helpers import ROOT, Given, finish, rare_rows, start, trainer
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


def test_the_layers_need_torch_alone_and_predicting_imports_no_lightning():
    saved(Narrow(costs={1: {0: 5}}), "own.ckpt")
    script = f"""
import sys, pathlib, torch, lit_cs.nn
print("for layers:", list({{"pytorch_lightning", "pandas", "wandb", "sklearn", "torchvision"}} & set(sys.modules)))
released = pathlib.Path({str(ROOT / "tests/released")!r})
for run in [run for name in ("classifier", "mbb", "regressor") for run in released.glob("format-*/" + name)]:
    assert len(lit_cs.load(run / "checkpoints/best.ckpt").predict(released / "format-1/loans.csv", reasons=1)) == 80
lit_cs.load("own.ckpt", costs={{1: {{0: 9}}}}).predict(torch.zeros(5, 6), top=2)
print("for predicting:", list({{"pytorch_lightning", "torchmetrics", "torchvision", "sklearn"}} & set(sys.modules)))
"""
    output = finish(start(sys.executable, "-c", script))
    assert "for layers: []" in output and "for predicting: []" in output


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
