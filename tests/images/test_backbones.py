"""timm's networks, whole, in part or frozen. A tiny one in a local folder stands for a download."""

import copy
import shutil
from pathlib import Path

import pandas as pd
import pytest
import timm
import torch
from timm.models._hub import save_for_hf
from torch.testing import assert_close

import lit_cs
from lit_cs import UserError
from lit_cs.nn import Backbone, FrozenBackbone, SmallResNet, convert_batchnorm, sample_weights

LOCAL = ["--data.root=images", "--model.network.name=tiny"]
TUNED = ["--config=configs/image_folder.yaml", *LOCAL, "--data.num_workers=0", "--trainer.max_epochs=1"]
FROZEN = ["--config=configs/image_frozen.yaml", *LOCAL, "--trainer.max_epochs=3"]


@pytest.fixture
def tiny():
    network = timm.create_model("test_efficientnet").eval()
    network.pretrained_cfg |= {"mean": (0.1, 0.2, 0.3), "std": (0.02, 0.03, 0.04), "input_size": (3, 24, 24)}
    save_for_hf(network, "tiny", safe_serialization=True)
    return network


def test_fused_layers_convert_with_equal_outputs_and_gradients():
    plain, x = timm.create_model("test_efficientnet", num_classes=3).double(), torch.randn(6, 3, 32, 32).double()
    weighted = convert_batchnorm(copy.deepcopy(plain), unbiased=False)
    assert not any(isinstance(layer, torch.nn.BatchNorm2d) for layer in weighted.modules())
    with sample_weights(weighted, torch.ones(6)):
        outputs = [network(x) for network in (plain, weighted)]
        sum(output.square().sum() for output in outputs).backward()
    assert_close(*outputs)
    assert_close(plain.conv_stem.weight.grad, weighted.conv_stem.weight.grad)
    assert_close(plain.state_dict(), weighted.state_dict())


def test_it_takes_the_weights_size_and_scaling_from_timm_and_then_needs_no_source(tiny, cli, images):
    run = cli.fit(*TUNED, "--model.network.trained_stages=0")
    shutil.rmtree("tiny")
    model, x = lit_cs.load(run.best).model, torch.rand(2, 3, 24, 24)
    tiny.classifier = model.network.body.classifier
    mean, std = (torch.tensor(tiny.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    assert model.description.input_shape == [3, 24, 24] and len(cli.predict(run, "images")) == 26
    assert_close(model(x), tiny((x - mean) / std))


@pytest.mark.parametrize(
    ("name", "first_trained"),
    [
        ("resnet18", "layer3.0.conv1.weight"),
        ("timm/resnet18.a1_in1k", "layer3.0.conv1.weight"),
        ("mobilenet_v3_small", "features.11.block.0.0.weight"),
        ("timm/test_vit", "blocks.4.norm1.weight"),
    ],
)
def test_the_last_stages_alone_train(name, first_trained):
    network = Backbone((3, 32, 32), 2, name=name, trained_stages=2)
    names = [key for key, _ in network.body.named_parameters()]
    assert [key for key, one in network.body.named_parameters() if one.requires_grad] == names[
        names.index(first_trained) :
    ]


def test_the_layer_in_front_of_efficientnet_s_head_is_no_stage():
    assert next(
        Backbone((3, 32, 32), 2, name="timm/efficientnet_b0", trained_stages=1).body.blocks[-1].parameters()
    ).requires_grad


def test_the_stages_learn_more_slowly_than_the_head(tiny, cli, images):
    flags = ["--model.network.trained_stages=1", "--model.network.lr_factor=0.1", "--data.image_size=32"]
    run = cli.fit(*TUNED, *flags, "--model.optimizer.lr=0.01", "--model.optimizer.weight_decay=0")
    moved = {
        key: run.state()[f"model.network.body.{key}"] - tiny.state_dict()[key]
        for key in ("conv_head.weight", "bn1.running_var")
    }
    # Adam's first step is as long as its learning rate.
    assert (
        moved["conv_head.weight"].abs().max() == pytest.approx(0.001, rel=0.01) and not moved["bn1.running_var"].any()
    )


def test_a_transformer_takes_another_size_or_says_that_it_cannot():
    assert Backbone((3, 64, 64), 2, name="timm/test_vit")(torch.rand(2, 3, 64, 64)).shape == (2, 2)
    for name, side in (("timm/test_vit", 8), ("timm/test_vit", 47), ("vit_b_32", 64)):
        with pytest.raises(UserError, match=r"--data\.image_size"):
            Backbone((3, side, side), 2, name=name)


@pytest.mark.parametrize(("name", "message"), [("timm/resnet18.a1_in1", "'resnet18.a1_in1k'"), ("./no", "no folder")])
def test_an_unknown_name_is_refused(name, message):
    with pytest.raises(UserError, match=message):
        Backbone((3, 32, 32), 2, name=name)


def test_a_frozen_backbone_sees_each_image_once_and_its_model_goes_from_pixels(tiny, cli, images, monkeypatch):
    seen, features = [], FrozenBackbone.features
    monkeypatch.setattr(FrozenBackbone, "features", lambda self, x: (seen.append(x.shape[0]), features(self, x))[1])
    run = cli.fit(*FROZEN)
    assert sum(seen) == 26 and run.results["test/balanced_accuracy"] == run.results["val/balanced_accuracy"] == 1
    assert_close(run.state()["model.network.backbone.body.bn1.running_var"], tiny.bn1.running_var)
    shutil.rmtree("tiny")
    table = cli.predict(run, "images")
    both = pd.read_csv(run.folder / "held_out.csv").query("split == 'test'").merge(table, on="path")
    assert both["probability_dark_x"].tolist() == pytest.approx(both["probability_dark_y"].tolist(), abs=1e-4)
    cli("export", f"--ckpt_path={run.best}", "--output=model.pt2")
    exported = torch.export.load(Path("model.pt2")).module()(next(lit_cs.load(run.best).chunks("images")).x)[0]
    assert exported[:, 0].tolist() == pytest.approx(table["probability_dark"].tolist(), abs=1e-4)


def test_a_frozen_run_resumes_exactly(tiny, cli, images):
    run, unbroken = cli.fit(*FROZEN, "--trainer.max_epochs=1"), cli.fit(*FROZEN, "--trainer.max_epochs=2")
    shutil.rmtree("tiny")
    cli("fit", f"--ckpt_path={run.last}", "--trainer.max_epochs=2")
    assert_close(run.state(), unbroken.state(), rtol=0, atol=0)


def test_resnet_32_has_the_published_size_and_its_recipe_trains(cli):
    assert round(sum(one.numel() for one in SmallResNet((3, 32, 32), 10).parameters()), -4) == 460_000
    flags = ["--data.dataset=digits", "--data.augmentation=[]", "--data.num_workers=0", "--data.weights_from_epoch=1"]
    assert cli.fit("--config=configs/cifar_long_tail.yaml", *flags, "--trainer.max_epochs=2").results["test/loss"] > 0
