"""A stream beside the same rows as a Dataset: scores over seeds, and memory as the stream grows. It needs Linux."""

import argparse
import logging
import warnings
from collections.abc import Iterator
from functools import partial

import pandas as pd
import torch
from common import show
from isolated import measured
from pytorch_lightning import Trainer, seed_everything
from torch import Tensor
from torch.utils.data import IterableDataset, TensorDataset

from lit_cs.data import DatasetModule, StreamModule, WeightedDataModule
from lit_cs.tasks import Classifier, Regressor

BATCH_SIZE = 256
BLOCK = 2048
BLOCKS = {"train": 20, "val": 4, "test": 8}
METRICS = {Classifier: ["loss", "balanced_accuracy"], Regressor: ["balanced_mae", "mae"]}


def block(number: int, *, numeric: bool) -> tuple[Tensor, Tensor]:
    """A skewed number, or three classes of about 90%, 9% and 1%."""
    generator = torch.Generator().manual_seed(number)
    x = torch.randn(BLOCK, 16, generator=generator)
    signal = (x[:, 0] + x[:, 1] * x[:, 2] + 0.5 * torch.randn(BLOCK, generator=generator)) / 1.5
    return 10 + 3 * x, (signal / 2).exp() if numeric else torch.bucketize(signal, torch.tensor([1.2, 2.6]))


class Blocks(IterableDataset[tuple[Tensor, Tensor]]):
    """It shuffles its blocks, and each block's rows."""

    def __init__(self, numbers: range, *, numeric: bool) -> None:
        self.numbers = numbers
        self.numeric = numeric

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        for place in torch.randperm(len(self.numbers)).tolist():
            x, y = block(self.numbers[place], numeric=self.numeric)
            order = torch.randperm(BLOCK)
            yield from zip(x[order], y[order], strict=True)


def module_for(seed: int, *, numeric: bool, streams: bool, blocks: int = BLOCKS["train"]) -> WeightedDataModule:
    sizes = BLOCKS | {"train": blocks}
    starts = {name: (3 * seed + place) * 10_000 for place, name in enumerate(sizes)}
    numbers = {name: range(start, start + sizes[name]) for name, start in starts.items()}
    if streams:
        splits = {name: Blocks(own, numeric=numeric) for name, own in numbers.items()}
        return StreamModule(**splits, steps_per_epoch=blocks * BLOCK // BATCH_SIZE, batch_size=BATCH_SIZE)
    parts = {name: zip(*(block(one, numeric=numeric) for one in own), strict=True) for name, own in numbers.items()}
    return DatasetModule(
        **{name: TensorDataset(*map(torch.cat, own)) for name, own in parts.items()}, batch_size=BATCH_SIZE
    )


def tested(kind: type[Classifier | Regressor], seed: int, epochs: int, **options: int) -> dict[str, float]:
    seed_everything(seed, verbose=False)
    task = kind()
    data = module_for(seed, numeric=kind is Regressor, **options)
    quiet = dict.fromkeys(["logger", "enable_progress_bar", "enable_checkpointing", "enable_model_summary"], False)
    trainer = Trainer(max_epochs=epochs, accelerator="cpu", **quiet)
    trainer.fit(task, data)
    trainer.test(task, data, verbose=False)
    return {name: task.evaluations["test"].figures[name] for name in METRICS[kind]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    seeds = range(parser.parse_args().seeds)
    logging.disable(logging.INFO)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    for blocks in (20, 500):
        found = measured(partial(tested, Classifier, 0, 1, streams=True, blocks=blocks))
        print(f"a stream of {blocks * BLOCK:,} rows: {found[1]:,.0f} MB more memory, in {found[0]:.0f} s", flush=True)
    for kind in METRICS:
        sides = {"Dataset": False, "stream": True}
        rows = [
            {"rows as": name} | tested(kind, seed, 3, streams=side) for name, side in sides.items() for seed in seeds
        ]
        show(kind.__name__, pd.DataFrame(rows).groupby("rows as").agg(["mean", "std"]), 4)
