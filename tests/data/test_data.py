from functools import partial

import numpy as np
import pytest
import torch
from helpers import Given, make_mnist, refusing_port, trainer
from torch.testing import assert_close
from torchvision import datasets
from torchvision.transforms import v2

from lit_cs import UserError
from lit_cs.data import ClassCounts, GaussianMixtureDataModule, LongTail, Step, Stratified, VisionDataModule, splitting
from lit_cs.tasks import Classifier


def counts(rows):
    return rows.y.bincount().tolist()


@pytest.mark.parametrize(
    ("imbalance", "expected"),
    [
        (ClassCounts(counts={3: 5, "9": 100}), [5, 100]),
        (Step(ratio=10, largest=100, rare_fraction=0.3), [100] * 7 + [10] * 3),
        (LongTail(ratio=100, largest=100), [int(100 * 0.01 ** (number / 9)) for number in range(10)]),
    ],
)
def test_imbalanced_subsets_have_the_asked_counts(imbalance, expected):
    assert counts(VisionDataModule(imbalance=imbalance).splits.train) == expected


def test_long_tailed_cifar_has_the_literature_s_sizes():
    for classes, available, expected in ((100, 500, 10_847), (10, 5000, 12_406)):
        assert sum(LongTail(ratio=100).counts_for(["a"] * classes, [available] * classes).values()) == expected


def test_a_model_whose_long_tail_was_rounded_to_the_nearest_resumes(monkeypatch):
    data = partial(VisionDataModule, imbalance=LongTail(ratio=10))
    with monkeypatch.context() as earlier:
        earlier.setattr(LongTail, "_whole", lambda self, count: round(count))
        (fit := trainer(max_epochs=1)).fit(first := Classifier(), data())
        fit.save_checkpoint("rounded.ckpt")
    trainer(max_epochs=2).fit(Classifier(), resumed := data(), ckpt_path="rounded.ckpt")
    assert resumed.description.class_counts == first.description.class_counts != data().description.class_counts


def test_the_seed_draws_the_subset_and_the_splits_share_no_image():
    first, again, other = (
        VisionDataModule(imbalance=Step(ratio=5), val_fraction=0.2, seed=seed).splits for seed in (1, 1, 2)
    )
    assert first.fingerprint() == again.fingerprint() != other.fingerprint()
    pixels = torch.cat([rows.x for rows in (first.train, first.val, first.test)])
    assert len(pixels.unique(dim=0)) == len(pixels)


@pytest.mark.parametrize("weighted", [True, False])
def test_the_standardizer_sees_training_rows_alone(weighted):
    data = VisionDataModule(imbalance=Step(ratio=5), val_fraction=0.2, weighted_standardization=weighted)
    expected = np.average(data.splits.train.x, 0, data.train_weight if weighted else None)
    np.testing.assert_allclose(data.description.standardizer["mean"], expected, atol=1e-5)


def test_mnist_keeps_all_test_rows_of_the_chosen_digits(tmp_path):
    root = make_mnist(tmp_path, {3: 9, 4: 9, 9: 30})
    splits = VisionDataModule(dataset="mnist", root=root, imbalance=ClassCounts(counts={9: 20, 3: 5})).splits
    assert (splits.class_names, counts(splits.train), counts(splits.test)) == (["3", "9"], [5, 20], [3, 3])
    assert splits.train.x.shape[1:] == (1, 28, 28) and splits.train.x.max() == 1


def test_cifar_s_channels_come_first(monkeypatch):
    pixels = np.random.default_rng(0).integers(0, 256, (4, 32, 32, 3), dtype=np.uint8)

    class Tiny:
        def __init__(self, root, train, download):
            self.data, self.targets, self.classes = pixels, [0, 1, 0, 1], ["cat", "dog"]

    monkeypatch.setattr(datasets, "CIFAR10", Tiny)
    assert_close(
        VisionDataModule(dataset="cifar10").splits.test.x[2],
        v2.functional.to_image(pixels[2]) / 255,
        check_stride=False,
    )


def test_a_failed_download_says_what_to_do(cli, monkeypatch):
    with refusing_port() as port:
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(datasets.MNIST, "mirrors", [f"http://127.0.0.1:{port}/"])
        message = cli.refusal("fit", "--config=configs/mnist.yaml")
    assert "could not download mnist" in message and "--data.root" in message


@pytest.mark.parametrize("seed", range(20))
def test_a_stratified_split_is_a_partition_with_every_class_in_training(seed):
    rng = np.random.default_rng(seed)
    sizes = np.array([1, 2, 3, *rng.integers(1, 300, 4)])
    strata = rng.permutation(np.repeat(np.arange(7), sizes))
    parts = splitting.stratified(strata, 0.15, 0.2, rng)
    assert sorted(np.concatenate(parts)) == list(range(len(strata)))
    train, val, test = (np.bincount(strata[part], minlength=7) for part in parts)
    assert train.all() and test[sizes > 1].all() and val[sizes > 2].all()
    assert (np.abs(test - 0.2 * sizes) < 1).all() and (np.abs(val - 0.15 * sizes) < 1).all()


@pytest.mark.parametrize("seed", range(20))
def test_a_grouped_split_keeps_groups_whole_and_every_class_in_training(seed):
    rng = np.random.default_rng(seed)
    groups, strata = rng.permutation(np.arange(200) % 25), rng.permutation(np.repeat(range(4), [190, 8, 1, 1]))
    parts = splitting.grouped(strata, groups, 0.2, 0.2, rng)
    assert sum(len(set(groups[part])) for part in parts) == 25
    assert set(strata[parts.train]) == {0, 1, 2, 3} and len(parts.val) and len(parts.test)


def test_a_time_ordered_split_never_trains_on_the_future():
    times = np.random.default_rng(0).integers(0, 40, 300)
    train, val, test = (times[part] for part in splitting.time_ordered(times, 0.2, 0.2))
    assert train.max() < val.min() and val.max() < test.min() and 50 < len(test) <= 60


def imbalanced(**options):
    return Given(torch.arange(1000.0)[:, None], (torch.arange(1000) < 10).long(), batch_size=100, **options)


def test_an_epoch_visits_each_row_once_in_an_order_of_its_own():
    loader, orders = imbalanced().train_dataloader(), []
    for epoch in (0, 1, 0):
        loader.set_epoch(epoch)
        orders.append(torch.cat([batch.x[:, 0] for batch in loader]).tolist())
    assert orders[0] == orders[2] != orders[1] and sorted(orders[1]) == list(range(1000))


def test_stratified_batches_share_out_the_rare_rows():
    assert [int(batch.y.sum()) for batch in imbalanced(sampler=Stratified()).train_dataloader()] == [1] * 10


def test_a_balancing_sampler_with_class_weights_balances_once():
    for batch in imbalanced(sampler=Stratified(min_per_batch=20)).train_dataloader():
        assert batch.y.bincount().tolist() == [80, 20]
        assert batch.y.bincount(batch.weight).tolist() == pytest.approx([50, 50], rel=1e-5)


def test_a_quota_that_no_batch_can_hold_is_refused():
    with pytest.raises(UserError, match="cannot hold 60 rows"):
        next(iter(imbalanced(sampler=Stratified(min_per_batch=60)).train_dataloader()))


def test_augmentation_touches_training_rows_alone_and_is_the_same_with_workers():
    alone, with_workers = (
        VisionDataModule(
            augmentation=[v2.RandomErasing(1.0, value=5)], imbalance=Step(ratio=1, largest=8), num_workers=workers
        )
        for workers in (0, 1)
    )
    (batch,), (same,) = alone.train_dataloader(), with_workers.train_dataloader()
    assert_close(batch, same)
    assert batch.x.max() == 5
    assert alone.calibration_batch()[0].max() == next(iter(alone.test_dataloader())).x.max() == 1


def test_the_mixture_s_bayes_rule_has_the_known_error():
    data = GaussianMixtureDataModule(test_size=200_000)
    assert (data.bayes_rule(data.splits.test.x) != data.splits.test.y).float().mean().item() == pytest.approx(
        0.1209, abs=0.002
    )
