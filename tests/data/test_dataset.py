import multiprocessing

import numpy as np
import pytest
import torch
from helpers import trainer
from torch.testing import assert_close
from torch.utils.data import DataLoader, Dataset, Subset, TensorDataset
from torchvision.datasets import ImageFolder

from lit_cs import UserError
from lit_cs.data import DatasetModule
from lit_cs.tasks import Classifier, PrototypeClassifier, Regressor

Y = (np.arange(100) % 5 == 0).astype(int)
X = np.random.default_rng(0).normal(size=(100, 3)) + 4 * Y[:, None]


class Counting(Dataset):
    def __init__(self, *columns, **attributes):
        self.rows, self.reads = list(zip(*columns, strict=True)), 0
        vars(self).update(attributes)

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, row):
        self.reads += 1
        return self.rows[row]


@pytest.mark.parametrize("source", ["labels", "targets", "subset"])
def test_known_labels_spare_a_pass(source):
    dataset = Counting(X, Y, **({} if source == "labels" else {"targets": Y.tolist()}))
    train = Subset(dataset, range(50, 100)) if source == "subset" else dataset
    data = DatasetModule(train=train, labels=Y if source == "labels" else None, standardize=False)
    assert data.description.class_priors == [0.8, 0.2] and dataset.reads < 5


def test_the_standardizer_is_that_of_all_rows_at_once_and_can_be_off():
    weight = np.random.default_rng(1).random(100) * (np.arange(100) >= 32)
    data = DatasetModule(train=Counting(X, Y, weight))
    found = data.description.standardizer
    assert_close(data.splits.train.weight.numpy(), weight)
    np.testing.assert_allclose(found["mean"], np.average(X, 0, data.train_weight), rtol=1e-5)
    np.testing.assert_allclose(found["scale"] ** 2, np.cov(X.T, aweights=data.train_weight).diagonal(), rtol=1e-5)
    (task := Classifier()).build(DatasetModule(train=Counting(X, Y), standardize=False).description)
    assert task.model.standardizer(x := torch.randn(4, 3)).equal(x)


@pytest.mark.parametrize("kind", [Classifier, PrototypeClassifier])
@pytest.mark.parametrize(
    "labels", [Y, Y.astype(float)[:, None], np.array(["common", "rare"])[Y]], ids=["int", "float", "name"]
)
def test_labels_in_any_usual_form_train(kind, labels):
    data = DatasetModule(train=Counting(X, labels), test=Counting(X, labels), val_fraction=0.2, batch_size=10)
    trainer(max_epochs=3).fit(task := kind(), data)
    assert trainer().test(task, data, verbose=False)[0]["test/balanced_accuracy"] > 0.95
    assert len(data.splits.val) == 20


def test_whole_numbers_are_targets_for_a_regressor():
    data = DatasetModule(train=Counting(X, 100 * Y), test=Counting(X, 100 * Y), batch_size=10)
    trainer(max_epochs=8).fit(task := Regressor(), data)
    assert trainer().test(task, data, verbose=False)[0]["test/mae"] < 20


def test_pil_images_are_standardized_per_channel_and_keep_their_class_names(images):
    description = DatasetModule(train=ImageFolder(images)).description
    assert description.class_names == ["dark", "light"] and description.standardizer["mean"].shape == (3, 1, 1)


class Noisy(Counting):
    def __getitem__(self, row):
        return torch.rand(1), Y[row]


def test_random_transforms_in_workers_differ_from_epoch_to_epoch():
    loader, seen = DatasetModule(train=Noisy(Y), num_workers=1, standardize=False).train_dataloader(), []
    for epoch in (0, 1, 0):
        loader.set_epoch(epoch)
        seen += [batch.x.tolist() for batch in loader]
    assert seen[0] == seen[2] != seen[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train": DataLoader(Counting(X, Y))}, r"its \.dataset"),
        ({"train": TensorDataset(torch.zeros(4, 2))}, r"train\[0\] must be \(x, y\)"),
        ({"train": Counting([*X[:-1], X[0, :2]], Y)}, r"train\[99\] has the shape"),
        ({"train": Counting(X, 2 * Y - 1)}, r"train\[1\] has the label -1"),
        ({"train": Counting(X, Y, -Y)}, r"train\[0\] has no weight"),
        ({"train": Counting(X, Y, targets=1 - Y)}, "targets says"),
        ({"train": Counting(X, Y), "labels": Y[1:]}, "100 rows but 99 labels"),
        ({"train": Counting(X, Y.astype(str)), "test": Counting(X[:1], ["cat"])}, r"test\[0\] has the label cat"),
    ],
)
def test_a_dataset_that_would_be_misread_is_refused(options, message):
    with pytest.raises(UserError, match=message):
        DatasetModule(**options).setup("fit")


def test_workers_end_with_the_fit_though_the_trainer_lives_on():
    before, kept = set(multiprocessing.active_children()), trainer(max_epochs=2)
    kept.fit(Classifier(), DatasetModule(train=Noisy(Y), num_workers=1, standardize=False))
    assert kept.global_step and set(multiprocessing.active_children()) <= before
