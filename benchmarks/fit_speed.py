"""A whole `fit` against stock Lightning with nn.BatchNorm and a DataLoader: same network, steps and checkpoints.

Both sides read their files, standardize, train on a class-weighted loss, and score the test rows.
"""

import argparse
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
from common import fitted, race
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import ModelCheckpoint
from sklearn.datasets import make_classification
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset
from torchvision.datasets import MNIST

from lit_cs.nn import MLP, TableNet

Split = tuple[Tensor, Tensor]


class Stock(LightningModule):
    def __init__(
        self, network: nn.Module, optimizer: Callable[..., torch.optim.Optimizer], class_weight: Tensor
    ) -> None:
        super().__init__()
        self.network = network
        self.optimizer = optimizer
        self.loss = nn.CrossEntropyLoss(class_weight)

    def training_step(self, batch: Split, batch_idx: int) -> Tensor:
        outputs = self.network(batch[0])
        y = batch[1]
        if outputs.dim() == 3:  # an ensemble's members
            return self.loss(outputs.flatten(0, 1), y.repeat_interleave(outputs.shape[1]))
        return self.loss(outputs, y)

    def validation_step(self, batch: Split, batch_idx: int) -> None:
        self.log("loss", self.loss(self.network(batch[0]), batch[1]))

    test_step = validation_step

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optimizer(self.parameters())


def stock_fit(
    network: nn.Module,
    optimizer: Callable[..., torch.optim.Optimizer],
    splits: dict[str, Split],
    batch_size: int,
    keeper: dict[str, object],
    **options: object,
) -> None:
    x, y = splits["train"]
    mean = x.mean(0)
    scale = x.std(0).clamp(min=0.25)
    loaders = {
        name: DataLoader(TensorDataset((rows - mean) / scale, labels), batch_size, shuffle=name == "train")
        for name, (rows, labels) in splits.items()
    }
    torch.set_flush_denormal(True)  # as our CLI does, so that the ratio does not come from subnormal numbers
    with TemporaryDirectory() as folder:
        quiet = {
            "logger": False,
            "enable_progress_bar": False,
            "enable_model_summary": False,
            "num_sanity_val_steps": 0,
        }
        trainer = Trainer(callbacks=[ModelCheckpoint(folder, save_last=True, **keeper)], devices=1, **quiet, **options)
        trainer.fit(Stock(network, optimizer, len(y) / y.bincount()), loaders["train"], loaders.get("val", []))
        trainer.test(dataloaders=loaders["test"], ckpt_path="best", verbose=False)


def stock_mnist(root: Path, **options: object) -> None:
    splits = {}
    for name, counts in (("train", [5, 5, 5, 5000]), ("test", [None] * 4)):
        data = MNIST(root, train=name == "train")
        parts = [data.data[data.targets == digit][:count] for digit, count in zip([3, 4, 7, 9], counts, strict=True)]
        splits[name] = torch.cat(parts) / 255, torch.repeat_interleave(torch.tensor([len(part) for part in parts]))
    network = MLP([784], 4, hidden_sizes=[300, 300])
    stock_fit(network, torch.optim.Adamax, splits, 128, {"every_n_epochs": 10}, **options)


def stock_table(path: Path, kind: type[nn.Module], **options: object) -> None:
    table = pd.read_csv(path)
    y = torch.tensor(table.pop("target"))
    x = torch.tensor(table.to_numpy(np.float32))
    parts = torch.randperm(len(y)).split([65_000, 15_000, 20_000])
    splits = {name: (x[rows], y[rows]) for name, rows in zip(("train", "val", "test"), parts, strict=True)}
    stock_fit(kind([30], 2), partial(torch.optim.AdamW, lr=0.003), splits, 256, {"monitor": "loss"}, **options)


def own_fit(*flags: str) -> None:
    with fitted(*flags):
        pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, nargs="?", help="the folder that holds MNIST, to time the paper's run too")
    parser.add_argument("--accelerator", default="cpu")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    device = f"--trainer.accelerator={options.accelerator}"
    accelerator = options.accelerator
    own_fit(device, "--trainer.max_epochs=1")  # the first fit pays for imports

    with TemporaryDirectory() as folder:
        x, y = make_classification(100_000, 30, n_informative=12, weights=[0.97], random_state=0)
        pd.DataFrame(x.round(4)).assign(target=y).to_csv(path := Path(folder, "table.csv"), index=False)
        flags = [
            device,
            "--config=tests/released/format-1/configs/table.yaml",  # shuffled epochs and a holdout, as the peer has
            f"--data.path={path}",
            "--data.target=target",
            "--trainer.max_epochs=10",
        ]
        for kind in (MLP, TableNet):
            ours = partial(own_fit, *flags, f"--model.network=lit_cs.nn.{kind.__name__}")
            peer = partial(stock_table, path, kind, max_epochs=10, accelerator=accelerator)
            race(f"100,000-row table, 10 epochs of {kind.__name__}", ours, peer, rounds=options.rounds)

    if options.root:
        ours = partial(own_fit, device, "--config=configs/mnist.yaml", f"--data.root={options.root}")
        peer = partial(stock_mnist, options.root, max_epochs=200, accelerator=accelerator)
        race("the paper's MNIST run", ours, peer, rounds=options.rounds)


if __name__ == "__main__":
    main()
