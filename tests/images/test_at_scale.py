"""ImageNet's pipeline and layout, and checks that are made once."""

import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from helpers import doubts, make_imagenet, notes, on_ranks, trainer
from PIL import Image
from torch.testing import assert_close
from torchvision.transforms import v2

from lit_cs import UserError
from lit_cs.data import ImageFolderDataModule
from lit_cs.images import checks
from lit_cs.nn import CNN, SmallResNet
from lit_cs.tasks import Classifier


@pytest.fixture
def lists():
    root = make_imagenet(Path("imagenet"))
    names = {"labels": "train", "val_path": "val", "test_path": "test"}
    return {"root": root} | {option: root / f"ImageNet_LT_{split}.txt" for option, split in names.items()}


class Recording(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.sizes = set()

    def forward(self, image):
        self.sizes.add(tuple(image.shape[1:]))
        return image


@pytest.mark.parametrize(
    ("transform", "seen", "served"),
    [
        (v2.RandomResizedCrop(16), (36, 40), 16),
        (v2.RandomCrop(16), (18, 20), 16),
        (v2.RandomVerticalFlip(), (18, 20), 16),
    ],
    ids=["scales itself", "only cuts", "keeps the size"],
)
def test_augmentation_sees_the_whole_image(transform, seen, served, images):
    data = ImageFolderDataModule(
        root=images, image_size=16, resize_size=18, augmentation=[seer := Recording(), transform]
    )
    loader = data.train_dataloader()
    seer.sizes.clear()
    assert next(iter(loader)).x.shape[1:] == (3, served, served) and seer.sizes == {seen}


def test_an_image_that_has_the_crop_s_size_already_decides_nothing(images):
    data = ImageFolderDataModule(root=images, augmentation=[v2.RandomResizedCrop((36, 40))])
    assert data.description.input_shape == [3, 36, 40]


def test_validation_and_predict_resize_as_torchvision_does():
    ramp = np.add.outer(np.arange(64), 2 * np.arange(96)).astype(np.uint8)
    for number in range(8):
        Path(f"ramps/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(ramp // (1 + number)).convert("RGB").save(f"ramps/{number % 2}/{number}.png")
    data = ImageFolderDataModule(root="ramps", resize_size=32, augmentation=[v2.RandomResizedCrop(24)], val_fraction=0)
    paths = [Path("ramps", name) for name in data.splits.test.keys["path"]]
    usual = v2.Compose([v2.Resize(32), v2.CenterCrop(24), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])
    x = next(iter(data.test_dataloader())).x
    assert_close(x, torch.stack([usual(Image.open(path)) for path in paths]), rtol=0, atol=1.01 / 255)
    trainer(max_epochs=1).fit(task := Classifier(network=CNN), data)
    of_file, of_tensor = task.cost_sensitive.predict(paths[0]), task.cost_sensitive.predict(x[:1])
    assert of_file["probability_1"].tolist() == of_tensor["probability_1"].tolist()


def test_training_at_another_size_needs_a_network_that_takes_both(images):
    options = {"root": images, "image_size": 24, "augmentation": [v2.RandomResizedCrop(12)]}
    trainer(max_epochs=1).fit(
        Classifier(network=lambda *sizes: SmallResNet(*sizes, depth=8)), ImageFolderDataModule(**options)
    )
    with pytest.raises(UserError, match=r"12 by 12.*24 by 24"):
        trainer(max_epochs=1).fit(Classifier(network=CNN), ImageFolderDataModule(**options))


def test_split_lists_give_the_three_splits(lists):
    text = lists["labels"].read_text().replace("JPEG 2", "JPEG\t10").replace("JPEG 1\n", "JPEG 9\r\n\n")
    lists["labels"].write_text(text, encoding="utf-8-sig")
    for option in ("val_path", "test_path"):
        lists[option].write_text(lists[option].read_text().replace("JPEG 2", "JPEG 10").replace("JPEG 1\n", "JPEG 9\n"))
    splits = ImageFolderDataModule(**lists, image_size=8).splits
    assert splits.class_names == ["0", "9", "10"]
    assert [rows.y.bincount().tolist() for rows in (splits.train, splits.val, splits.test)] == [
        [12, 6, 3],
        [2] * 3,
        [3] * 3,
    ]
    assert splits.test.keys["path"][0] == "val/n00/test_0.JPEG"
    assert splits.test.x[torch.arange(9)].mean((2, 3)).argmax(1).equal(splits.test.y)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train/n00/val_0.JPEG", "line 7: .* is not an image's path, a space and a class"),
        ("train/n00/val_0.JPEG 1", "line 7: .* is listed twice"),
        ("../other.JPEG 1", "line 7: .* lies outside"),
        ("train/n00/none.JPEG 1", r"none.JPEG \("),
        ("train/n00/train_0.JPEG 7", "has the class '7', which training lacks"),
    ],
)
def test_a_fault_in_a_list_is_named(line, message, lists):
    lists["val_path"].write_text(lists["val_path"].read_text() + line)
    with pytest.raises(UserError, match=message):
        _ = ImageFolderDataModule(**lists).splits


def test_a_validation_folder_is_kept_apart_from_training_and_from_the_test(images):
    for name in ("dark/0.png", "light/0.png"):
        Path("val", name).parent.mkdir(parents=True)
        shutil.copy(images / name, Path("val", name))
    with notes() as said, doubts() as warned:
        splits = ImageFolderDataModule(root=images, val_path="val", test_path="val", folds=3).splits
    assert (len(splits.train), len(splits.val)) == (24, 2) and "under --data.val_path too" in said[0]
    assert "2 test images also validate" in warned[0]


def decoded_on_loading(root):
    with mock.patch.object(checks, "_decoded", wraps=checks._decoded) as decode:
        fingerprint = ImageFolderDataModule(root=root, image_size=8).prepared_rows.fingerprint
    return decode.call_count, fingerprint


def test_the_checks_are_kept_until_a_file_changes(images):
    (first, fingerprint), second = decoded_on_loading(images), decoded_on_loading(images)
    assert first == 26 and second == (0, fingerprint)
    shutil.copy(images / "dark/1.png", images / "dark/0.png")
    assert decoded_on_loading(images)[0] == 1
    (images / "dark/0.png").write_bytes(bytes((images / "dark/0.png").stat().st_size))
    with pytest.raises(UserError, match="cannot read 1 of 26"):
        decoded_on_loading(images)


def test_a_cache_that_is_damaged_or_cannot_be_written_only_costs_time(images, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", "home")
    decoded_on_loading(images)
    (kept,) = Path("home/lit_cs").iterdir()
    kept.write_bytes(kept.read_bytes()[:200])
    assert decoded_on_loading(images)[0] == 26
    monkeypatch.setenv("TORCH_HOME", str(kept))
    assert decoded_on_loading(images)[0] == 26


def count_the_decoded():
    data = ImageFolderDataModule(root="images", image_size=8)
    with mock.patch.object(checks, "_decoded", wraps=checks._decoded) as decode:
        trainer(max_epochs=1, devices=2, strategy="ddp").fit(Classifier(network=CNN), data)
    print(f"decoded {decode.call_count}", flush=True)


def test_processes_share_the_checks(images):
    Path("script.py").write_text("from images.test_at_scale import count_the_decoded as run\nrun()")
    assert on_ranks(2, Path("script.py")).count("decoded 13") == 2
