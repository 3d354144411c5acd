"""A saved model needs none of what only training needs."""

import pickle
import pickletools
import sys

from helpers import ROOT, finish, start
from inference.test_loading import Narrow, X, Y, saved

from lit_cs.estimators import NetClassifier


def test_a_pickled_estimator_names_no_class_of_ours_but_its_own():
    model = NetClassifier(costs={1: {0: 9}}, options={"trainer.max_epochs": 1}).fit(X.numpy(), Y.numpy())
    content = pickle.dumps(model, protocol=2)
    classes = {name for code, name, _ in pickletools.genops(content) if code.name == "GLOBAL" and "lit_cs" in name}
    assert classes == {"lit_cs.estimators.sklearn_api NetClassifier"}
    assert (pickle.loads(content).predict(X.numpy()) == model.predict(X.numpy())).all()


def test_the_layers_need_torch_alone_and_predicting_imports_no_lightning():
    saved(Narrow(costs={1: {0: 5}}), "own.ckpt")
    script = f"""
import sys, pathlib, torch, lit_cs.nn
print("for layers:", list({{"pytorch_lightning", "pandas", "wandb", "sklearn", "torchvision"}} & set(sys.modules)))
released = pathlib.Path({str(ROOT / "tests/released")!r})
for run in [run for name in ("classifier", "mbb", "regressor") for run in released.glob("format-*/" + name)]:
    assert len(lit_cs.load(run / "checkpoints/best.ckpt").predict(released / "format-1/loans.csv", reasons=1)) == 80
lit_cs.load("own.ckpt", map_location="cpu", costs={{1: {{0: 9}}}}).predict(torch.zeros(5, 6), top=2)
print("for predicting:", list({{"pytorch_lightning", "torchmetrics", "torchvision", "sklearn"}} & set(sys.modules)))
"""
    output = finish(start(sys.executable, "-c", script))
    assert "for layers: []" in output and "for predicting: []" in output
