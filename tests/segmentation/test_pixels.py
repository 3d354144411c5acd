"""Segmentation, against counts of the masks that `predict` writes."""

from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from helpers import MASKS, make_scans, spotted, trainer
from PIL import Image
from sklearn.metrics import f1_score, jaccard_score, precision_recall_curve, recall_score
from torch import nn
from torch.testing import assert_close

import lit_cs
from lit_cs.data import DatasetModule
from lit_cs.losses import DiceCrossEntropy
from lit_cs.nn import UNet
from lit_cs.tasks import Segmenter

PER_PIXEL = {"network": lambda shape, outputs: nn.Conv2d(1, outputs, 1), "optimizer": partial(torch.optim.Adam, lr=0.1)}


def noisy(count, seed=0, side=48):
    """Pixels of which 3% are of class 1, and brighter by two standard deviations. So the true logit is known."""
    generator = torch.Generator().manual_seed(seed)
    masks = (torch.rand(count, side, side, generator=generator) < 0.03).long()
    x = torch.randn(count, 1, side, side, generator=generator) + 2 * masks[:, None]
    return x, masks, (2 * x[:, 0] - 2 + np.log(0.03 / 0.97)).sigmoid()


def fitted(x, masks, data_options=None, **options):
    torch.manual_seed(0)
    task = Segmenter(**PER_PIXEL | options)
    data_options = {"val_fraction": 0.5, "batch_size": 4} | (data_options or {})
    data = DatasetModule(train=list(zip(x, masks, strict=True)), **data_options)
    (fitter := trainer(max_epochs=3)).fit(task, data)
    return task, fitter, data


def predictions(task, x):
    return task.model.predictions(task.eval()(x).detach())


def pixels_in(folder):
    return np.concatenate([np.ravel(Image.open(path)) for path in sorted(Path(folder).iterdir())])


@pytest.mark.parametrize("options", [{}, {"loss": DiceCrossEntropy()}], ids=["cross-entropy", "dice"])
def test_probabilities_are_the_true_ones_and_the_threshold_gives_the_best_dice(options):
    task = fitted(*noisy(60)[:2], {"crop_size": 16}, **options)[0]
    x, masks, truth = noisy(60, seed=1)
    found = predictions(task, x)
    assert (found["probabilities"][:, 1] - truth).abs().mean() < 0.003
    precision, recall, _ = precision_recall_curve(masks.flatten(), truth.flatten())
    best = np.max(2 * precision * recall / (precision + recall + 1e-12))
    assert f1_score(masks.flatten(), found["prediction"].flatten()) == pytest.approx(best, abs=0.015)


def test_costs_or_a_required_recall_decide_in_place_of_dice():
    x, masks, _ = noisy(40, seed=1)
    found = predictions(fitted(*noisy(60)[:2], costs={1: {0: 19}})[0], x)
    assert torch.equal(found["prediction"].bool(), found["probabilities"][:, 1] > 1 / 20)
    found = predictions(fitted(*noisy(60)[:2], required_recall={1: 0.9})[0], x)
    assert recall_score(masks.flatten(), found["prediction"].flatten()) == pytest.approx(0.9, abs=0.025)


def test_ignored_pixels_count_nowhere():
    def network(shape, outputs):
        return nn.Sequential(nn.Conv2d(1, 4, 1), nn.BatchNorm2d(4), nn.Conv2d(4, outputs, 1))

    found = []
    for value in (0.0, 50.0):
        x, masks, _ = noisy(12, side=24)
        x[..., :8], masks[..., :8] = value, 255
        options = {"ignore_value": 255, "test": list(zip(x, masks, strict=True)), "crop_size": 16}
        task, fitter, data = fitted(x, masks, options, network=network, loss=DiceCrossEntropy())
        found.append((task.state_dict(), fitter.test(task, data, verbose=False)))
    assert_close(*found, rtol=1e-3, atol=1e-3)


def test_a_large_image_goes_through_in_tiles_with_the_whole_image_s_result():
    task = fitted(*noisy(8)[:2], {"crop_size": 16}, network=partial(UNet, channels=[2, 4]))[0].eval()
    x = torch.randn(1, 1, 528, 560)
    with torch.no_grad():
        assert_close(task(x), task.model.network(task.model.standardized(x)), rtol=1e-4, atol=1e-4)


def test_the_masks_that_predict_writes_have_the_test_figures(cli, scans):
    make_scans(Path("new"), 5, seed=1)
    run = cli.fit(*MASKS, "--data.test_path=new", "--report=true", "--trainer.max_epochs=4")
    cli("predict", f"--ckpt_path={run.best}", "--input=new/images", "--output=found")
    true, found = pixels_in("new/masks"), pixels_in("found")
    assert all(Image.open(path).size == Image.open(f"new/images/{path.name}").size for path in Path("found").iterdir())
    assert (
        run.results["test/dice"] == pytest.approx(f1_score(true, found, pos_label=255))
        and run.results["test/dice"] > 0.7
    )
    assert run.results["test/iou"] == pytest.approx(jaccard_score(true, found, pos_label=255))
    worst = pd.read_csv(run.folder / "held_out.csv").query("split == 'test'").sort_values("dice")["path"].iloc[0]
    assert worst in (run.folder / "report.html").read_text(encoding="utf-8")
    assert "into the input" in cli.refusal(
        "predict", f"--ckpt_path={run.best}", "--input=new/images", "--output=new/images/found"
    )

    predict = ["predict", f"--ckpt_path={run.best}", "--input=new/images"]
    assert "did not write" in cli.refusal(*predict, "--output=new/masks")
    cli(*predict, "--output=found")

    first = np.array(Image.open("found/0.png")) // 255
    assert np.array_equal(run.predict("new/images")["prediction"].iloc[0], first)
    cli("export", f"--ckpt_path={run.best}", "--output=model.onnx")
    image = np.array(Image.open("new/images/0.png").convert("RGB"), np.float32).transpose(2, 0, 1) / 255
    _, exported = onnxruntime.InferenceSession("model.onnx").run(None, {"x": image[None]})
    assert np.array_equal(exported[0], first)
    cli("export", f"--ckpt_path={run.best}", "--output=model.pt2")
    model = lit_cs.load(run.best)
    program = torch.export.load("model.pt2").module()
    for x in (torch.from_numpy(image[None]), torch.rand(2, 3, 32, 64)):
        assert np.array_equal(program(x)[1][0], model.predict(x)["prediction"][0])
    with pytest.warns(match="scaled alike"):
        model.predict(255 * x)


def test_torchvision_s_models_train(cli, scans):
    network = (
        "{class_path: lit_cs.nn.SegmentationBackbone, init_args: {name: lraspp_mobilenet_v3_large, pretrained: false}}"
    )
    short = ["--data.sampler.min_steps=2", "--data.sampler.max_steps=2", "--trainer.max_epochs=1"]
    run = cli.fit(*MASKS[:-1], *short, f"--model.network={network}", "--data.crop_size=32")
    masks = run.predict("scans/images")["prediction"]
    assert {mask.shape for mask in masks} == {mask.shape for _, mask in spotted(14)}


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--data.folds=3", "not cross-fitted"),
        ("--model.class_priors={255: 0.1}", "not for masks"),
        ("--data.ignore_value=255", "need two classes"),
        ("--model=Classifier", "target is Pixels"),
    ],
)
def test_what_masks_cannot_do_is_refused(flag, message, cli, scans):
    assert message in cli.refusal("fit", *MASKS, flag)
