"""Augmentation that changes an image's size."""

import pytest
import torch
from helpers import Given, notes, trainer
from torch.testing import assert_close
from torchvision.transforms import v2

from lit_cs import UserError
from lit_cs.data import DatasetModule
from lit_cs.nn import CNN
from lit_cs.tasks import Classifier


def test_a_crop_trains_and_other_rows_get_the_centre():
    x, y = torch.rand(20, 1, 12, 12), torch.arange(20) % 2
    data = Given(x, y, augmentation=[v2.RandomCrop(8)])
    assert next(iter(data.train_dataloader())).x.shape == (20, 1, 8, 8)
    assert_close(next(iter(data.test_dataloader())).x, v2.CenterCrop(8)(x))
    trainer(max_epochs=1).fit(task := Classifier(network=CNN), data)
    assert task.cost_sensitive.predict(x).equals(task.cost_sensitive.predict(v2.CenterCrop(8)(x)))


def test_a_dataset_s_images_of_any_size_take_the_usual_pipeline():
    items = [(torch.rand(3, 16, 16 + 2 * (number % 5)), number % 2) for number in range(20)]
    usual = v2.Compose([v2.RandomResizedCrop(8), v2.RandomHorizontalFlip(), v2.Normalize([0.5] * 3, [0.1] * 3)])
    with notes() as said:
        data = DatasetModule(train=items, val=items[:5], augmentation=[usual])
    batch = next(iter(data.train_dataloader()))
    assert batch.x.shape == (20, 3, 8, 8) and batch.x.min() >= 0 and "leaves out Normalize" in said[0]
    expected = [v2.Compose([v2.Resize(8), v2.CenterCrop(8)])(image) for image, _ in items[:5:2]]
    assert_close(next(iter(data.val_dataloader())).x[::2], torch.stack(expected))


def test_a_change_of_channels_is_refused():
    data = Given(torch.rand(20, 3, 8, 8), torch.arange(20) % 2, augmentation=[v2.Grayscale()])
    with pytest.raises(UserError, match="only the height and width"):
        next(iter(data.train_dataloader()))
