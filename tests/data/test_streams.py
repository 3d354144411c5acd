import multiprocessing
import pickle
from functools import partial
from itertools import count, islice
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import torch.distributed as dist
from helpers import blocks, doubts, notes, on_ranks, rare_rows, trainer
from own_parts import OwnModule
from pytorch_lightning.callbacks import LambdaCallback
from sklearn.metrics import log_loss
from torch.testing import assert_close
from torch.utils.data import IterableDataset, TensorDataset, get_worker_info
from torchvision.transforms import v2

import lit_cs
from lit_cs import UserError
from lit_cs.callbacks import CostSensitive
from lit_cs.data import DatasetModule, Stratified, StreamModule
from lit_cs.data.streams import module as stream_module
from lit_cs.nn import MLP
from lit_cs.tasks import Classifier, PrototypeClassifier, Regressor

SMALL = {"network": partial(MLP, hidden_sizes=[16]), "optimizer": partial(torch.optim.Adam, lr=0.02)}


class Stream(IterableDataset):
    """The first of two processes gets `first_share` of the rows."""

    def __init__(self, *columns, first_share=0.7, by_process=True, by_worker=True):
        self.columns, self.first_share, self.by_process, self.by_worker = columns, first_share, by_process, by_worker

    def __iter__(self):
        rows = range(len(self.columns[0]))
        if self.by_process and dist.is_initialized():
            cut = round(self.first_share * len(rows))
            rows = rows[cut:] if dist.get_rank() else rows[:cut]
        if self.by_worker and (worker := get_worker_info()):
            rows = rows[worker.id :: worker.num_workers]
        return (tuple(column[row] for column in self.columns) for row in rows)


def rare(rows, seed=0, **options):
    return Stream(*rare_rows(rows, seed)[:2], **options)


def rare_data(**options):
    return StreamModule(**{"train": rare(1000), "val": rare(400, 1), "steps_per_epoch": 6, "batch_size": 100} | options)


@pytest.mark.parametrize("workers", [0, 2])
def test_its_weights_and_z_score_are_a_dataset_s_and_an_epoch_goes_on_from_the_last(workers):
    x, y, _ = rare_rows(600)
    columns = 3 + 2 * x, y, 0.5 + torch.rand(600)
    whole = DatasetModule(train=TensorDataset(*columns), temper=0.5)
    data = StreamModule(train=Stream(*columns), steps_per_epoch=3, batch_size=100, temper=0.5, num_workers=workers)
    assert_close(data.description.standardizer, whole.description.standardizer)
    assert data.description.class_counts == whole.description.class_counts
    assert data.description.class_weights == pytest.approx(whole.description.class_weights)
    assert data.description.class_priors == pytest.approx(whole.description.class_priors)
    loader = data.train_dataloader()
    served, _, weight, _ = (torch.cat(parts) for parts in zip(*loader, *loader, strict=True))
    data.teardown("fit")
    assert_close(weight[served[:, 0].argsort()], whole.train_weight[columns[0][:, 0].argsort()])


def test_held_out_rows_count_once_by_their_weights_and_costs_decide():
    x, y, _ = rare_rows(500, 1)
    weight = 1 + 4 * torch.rand(500)
    data = rare_data(val=Stream(x, y, weight), test=Stream(x, y, weight))
    task = Classifier(costs={1: {0: 10}}, **SMALL)
    peek = LambdaCallback(on_validation_batch_end=lambda *_: next(iter(data.val_dataloader())))
    fit = trainer(max_epochs=3, num_sanity_val_steps=2, callbacks=[peek])
    fit.fit(task, data)
    (tested,) = fit.test(task, data, verbose=False)
    table = task.cost_sensitive.predict(x)
    paid = np.where(table["prediction"] == "1", 1 - y, 10 * y)
    assert tested["test/expected_cost"] == pytest.approx(np.average(paid, weights=weight))
    assert tested["test/loss"] == pytest.approx(log_loss(y, table["probability_1"], sample_weight=weight))
    assert task.evaluations["val"].figures["expected_cost"] == pytest.approx(tested["test/expected_cost"])
    assert np.average(table["probability_1"], weights=weight) == pytest.approx(np.average(y, weights=weight), rel=0.1)
    assert pd.concat(fit.predict(task, data))["prediction"].tolist() == table["prediction"].tolist()
    pd.testing.assert_frame_equal(task.cost_sensitive.predict(Stream(x, y)), table)


def test_numbers_get_a_dataset_s_weights_from_a_bounded_sample_that_keeps_the_tail(monkeypatch):
    monkeypatch.setattr("lit_cs.data.streams.first_pass.MAX_ROWS", 800)
    x = torch.randn(5000, 3)
    y = (0.5 * x[:, 0]).exp()
    data = StreamModule(train=Stream(x, y), val=Stream(x[:300] + 0.01, y[:300]), steps_per_epoch=10, batch_size=500)
    whole = DatasetModule(train=TensorDataset(x, y))
    assert len(data.splits.train) <= 800 and data.splits.train.y.max() == y.max()
    weight = torch.cat([batch.weight for batch in data.train_dataloader()])
    assert weight.mean() == pytest.approx(1, abs=0.05) and (weight / whole.train_weight).log().abs().median() < 0.15
    assert data.description.target_mean == pytest.approx(whole.description.target_mean, rel=0.1)
    trainer(max_epochs=5).fit(task := Regressor(**SMALL), data)
    assert task.evaluations["val"].figures["balanced_mae"] < 0.7


class Endless(IterableDataset):
    def __iter__(self):
        for seed in count():
            x, y, _ = rare_rows(200, seed)
            yield from zip(x, np.array(["usual", "rare"])[y], strict=True)


def test_an_endless_stream_is_counted_by_its_first_rows_or_by_the_given_counts(monkeypatch):
    monkeypatch.setattr(stream_module, "_ROWS_TO_COUNT", 1000)
    monkeypatch.setattr(stream_module, "_ROWS_BESIDE_COUNTS", 300)
    with notes() as said:
        found = StreamModule(train=Endless(), steps_per_epoch=2, batch_size=100).description
    labels = [label for _, label in islice(Endless(), 1000)]
    assert found.class_counts == [labels.count("rare"), labels.count("usual")] and "first 1,000 rows" in said[0]
    given = StreamModule(train=Endless(), steps_per_epoch=2, class_counts={"usual": 9e6, "rare": 1e6}).description
    assert given.class_names == ["usual", "rare"] and given.class_weights == pytest.approx([1 / 1.8, 5])


def test_a_class_that_the_first_pass_missed_stops_the_run(monkeypatch):
    monkeypatch.setattr(stream_module, "_ROWS_TO_COUNT", 100)
    y = torch.cat([torch.arange(300) % 2 * 2, torch.ones(100).long()])
    data = StreamModule(train=Stream(torch.randn(400, 2), y), steps_per_epoch=1, batch_size=100)
    with pytest.raises(UserError, match=r"class '1'.*give class_counts"):
        trainer(max_epochs=4).fit(Classifier(**SMALL), data)


@pytest.mark.parametrize("options", [{}, {"num_workers": 2, "augmentation": [v2.MixUp(num_classes=2)]}])
def test_a_resumed_run_ends_where_an_unbroken_one_does(options):
    def run(epochs, ckpt_path=None):
        torch.manual_seed(0)
        task, fit = Classifier(**SMALL), trainer(max_epochs=epochs)
        fit.fit(task, rare_data(**options), ckpt_path=ckpt_path)
        fit.save_checkpoint(f"{epochs}.ckpt")
        return task.state_dict()

    run(2)
    assert_close(run(3, "2.ckpt"), run(3), rtol=0, atol=0)


def test_an_error_in_training_ends_the_workers():
    others = set(multiprocessing.active_children())

    def fail(*_):
        assert set(multiprocessing.active_children()) - others
        raise FloatingPointError

    failing = trainer(callbacks=[LambdaCallback(on_train_batch_end=fail)])
    with pytest.raises(FloatingPointError):
        failing.fit(Classifier(**SMALL), rare_data(num_workers=1))
    assert set(multiprocessing.active_children()) <= others


def test_resuming_on_other_rows_gets_a_warning():
    (fit := trainer(max_epochs=1)).fit(Classifier(**SMALL), rare_data())
    fit.save_checkpoint("last.ckpt")
    with doubts() as said:
        trainer(max_epochs=2).fit(Classifier(**SMALL), rare_data(train=rare(1000, 5)), ckpt_path="last.ckpt")
    assert "other rows than when this run began" in said[0]


def test_a_module_of_your_own_gets_standardized_batches_and_a_calibration():
    x, y, _ = rare_rows(1000)
    callback = CostSensitive()
    data = rare_data(train=Stream(100 + x, y), val=Stream(100 + x[:500].flip(0), y[:500].flip(0)))
    trainer(max_epochs=3, callbacks=[callback]).fit(OwnModule(), data)
    assert next(iter(data.train_dataloader())).x.abs().max() < 6
    assert callback.predict(100 + x)["probability_1"].mean() == pytest.approx(y.float().mean().item(), rel=0.3)


class Once(IterableDataset):
    rows = iter(rare(100))

    def __iter__(self):
        return self.rows


@pytest.mark.parametrize(
    ("options", "task", "message"),
    [
        ({"folds": 3}, Classifier, "cannot be cut into folds"),
        ({"sampler": Stratified()}, Classifier, "takes no sampler"),
        ({}, PrototypeClassifier, "takes no stream"),
        ({}, partial(Classifier, costs={1: {0: "amount"}, 0: {1: 1}}), "no columns for costs"),
        ({"train": rare(400, by_worker=False), "num_workers": 2}, Classifier, "train stream gives two workers"),
        ({"val": rare(400, by_worker=False), "num_workers": 2}, Classifier, "val stream gives two workers"),
        ({"train": Once()}, Classifier, "read only once"),
        ({"train": rare(0)}, Classifier, "gives no rows"),
        ({"train": Stream(torch.randn(9, 4, 6), torch.ones(9, 4))}, Classifier, "leave that to StreamModule"),
        ({"train": TensorDataset(torch.ones(4))}, Classifier, "DatasetModule"),
        ({"class_counts": [100, 0]}, Classifier, "class_counts has no rows of it"),
        ({"class_counts": [100, 900]}, Classifier, "mend class_counts"),
    ],
)
def test_what_a_stream_cannot_do_is_refused(options, task, message):
    with pytest.raises(UserError, match=message):
        trainer(max_epochs=1).fit(task(), rare_data(**options))


def test_held_out_rows_that_come_twice_are_refused_though_their_end_is_never_reached():
    data = rare_data(val=rare(1000, 1, by_worker=False), num_workers=2)
    with pytest.raises(UserError, match="val stream gives two workers"):
        trainer(max_epochs=1, limit_val_batches=3).fit(Classifier(**SMALL), data)


def test_counts_from_json_name_the_same_classes():
    y = torch.tensor([0] * 16 + [1] * 3 + [2]).repeat(30)
    found = rare_data(train=Stream(torch.randn(600, 6), y), class_counts={"2": 30, "0": 480, "1": 90}).description
    assert (found.class_names, found.class_counts) == (["0", "1", "2"], [480, 90, 30])


def test_a_first_pass_that_meets_one_class_of_the_counted_ones_gets_a_warning(monkeypatch):
    monkeypatch.setattr(stream_module, "_ROWS_BESIDE_COUNTS", 600)
    with doubts() as said:
        train = Stream(torch.randn(1000, 6), torch.arange(1000) // 800)
        _ = rare_data(train=train, class_counts=[800, 200]).description
    assert "class '1' has 0 of the 600 rows" in said[0]


def test_a_stream_that_is_sorted_by_class_gets_a_warning():
    with doubts() as said:
        _ = rare_data(train=Stream(torch.randn(400, 6), torch.arange(400) // 300)).description
    assert "sorted by class" in said[0]


def as_pairs(items):
    return torch.tensor([item["x"] for item in items]), [item["label"] for item in items]


class OfThisProcess(IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        from datasets.distributed import split_dataset_by_node

        return iter(split_dataset_by_node(self.rows, dist.get_rank(), 2))


def write_shards():
    """Three shards, which two processes cannot share evenly."""
    import webdataset

    x, y, _ = rare_rows(300, 1)
    for shard, rows in enumerate(np.split(np.arange(300), [90, 210])):
        pd.DataFrame({"x": x[rows].tolist(), "label": y[rows]}).to_parquet(f"{shard}.parquet")
        with webdataset.TarWriter(f"{shard}.tar") as tar:
            for row in rows:
                tar.write({"__key__": str(row), "npy": x[row].numpy(), "cls": int(y[row])})
    return x, y


def on_each_of_two_processes():
    import datasets
    import webdataset

    def fitted(**options):
        torch.manual_seed(0)
        task, data = Classifier(**SMALL), rare_data(batch_size=50, **options)
        fit = trainer(max_epochs=2, devices=2, strategy="ddp")
        fit.fit(task, data)
        fit.save_checkpoint("two.ckpt")
        found = task.evaluations["val"]
        x = rare_rows(300, 1)[0]
        return data.description.class_counts, found.rows.index, found.figures, task.cost_sensitive.predict(x)

    shards = webdataset.WebDataset(
        "{0..2}.tar", shardshuffle=False, nodesplitter=webdataset.split_by_node, empty_check=False
    )
    tars = shards.decode().to_tuple("npy", "cls")
    files = [f"{shard}.parquet" for shard in range(3)]
    rows = OfThisProcess(datasets.IterableDataset.from_parquet(files, cache_dir="cache"))
    found = {
        "webdataset": fitted(train=tars, val=tars, num_workers=2),
        "hugging face": fitted(train=rows, val=rows, collate_fn=as_pairs),
        "one process has no held-out row": fitted(train=rare(300, 1), val=rare(300, 1, first_share=1)),
    }
    for split in ("train", "val"):
        with pytest.raises(UserError, match=f"the {split} stream gives two processes the same rows"):
            fitted(**{split: rare(300, by_process=False)})
    Path(f"{dist.get_rank()}.pickle").write_bytes(pickle.dumps(found))


def test_webdataset_and_hugging_face_shards_that_are_uneven_on_two_processes(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(Path("hf").resolve()))
    _, y = write_shards()
    Path("script.py").write_text("from data.test_streams import on_each_of_two_processes as run\nrun()")
    on_ranks(2, Path("script.py"))
    first, second = (pickle.loads(Path(f"{rank}.pickle").read_bytes()) for rank in (0, 1))
    for name, (counts, index, figures, table) in first.items():
        assert counts == y.bincount().tolist() and index.tolist() == list(range(300)), name
        assert figures["brier"] == pytest.approx(((table["probability_1"] - y.numpy()) ** 2).mean(), rel=1e-4), name
        assert figures == second[name][2] and table.equals(second[name][3])


class Loans(IterableDataset):
    def __init__(self, seed: int):
        self.seed = seed

    def __iter__(self):
        return iter(rare(500, self.seed))


def test_the_commands_take_a_stream(cli):
    streams = {
        name: {"class_path": "data.test_streams.Loans", "init_args": {"seed": seed}}
        for seed, name in enumerate(["train", "val", "test"])
    }
    data = {"class_path": "StreamModule", "init_args": streams | {"steps_per_epoch": 3}}
    Path("stream.yaml").write_text(str({"model": {"class_path": "Classifier"}, "data": data}))
    run = cli.fit("--config=stream.yaml", "--trainer.max_epochs=2", "--report=true", "--intervals=true")
    assert pd.read_csv(run.folder / "held_out.csv")["split"].value_counts().tolist() == [500, 500]
    assert run.results["data/training_rows"] == 500
    for command, split in (("validate", "val"), ("test", "test")):
        cli(command, f"--ckpt_path={run.best}", "--allow_modules=data")
        assert f"{run.results[f'{split}/brier']:.4f}" in cli.out


def test_the_manual_s_example():
    exec(blocks("docs/streams.md", "python")[0], {"__name__": "script"})
    assert len(lit_cs.load("stream.ckpt").predict(torch.zeros(2, 8))) == 2
